import signal

import h5py
import numpy as np
import pytest
import torch

from sparring.data import writer
from sparring.data.layout import Field
from sparring.games.interface import DEMONSTRATOR, Batch, Snapshot
from sparring.progress import finish
from sparring.training import collection
from sparring.training.collection import Shards, SkillConfig, collect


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
    simulator = game.simulator(environment, maps, Batch(200, seed=3))
    assert (simulator.drivers != DEMONSTRATOR).all()
    for t in range(50):
        assert np.array_equal(simulator.snapshot.players, data["players"][t::50])
        simulator.step(torch.from_numpy(data["actions"][t::50]))
        assert np.array_equal(simulator.outcome.rewards, data["rewards"][t::50])


def test_skill_is_how_often_a_player_follows_the_expert(data):
    skills, follows = data["agent_skills"], (data["actions"] == data["expert_actions"])
    assert follows[skills == 1].all() and 0.35 < (skills == 1).mean() < 0.65
    aims = follows[..., 4][skills < 1]  # a lapse rarely guesses one of 24 aims
    assert aims.mean() == pytest.approx(skills[skills < 1].mean(), abs=0.05)


def test_wave_and_shard_sizes_do_not_change_the_data(
    game, environment, maps, provenance, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(collection, "BUFFER_BYTES", 400_000)
    skill, path = SkillConfig(0.5, 0.3), tmp_path / "small_buffers.h5"
    finish(collect(game, environment, maps, Batch(30, 3), 2_480, skill, 0.9, path, provenance))
    with h5py.File(path) as file:
        for name in ("tokens", "projectiles", "returns", "episode_ids"):
            assert np.array_equal(file[name], data[name][:2500])
    assert list(tmp_path.iterdir()) == [path]


def test_ctrl_c_inside_a_write_waits_for_it_and_leaves_no_file(
    game, environment, maps, provenance, tmp_path, monkeypatch
):
    write, finished = writer._HeldErrors.write, []

    def interrupted(self, data):
        signal.raise_signal(signal.SIGINT)
        finished.append(write(self, data))

    monkeypatch.setattr(writer._HeldErrors, "write", interrupted)
    skill, path = SkillConfig(0.5, 0.3), tmp_path / "run" / "data.h5"
    with pytest.raises(KeyboardInterrupt):
        finish(collect(game, environment, maps, Batch(30, 3), 3000, skill, 0.9, path, provenance))
    assert finished and list(tmp_path.iterdir()) == []


def test_shards_join_matches_of_any_length_and_drop_unfinished_ones(tmp_path):
    fields = {name: Field((), np.int64) for name in ("value", "returns", "episode_ids")}
    shards = Shards(tmp_path, fields, matches=2, decisions=5)
    for t, ended in enumerate([(0, 0), (1, 0), (0, 0), (1, 0), (0, 2)]):
        shards.record(
            iter({"value": torch.tensor([t, 10 + t]), "ended": torch.tensor(ended)}.items())
        )
    [(rows, lengths)] = shards.join()
    assert (rows["value"].tolist(), lengths) == ([0, 1, 2, 3, 10, 11, 12, 13, 14], [2, 2, 5])
