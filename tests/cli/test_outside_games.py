"""The whole product, on games that run their own rules."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import sparring
from sparring.cli.main import run
from sparring.config.compose import load_config

ROOT = Path(__file__).parents[2]
TINY = "device=cpu", "world_model.width=32"
FAULTY = "game=gym:toy_envs:Faulty-v0", "environment.workers=0", "environment.copies=8"
needs_godot = pytest.mark.skipif(
    not shutil.which(os.environ.get("GODOT", "godot")), reason="needs Godot 4, on PATH or in GODOT"
)


def report_of(out, *arguments):
    assert run([*TINY, f"out={out}", f"report={out}/report.json", *arguments]) == 0
    return json.loads((out / "report.json").read_text())


def godot(project, *arguments):
    command = [os.environ.get("GODOT", "godot"), "--headless", "--path", project, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "SCRIPT ERROR" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def demonstrations(episodes=60):
    signs = np.random.default_rng(0).integers(2, size=(episodes, 6)).tolist()
    return [[[[s, 0.5] for s in own], [[0.25, s] for s in own[:-1]]] for own in signs]


def test_a_run_with_no_budget_ends_by_itself_whatever_the_rewards_size(toy_envs, tmp_path, capsys):
    given = "environment.options.prize=1e6", "train.rl.patience=2000"
    report = report_of(tmp_path, *FAULTY, *given)
    assert (
        report["mean_return"] > 4.8e6 and 2e6 < report["baselines"]["random"]["mean_return"] < 3e6
    )
    assert "it no longer improves" in capsys.readouterr().out
    means = [v for k, v in load_file(report["weights"]).items() if k.endswith("mean_F")]
    assert means[0].item() == pytest.approx(2, abs=0.05)
    [saved] = tmp_path.glob("runs/2*/config.yaml")
    assert run(["--config-name", str(saved), f"resume={saved.parent.name}"]) == 0


def test_a_game_that_fails_while_it_is_watched_says_why(
    toy_envs, fake_godot, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    for game, option, said in (
        (FAULTY[0], "prize=0", "the game failed: AssertionError: no screen"),
        (f"game=godot:{fake_godot}", "fault=crash", "with status 1, and said: SCRIPT ERROR"),
    ):
        assert (
            run([*TINY, f"out={tmp_path}", game, "mode=play", f"environment.options.{option}"]) == 1
        )
        [line] = capsys.readouterr().err.splitlines()
        assert said in line


@pytest.mark.parametrize(
    ("given", "gamma"),
    [("seed=0", 0.99), ("environment.match_seconds=25", 0.92), ("train.rl.gamma=0.999", 0.999)],
)
def test_the_discount_follows_a_short_time_limit(toy_envs, given, gamma):
    assert load_config("config", [*FAULTY, given]).train.rl.gamma == pytest.approx(gamma)


def test_a_bot_keeps_the_better_way_to_choose_its_actions(toy_envs, tmp_path, capsys):
    pytest.importorskip("onnx")
    report = report_of(tmp_path, *FAULTY, "train.rl.steps=768")
    assert (report["sample"], report["mean_return"]) == (False, 5)
    assert "it takes its likeliest action: sampling would earn" in capsys.readouterr().out
    exported = report_of(tmp_path, *FAULTY, "mode=export", "team1=best")
    assert exported["mean_return"] == 5 and not sparring.load(exported["onnx"]).sample
    assert sparring.load(report["weights"], sample=True).sample


@pytest.mark.parametrize(("given", "blocks"), [("seed=0", 1), ("world_model.size=large", 6)])
def test_a_size_that_is_given_is_the_whole_size(toy_envs, given, blocks):
    assert load_config("config", [*FAULTY, given]).policy_size(on_gpu=False).blocks == blocks


def test_real_steps_are_never_overdrawn(toy_envs, tmp_path, capsys):
    assert report_of(tmp_path, *FAULTY, "train.real_steps=1000")["real_steps"] == 768
    assert run([*TINY, *FAULTY, f"out={tmp_path}", "train.real_steps=100"]) == 1
    assert "it needs 256 or more" in capsys.readouterr().err


def test_an_episode_is_recorded_as_the_game_draws_it(toy_envs, tmp_path):
    given = "mode=play", "team1=random", f"replay.export={tmp_path}/bot.gif", "replay.height=200"
    assert report_of(tmp_path, *FAULTY, *given)["episodes"] == 1
    with Image.open(tmp_path / "bot.gif") as gif:
        shades = [gif.seek(at) or gif.convert("L").getpixel((0, 0)) for at in range(gif.n_frames)]
        assert gif.size == (300, 200) and shades[::5] == pytest.approx(
            [0, 50, 100, 150, 200], abs=8
        )


@pytest.mark.slow
@pytest.mark.parametrize("how", ["train.rl.patience=16000", "league.generations=2"])
def test_rivals_with_their_own_spaces_each_learn_their_part(toy_envs, tmp_path, how):
    budget = ["train.rl.steps=3e4", "league.matches=64"] * how.startswith("league")
    report = report_of(tmp_path, "game=pettingzoo:toy_envs", "environment.workers=0", how, *budget)
    fox, hare = (report["sides"]["random"][name] for name in ("fox", "hare"))
    assert fox["mean_return"] > 2 > fox["baseline_return"]
    assert hare["mean_return"] > -0.3 > hare["baseline_return"]
    exported = report_of(tmp_path, "game=pettingzoo:toy_envs", "mode=export", "matches=8")
    for file in (report["weights"], exported["onnx"]):
        bot = sparring.load(file, sample=False)
        assert bot.act({"fox": np.float32([1001, 950]), "hare": 2}) == {"fox": 1, "hare": 2}


@pytest.mark.slow
def test_a_run_whose_game_keeps_dying_stops_ready_to_resume(toy_envs, tmp_path):
    order = tmp_path / "order"
    settings = {"out": tmp_path, "device": "cpu", "train.rl.steps": 1024}
    settings["environment"] = {"workers": 1, "copies": 4, "options": {"order": str(order)}}
    settings["checkpoints.every_seconds"] = 0

    def spoil(update):
        if update.step == 512:
            order.write_text("die always")

    with pytest.raises(sparring.SparringError, match="keeps failing"):
        sparring.train("gym:toy_envs:Faulty-v0", settings, callback=spoil, progress=False)
    order.unlink()
    steps = []
    settings["resume"] = True
    sparring.train("gym:toy_envs:Faulty-v0", settings, callback=lambda u: steps.append(u.step))
    assert 256 < steps[0] <= 640 and 1024 in steps


@pytest.mark.slow
def test_two_ranks_share_their_statistics(toy_envs, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(toy_envs.__file__).parent))
    report = report_of(tmp_path, *FAULTY, "cluster.workers=2", "train.rl.patience=2000")
    totals = [v for k, v in load_file(report["weights"]).items() if k.endswith("totals_3F")]
    assert report["mean_return"] > 4.8 and totals[0][0].item() % 256 == 0


@pytest.mark.slow
def test_a_bot_learns_from_godots_demonstrations_and_then_demonstrates(fake_godot, tmp_path):
    (file := tmp_path / "demo.json").write_text(json.dumps(demonstrations()), encoding="utf-8-sig")
    game, fit = f"game=godot:{fake_godot}", ("mode=train_wm", "world_model.epochs=60")
    report_of(tmp_path, game, *fit, f"world_model.data={file}")
    assert report_of(tmp_path, game, "mode=evaluate", "team1=most_recent_bc")["mean_return"] > 4.5
    given = "collect.agent=most_recent_bc", "collect.rows=10000", "train.rl.steps=4096"
    assert report_of(tmp_path, game, "environment.workers=2", *given)["mean_return"] > 4.5


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda each: each.clear(), "see episode 2"),
        (lambda each: each[0].pop(), "episode 2, step 0: it has 5 observations, for 5 actions"),
        (lambda each: each[0][3].pop(), "episode 2, step 3: `obs` does not fit"),
        (lambda each: each[1][3].reverse(), "step 3: `name` is 0.25, not a choice from 0 to 1"),
    ],
)
def test_a_damaged_demonstration_is_named(fake_godot, tmp_path, capsys, spoil, said):
    spoil((episodes := demonstrations(3))[1])
    (file := tmp_path / "demo.json").write_text(json.dumps(episodes))
    given = f"game=godot:{fake_godot}", "mode=train_wm", f"world_model.data={file}"
    assert run([*TINY, f"out={tmp_path}", *given]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert said in line


@pytest.mark.slow
def test_the_plug_ins_onnx_file_has_its_ports_and_its_layout(fake_godot, tmp_path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    game = f"game=godot:{fake_godot}"
    report_of(tmp_path, game, "train.rl.steps=2e4", "train.rl.policy_type=mlp")
    report = report_of(tmp_path, game, "mode=export", "export.format=godot", "matches=16")
    model = onnx.load(file := Path(report["godot"], "bot.onnx"))
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    assert report["stock"]["mean_return"] == 5
    for sign in range(2):
        inputs = {"obs": np.float32([[sign, 0.5]]), "state_ins": np.float32([1])}
        [output], _ = runtime.InferenceSession(file).run(["output", "state_outs"], inputs)
        assert len(output) == 4 and output[2:].argmax() == sign and output[2:].min() > 0


@pytest.mark.slow
@needs_godot
@pytest.mark.parametrize("recording", ["probe", "MultiAgentSimple"])
@pytest.mark.parametrize(("network", "delay"), [("world_model", 0), ("mlp", 0), ("mlp", 2)])
def test_gdscript_gives_the_networks_outputs(
    fake_godot, tmp_path, recording, network, delay, monkeypatch
):
    from sparring.model.delay import delayed
    from sparring.model.export.godot.files import godot_files
    from sparring.model.networks.policy import ModelConfig
    from sparring.model.networks.registry import new_policy
    from sparring.sources.outside import Hosting
    from sparring.sources.registry import load_source

    torch.manual_seed(0)
    monkeypatch.setenv("DISPLAY", "unused")
    spec = load_source(f"godot:{fake_godot}", Hosting({"replay": recording})).spec
    policy = new_policy(network, spec, ModelConfig(32, 2))
    for parameter in policy.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    files = godot_files(delayed(policy, delay)) | {"project.godot": b"config_version=5"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert godot(tmp_path, "--script", "res://check.gd").count("within") == len(spec.roles or [0])

    samples = json.loads((tmp_path / "sample.json").read_text())
    next(iter(samples.values()))[-1]["logits"][0] += 1e-3
    (tmp_path / "sample.json").write_text(json.dumps(samples))
    with pytest.raises(AssertionError, match="within"):
        godot(tmp_path, "--script", "res://check.gd")


@pytest.mark.slow
@needs_godot
def test_the_example_trains_in_real_godot_and_plays_as_well_inside_it(tmp_path):
    project = shutil.copytree(ROOT / "examples/firefly", tmp_path / "firefly")
    trained = report_of(tmp_path, f"game=godot:{project}", "train.rl.steps=1.2e5")
    report = report_of(tmp_path, f"game=godot:{project}", "mode=export")
    shutil.copytree(report["godot"], project / "bot")
    said = godot(project, "--fixed-fps", "60", "--episodes=192", "--port=0")
    assert trained["mean_return"] > 4 > 0 > trained["baselines"]["random"]["mean_return"]
    assert float(said.split("mean return ")[1]) == pytest.approx(report["mean_return"], rel=0.15)
