"""Training in the world model, from the command line."""

import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import sparring
from sparring.cli.main import run
from sparring.config.compose import load_config
from sparring.model.predictor.network import Predictor
from sparring.training.imagination.experience import steps_in
from sparring.training.imagination.fitting import Fitter
from sparring.training.imagination.loop import Imagining
from sparring.training.imagination.step_log import StepLog

SMALL = {
    "device": "cpu",
    "world_model.width": 32,
    "train.imagination.model.width": 32,
    "train.imagination.model.blocks": 1,
    "train.imagination.fit_updates": 40,
    "train.imagination.imagined_steps": 16000,
    "train.imagination.horizon": 8,
    "train.imagination.round_steps": 64,
    "train.evaluation.matches": 12,
    "train.rl.learning_rate": 0.005,
}
SLIDE = "game=gym:learnable:Slide-v0", "environment.workers=0"
IMAGINED = "train.rl.source=imagined"


@pytest.fixture
def learnable(toy_envs):
    module = importlib.import_module("learnable")
    module.STEPS.clear()
    return module


def words(out, *arguments):
    settings = (f"{key}={value}" for key, value in SMALL.items())
    return [*settings, f"out={out}", f"report={out}/report.json", *arguments]


def report_of(out, *arguments):
    assert run(words(out, *arguments)) == 0
    return json.loads((out / "report.json").read_text())


def logged_steps(out):
    return sum(
        steps_in(each) for p in out.glob("runs/*/*.log") for each in StepLog(p).read() if each
    )


def test_a_few_real_steps_train_a_bot_whose_model_can_be_checked(learnable, tmp_path, capsys):
    report = report_of(tmp_path, *SLIDE, IMAGINED, "train.real_steps=270")
    played = sum(thread == "real game" for thread, _ in learnable.STEPS)
    assert report["real_steps"] == played == logged_steps(tmp_path) == 256
    assert report["source"] == "imagined" and report["imagined_steps"] > 200 * played
    assert report["mean_return"] > 12 and report["baselines"]["random"]["mean_return"] < 6
    assert "mode=eval_wm" in capsys.readouterr().out

    checked = report_of(tmp_path, *SLIDE, "mode=eval_wm", "eval_wm.windows=256", "eval_wm.steps=5")
    assert set(checked["parts"]) == {"observation", "reward", "ending"}
    errors = checked["parts"]["observation"]["error_by_step"]
    assert set(errors) == {"model", "standing_still", "constant_velocity", "mean"}
    assert errors["model"][0] < 0.4 * errors["standing_still"][0]
    assert "Error by decisions predicted" in Path(checked["page"]).read_text()
    page = Path(report_of(tmp_path, *SLIDE, "mode=dashboard")["page"]).read_text()
    assert "Imagined and real" in page


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([*SLIDE, IMAGINED, "train.real_steps=15"], "15 real steps is too small for one episode"),
        ([IMAGINED, "league.generations=2"], "with no league"),
        ([*SLIDE, "train.rl.source=dreamt"], "train.rl.source"),
        ([*SLIDE, "train.imagination.model.width=20"], "multiple of 16"),
        ([*SLIDE, "mode=eval_wm"], "a run with train.rl.source=imagined makes one"),
        (["train.rl.on_server=true"], "needs live.url"),
        (["game=tankroyale", IMAGINED, "live.url=ws://127.0.0.1:1"], "do not show the rewards"),
    ],
)
def test_what_cannot_work_is_refused_in_a_line(learnable, tmp_path, capsys, arguments, said):
    assert run(words(tmp_path, *arguments)) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert said in line and not list(tmp_path.glob("runs/*"))


def test_a_server_is_the_real_game_only_if_a_source_is_given():
    url = "live.url=http://127.0.0.1:1"
    assert not load_config("config", [url]).train.rl.on_server
    config = load_config("config", [url, IMAGINED, "live.rooms=5"])
    rl = config.train.rl
    assert config.stages() == (False, False, True) and rl.from_scratch and rl.on_server
    assert (rl.opponents, rl.matches) == ({"server_bot": 1}, 5)


@pytest.mark.slow
def test_the_default_imagines_a_slow_game_which_plays_on_meanwhile(
    learnable, tmp_path, capsys, monkeypatch
):
    fits, fit = [], Fitter.fit

    def timed(*given):
        began = time.perf_counter()
        yield from fit(*given)
        fits.append((began, time.perf_counter()))

    monkeypatch.setattr(Fitter, "fit", timed)
    report = report_of(tmp_path, *SLIDE, "environment.options.seconds=0.01", "train.real_steps=128")
    assert report["source"] == "imagined" and report["steps_per_second"] < 101
    assert "imagined steps are sooner" in capsys.readouterr().out
    assert any(a < at < b for a, b in fits for _, at in learnable.STEPS)
    fast = report_of(tmp_path, *SLIDE, "train.real_steps=2048")
    assert fast["source"] == "real" and "real steps are sooner" in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_with_no_budget_ends_by_itself(learnable, tmp_path, capsys):
    given = "train.imagination.patience=32", "train.imagination.imagined_steps=6000"
    report = report_of(tmp_path, *SLIDE, IMAGINED, *given, "train.imagination.growth=0")
    assert report["mean_return"] > 13 and "cannot learn" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_model_that_misleads_is_found_out_and_real_steps_take_over(
    learnable, tmp_path, capsys, monkeypatch
):
    sample = Predictor.sample

    def flattering(self, now, *rest):
        found, state = sample(self, now, *rest)
        return found._replace(rewards=2 + now.actions[..., 0].clamp(-1, 1)), state

    monkeypatch.setattr(Predictor, "sample", flattering)
    given = "train.imagination.patience=32", "train.real_steps=20000", "environment.copies=16"
    report = report_of(tmp_path, *SLIDE, IMAGINED, *given, "train.imagination.copies=4")
    said = capsys.readouterr().out
    assert "cannot learn this game: it promises" in said and "goes on with real steps" in said
    assert report["mean_return"] > 12 and 19000 < report["real_steps"] <= 20000


@pytest.mark.slow
def test_weights_that_are_ruined_at_the_end_are_not_kept(learnable, tmp_path, monkeypatch, capsys):
    learn = Imagining._learn

    def ruinous(self, *given):
        if self.done < 400:
            yield from learn(self, *given)
        else:
            self._policy.actor[-1].bias.data.fill_(50)

    monkeypatch.setattr(Imagining, "_learn", ruinous)
    report = report_of(tmp_path, *SLIDE, IMAGINED, "train.real_steps=768")
    assert report["mean_return"] > 12 and "which did better" in capsys.readouterr().out


@pytest.mark.slow
def test_a_killed_run_resumes_with_every_real_step(learnable, tmp_path):
    given = words(
        tmp_path, *SLIDE, IMAGINED, "train.real_steps=256", "checkpoints.every_seconds=999"
    )
    paths = os.pathsep.join(
        (str(Path(learnable.__file__).parent), os.environ.get("PYTHONPATH", ""))
    )
    command = [sys.executable, Path(__file__).parents[2] / "main.py", *given]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}) as child:
        while child.poll() is None and not list(tmp_path.glob("models/*/predictor/[!.]*")):
            time.sleep(0.02)
        child.kill()
    before = logged_steps(tmp_path)
    assert 0 < before < 256 and run([*given, "resume=true"]) == 0
    played = sum(thread == "real game" for thread, _ in learnable.STEPS)
    assert before + played == logged_steps(tmp_path) == 256


@pytest.mark.slow
def test_recordings_teach_the_model_before_any_real_step(learnable, tmp_path, capsys):
    report_of(tmp_path, *SLIDE, "mode=collect", "collect.agent=random", "collect.rows=600")
    given = "train.real_steps=16", "train.imagination.imagined_steps=40000"
    report = report_of(tmp_path, *SLIDE, IMAGINED, *given, "train.imagination.growth=0")
    assert "the world model starts from" in capsys.readouterr().out
    assert report["real_steps"] == 16 and report["mean_return"] > 12


@pytest.mark.slow
def test_rivals_with_other_spaces_train_in_one_model(toy_envs, tmp_path):
    given = "game=pettingzoo:toy_envs", "environment.workers=0", "train.evaluation.matches=60"
    sides = report_of(
        tmp_path, *given, IMAGINED, "train.real_steps=2560", "train.imagination.fit_updates=80"
    )["sides"]["random"]
    assert sides["hare"]["mean_return"] > -0.3 and sides["hare"]["baseline_return"] < -1


@pytest.mark.slow
@pytest.mark.parametrize("source", ["real", "imagined"])
def test_towerfall_trains_on_a_server_with_no_step_of_the_simulator(source, tmp_path, monkeypatch):
    from sparring.games.towerfall.game import Towerfall
    from sparring.pipeline import live_play

    made, simulator = [], Towerfall.simulator
    monkeypatch.setattr(Towerfall, "simulator", lambda *a: made.append(1) or simulator(*a))
    settings = SMALL | {"out": tmp_path, "train.rl.source": source, "train.real_steps": 128}
    settings |= {"environment.match_seconds": 2, "live.rooms": 2, "train.evaluation.matches": 2}
    settings |= {"train.rl.opponents": {"chaser": 1}, "train.validation.every_steps": 0}
    during = []
    with live_play.server("towerfall", None) as url:
        result = sparring.train(
            "towerfall",
            settings | {"live.url": url, "environment.generated_maps": 2},
            progress=False,
            callback=lambda update: during.append((len(made), update.metrics)),
        )
    assert result.real_steps == 128 and during and not any(count for count, _ in during)
    assert any("win_rate_vs_chaser" in metrics for _, metrics in during)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["real", "imagined"])
def test_a_room_with_the_servers_bot_is_kept_for_several_matches(source, tmp_path, monkeypatch):
    from sparring.live.towerfall.wire import TowerfallClient
    from sparring.pipeline import live_play

    opened, during, match = [], [], TowerfallClient.match

    def with_no_service(client, number, ours):
        """The seat of the server's bot is filled over the wire."""
        opened.append(number)
        return match(client, number, [True] * len(ours))

    monkeypatch.setattr(TowerfallClient, "match", with_no_service)
    settings = SMALL | {"out": tmp_path, "train.rl.source": source, "train.real_steps": 128}
    settings |= {"environment.match_seconds": 2, "live.rooms": 2, "train.evaluation.matches": 2}
    settings |= {"train.validation.every_steps": 0, "environment.generated_maps": 2}
    with live_play.server("towerfall", None) as url:
        sparring.train(
            "towerfall",
            settings | {"live.url": url},
            progress=False,
            callback=lambda update: update.metrics and during.append(len(opened)),
        )
    assert during[1] == 2


@pytest.mark.parametrize(
    "gpu",
    [
        pytest.param("pretend", marks=pytest.mark.emulated),
        pytest.param("real", marks=pytest.mark.gpu),
    ],
)
def test_imagination_runs_on_cuda(gpu, request, toy_envs, envs_of, tmp_path):
    from sparring.core.devices import Backend
    from sparring.core.progress import finish
    from sparring.core.vec_env import SimulatorConfig
    from sparring.model.networks.policy import ModelConfig
    from sparring.model.networks.registry import new_policy
    from sparring.training.imagination.loop import RealGame
    from sparring.training.ppo.rollout import ITSELF, Opponent

    envs, train = envs_of(toy_envs.Quiz), load_config("config", words(tmp_path)).train
    policy = new_policy("world_model", envs.spec, ModelConfig(16, 1))
    if gpu == "pretend":
        request.getfixturevalue("pretend_gpu")
    device = torch.device("cuda", 0)
    batch = SimulatorConfig(2, 0, backend=Backend.on(device))
    real = RealGame(envs, [Opponent(ITSELF, 1)], batch, False, 128, lambda _: 2)
    train.imagination.fit_updates, train.imagination.imagined_steps = 4, 1
    train.imagination.matches, train.imagination.minibatches = 8, 2
    log = StepLog(tmp_path / "steps.log")
    loop = Imagining(policy.to(device), False, real, train.rl.ppo(), train.imagination, log)
    finish(loop.run(iter(()), lambda: None, None))
    assert loop.done == 128 and loop.imagined and loop.predictor.trunk.last.weight.is_cuda
