import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import DEMONSTRATOR, SimulatorConfig
from sparring.data import new_file
from sparring.data.layout import data_path
from sparring.games.interface import Snapshot
from sparring.games.registry import load_game
from sparring.training.collect import collection, outbox
from sparring.training.collect.collection import SkillConfig, collect, draw_skills


@pytest.fixture(scope="module")
def data(data_file):
    with h5py.File(data_file) as file:
        return {name: array[:] for name, array in file.items()} | dict(file.attrs)


def test_the_file_has_the_documented_layout(game, data):
    assert data["tokens"].shape == (10_000, 2, data["token_dim"])
    for name in ("actions", "expert_actions", "action_masks"):
        assert data[name].shape == (10_000, 2, data["num_actions"])
    for name in ("rewards", "returns", "agent_skills"):
        assert data[name].shape == (10_000, 2)
    assert data["episode_lengths"].tolist() == [50] * 200
    assert np.array_equal(data["episode_ids"], np.arange(10_000) // 50)
    counts = ("num_episodes", "total_timesteps", "total_sim_time", "max_ships", "gamma", "seed")
    assert [data[name] for name in counts] == [200, 10_000, 800, 2, 0.9, 7]
    assert tuple(data["token_features"]) == game.spec.token_features


def test_returns_are_discounted_within_each_match(data):
    rewards = data["rewards"].reshape(200, 50, 2)
    discounts = np.triu(0.9 ** (np.arange(50) - np.arange(50)[:, None]))
    assert rewards.any()
    np.testing.assert_allclose(data["returns"].reshape(200, 50, 2), discounts @ rewards, atol=1e-5)


def test_the_raw_state_and_maps_rebuild_the_tokens(game, data):
    snapshot = Snapshot(*(torch.from_numpy(data[name]) for name in Snapshot._fields))
    rebuilt = game.observe(snapshot, game.read_maps(data["maps"], "maps"))
    assert np.array_equal(rebuilt.tokens, data["tokens"])
    assert np.array_equal(rebuilt.masks, data["action_masks"])


def test_the_stored_actions_replay_the_stored_matches(game, environment, maps, data):
    simulator = game.simulator(environment, maps, SimulatorConfig(200, seed=3))
    assert (simulator.drivers != DEMONSTRATOR).all()
    for t in range(50):
        assert np.array_equal(simulator.snapshot.players, data["players"][t::50])
        assert np.array_equal(simulator.observation.tokens, data["tokens"][t::50])
        simulator.step(torch.from_numpy(data["actions"][t::50]))
        assert np.array_equal(simulator.outcome.rewards, data["rewards"][t::50])


def test_skill_is_how_often_a_player_follows_the_expert(data):
    skills, follows = data["agent_skills"], (data["actions"] == data["expert_actions"])
    assert follows[skills == 1].all() and 0.35 < (skills == 1).mean() < 0.65
    aims = follows[..., 4][skills < 1]  # a lapse rarely guesses one of 24 aims
    assert aims.mean() == pytest.approx(skills[skills < 1].mean(), abs=0.05)


def test_wave_and_block_sizes_do_not_change_the_data(
    game, environment, maps, provenance, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(collection, "COPIES_BYTES", 400_000)
    monkeypatch.setattr(outbox, "BLOCK_BYTES", 100_000)
    skill, path = SkillConfig(0.5, 0.3), tmp_path / "small_buffers.h5"
    finish(
        collect(
            EnvFactory(game, environment, maps),
            SimulatorConfig(30, 3),
            2_480,
            skill,
            0.9,
            path,
            provenance,
        )
    )
    with h5py.File(path) as file:
        for name in ("tokens", "projectiles", "returns", "episode_ids"):
            assert np.array_equal(file[name], data[name][:2500])
    assert list(tmp_path.iterdir()) == [path]


def test_ctrl_c_inside_a_write_waits_for_it_and_leaves_no_file(
    game, environment, maps, provenance, tmp_path, monkeypatch
):
    write, finished = new_file.HeldErrors.write, []

    def interrupted(self, data):
        signal.raise_signal(signal.SIGINT)
        finished.append(write(self, data))

    monkeypatch.setattr(new_file.HeldErrors, "write", interrupted)
    skill, path = SkillConfig(0.5, 0.3), tmp_path / "run" / "data.h5"
    with pytest.raises(KeyboardInterrupt):
        finish(
            collect(
                EnvFactory(game, environment, maps),
                SimulatorConfig(30, 3),
                3000,
                skill,
                0.9,
                path,
                provenance,
            )
        )
    assert finished and list(tmp_path.iterdir()) == []


def everything(path):
    with h5py.File(path) as file:
        return {name: array[:].tobytes() for name, array in file.items() if name != "maps"}


@pytest.fixture
def duels(provenance, monkeypatch):
    """Collects dogfights, which end at any time. Its waves are short."""
    monkeypatch.setattr(collection, "WAVE_TIME_LIMITS", 1)
    game, skill = load_game("dogfight"), SkillConfig(0.5, 0.3)
    small = replace(game.default_environment(), max_ships=2, world_size=[300, 300], match_seconds=8)
    maps = game.maps(small, 0, held_out=False)

    def stage(path, resumed=None):
        return collect(
            EnvFactory(game, small, maps),
            SimulatorConfig(3, 5),
            2200,
            skill,
            0.9,
            path,
            provenance,
            resumed,
        )

    simulator = game.simulator(small, maps, SimulatorConfig(3, 5))
    simulator.drivers.fill_(DEMONSTRATOR)
    simulator.skills.copy_(draw_skills(skill, SimulatorConfig(3, 5), 2))
    return stage, simulator


def test_every_match_that_is_begun_is_stored_whole(duels, tmp_path):
    stage, simulator = duels
    first_wave = next(p.done for p in stage(tmp_path / "a.h5") if p.state)
    finish(stage(tmp_path / "a.h5"))
    lanes, ended, steps = {lane: [] for lane in range(3)}, [], 0
    while lanes:
        for lane, match in lanes.items():
            match.append(simulator.observation.tokens[lane].numpy().copy())
        simulator.step()
        steps += 1
        for lane in [lane for lane in lanes if simulator.outcome.ended[lane]]:
            ended.append(lanes[lane])
            lanes[lane] = []
            if steps >= collection.WAVE_TIME_LIMITS * simulator.decisions:
                del lanes[lane]
    lengths = [len(match) for match in ended]
    assert min(lengths) < max(lengths) == simulator.decisions and sum(lengths) == first_wave
    with h5py.File(tmp_path / "a.h5") as data:
        assert data["episode_lengths"][: len(ended)].tolist() == lengths
        assert np.array_equal(data["tokens"][:first_wave], np.concatenate(ended))
        assert 2200 <= len(data["tokens"]) < 2200 + 3 * simulator.decisions


def test_a_resumed_collection_gives_the_same_progress_and_rows(duels, tmp_path):
    stage, _ = duels
    whole = finish(stage(tmp_path / "whole.h5"))
    expected, done, stops = everything(tmp_path / "whole.h5"), [], []
    for progress in stage(tmp_path / "run" / "a.h5"):
        done.append(progress.done)
        if progress.state:
            stops.append((len(done), json.loads(json.dumps(progress.state()))))
            # What a kill would leave: also the shards that are newer than an older state.
            shutil.copytree(tmp_path / "run", tmp_path / "killed", dirs_exist_ok=True)
    assert len(stops) >= 2 and done == sorted(done)
    assert everything(tmp_path / "run" / "a.h5") == expected
    (tmp_path / "killed" / ".a.h5.1.tmp").write_text("another process's")
    for at, state in stops[:2]:
        folder = shutil.copytree(tmp_path / "killed", tmp_path / str(at))
        assert [progress.done for progress in stage(folder / "a.h5", state)] == done[at:]
        assert everything(folder / "a.h5") == expected
        assert list(folder.iterdir()) == [folder / "a.h5"]

    next((tmp_path / "killed").glob(".*/0-*")).write_text("cut short")
    assert finish(stage(tmp_path / "killed" / "a.h5", stops[1][1])) == whole
    assert everything(tmp_path / "killed" / "a.h5") == expected


@pytest.mark.slow
def test_a_killed_collection_resumes_to_the_same_rows(tmp_path):
    def start(out):
        keys = "mode=collect game=dogfight collect.rows=80000 collect.small.matches=8 resume=true"
        keys += " environment.match_seconds=10 checkpoints.every_seconds=0"
        main = Path(__file__).parents[2] / "main.py"
        command = [sys.executable, main, *keys.split(), f"out={tmp_path / out}"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    for shards in (2, 4):
        with start("killed") as process:
            while len(list(tmp_path.rglob("*.shard"))) < shards:
                assert process.poll() is None
                time.sleep(0.01)
            process.kill()
    assert "in collect, at" in start("killed").communicate()[0]
    start("whole").communicate()
    assert everything(data_path(tmp_path / "killed")) == everything(data_path(tmp_path / "whole"))
    assert not list((tmp_path / "killed" / "data").rglob(".*"))
