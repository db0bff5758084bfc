"""Copies that step in processes of their own, which may die or freeze."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import torch

from sparring.core.source import EnvFactory, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError, TemporaryError
from sparring.sources import worker
from sparring.sources.environment import EnvironmentSource
from sparring.sources.outside import Hosting


def opened(make, copies, **hosting):
    source = EnvironmentSource(make, hosting=Hosting(copies=copies, **hosting))
    envs = EnvFactory(source, source.default_environment(), Maps())
    return closing(envs(SimulatorConfig(copies, 3)))


def ones(env):
    return torch.ones(*env.latest.rewards.shape, 1, dtype=torch.int32)


@pytest.fixture
def faulty(toy_envs, tmp_path):
    def faulty(order, **hosting):
        (tmp_path / "order").write_text(order)
        options = {"order": str(tmp_path / "order")}
        return opened(toy_envs.Faulty, 1, workers=1, options=options, **hosting)

    before = psutil.Process().children()
    yield faulty
    assert psutil.Process().children() == before


@pytest.mark.parametrize(("game", "teams"), [("Cue", None), ("Hunt", [0, 1])])
def test_workers_play_what_one_process_does(toy_envs, game, teams):
    make = getattr(toy_envs, game)
    with opened(make, 5, teams=teams) as here, opened(make, 5, workers=2, teams=teams) as there:
        torch.testing.assert_close(here.reset(), there.reset())
        for _ in range(25):
            actions = torch.randint(2, (*here.latest.rewards.shape, len(here.spec.heads)))
            torch.testing.assert_close(here.step(actions), there.step(actions))


@pytest.mark.parametrize("fault", ["die", "freeze"])
def test_a_lost_worker_is_replaced_and_its_episode_is_no_ending(faulty, fault, monkeypatch, caplog):
    with faulty(f"{fault} once") as env:
        env.reset()
        env.step(ones(env))
        env.step(ones(env))
        if fault == "freeze":  # only this answer is awaited so briefly
            monkeypatch.setattr(env._groups[0], "_timeout", 0.1)
            monkeypatch.setattr(worker, "MARGIN_SECONDS", 0)
        step = env.step(ones(env))
        assert step.truncated and step.restarted and env.cut and not step.terminated
        assert step.last_observation["observation"] == 2 and step.observation["observation"] == 0
        assert [bool(env.step(ones(env)).terminated) for _ in range(5)] == [False] * 4 + [True]
        assert not env.cut and "is started again" in caplog.text


@pytest.mark.parametrize(
    ("order", "kind", "said"),
    [
        ("die always", TemporaryError, "keeps failing.*resume=true"),
        ("raise always", SparringError, "the game failed: KeyError"),
    ],
)
def test_a_game_that_keeps_failing_ends_the_run(faulty, order, kind, said):
    with faulty(order) as env, pytest.raises(SparringError, match=said) as raised:
        env.reset()
        for _ in range(20):
            env.step(ones(env))
    assert type(raised.value) is kind


@pytest.mark.slow
def test_no_worker_outlives_a_trainer_that_is_killed_even_if_it_is_frozen(
    toy_envs, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(Path(toy_envs.__file__).parent))
    (order := tmp_path / "order").write_text("freeze once")
    given = f"environment.options.order={order}", f"out={tmp_path}", "environment.workers=2"
    command = [sys.executable, Path(__file__).parents[2] / "main.py", "game=gym:toy_envs:Faulty-v0"]
    with subprocess.Popen([*command, *given, "device=cpu"]) as trainer:
        while order.exists():
            with pytest.raises(subprocess.TimeoutExpired):
                trainer.wait(0.1)
        children = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()
    alive = psutil.wait_procs(children, timeout=30)[1]
    assert len(children) >= 2 and all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_every_copy_gets_the_time_to_close(toy_envs, tmp_path):
    (folder := tmp_path / "closed").mkdir()
    with opened(toy_envs.Faulty, 6, workers=2, options={"order": str(folder)}) as env:
        env.reset()
        before = len(list(folder.iterdir()))
    assert len(list(folder.iterdir())) == before + 6


def test_the_shares_of_a_named_game_do_not_follow_the_cores(toy_envs, monkeypatch):
    monkeypatch.setattr("sparring.sources.environment.usable_cores", lambda: 1)
    assert EnvironmentSource(toy_envs.Cue, "gym:Cue").threaded
