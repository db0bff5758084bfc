"""Boost and Broadside's layout, written here from the recordings of its simulator."""

import gzip
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from sparring.cli.main import run
from sparring.cli.tools.inspect_data import inspect_data
from sparring.cli.tools.verify_data_loading import verify_data_loading
from sparring.cli.tools.viz_latent_space import viz_latent_space
from sparring.core.progress import finish
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.data import foreign
from sparring.data.corpus import Corpus
from sparring.data.opening import open_data_set
from sparring.errors import SparringError
from sparring.games.interface import Snapshot
from sparring.games.registry import load_game
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.model.weights import save_policy
from sparring.training.collect.collection import SkillConfig, collect

TRACES = Path(__file__).parents[1] / "fixtures" / "dogfight-traces.jsonl.gz"
DOGFIGHT = load_game("dogfight")
TICKS, COLUMN = DOGFIGHT.spec.decision_ticks, DOGFIGHT.spec.player_fields.index
STAMP = Provenance("dogfight", DOGFIGHT.spec.rules_version, 0, "{}")


def stored_match(trace, number):
    ticks = trace["ticks"]
    ships = np.array([trace["start"], *(tick["ships"] for tick in ticks[:-1])], np.float32)
    ships[0, :, 9] = 1  # a stale flag
    rewards = np.array([tick["rewards"] for tick in ticks], np.float32)
    discounts = np.triu(0.99 ** np.abs(np.arange(len(ticks)) - np.arange(len(ticks))[:, None]))
    halves = {"velocity": [2, 3], "attitude": [4, 5], "ang_vel": 6, "health": 7, "power": 8}
    return {
        "position": ships[..., :2],
        **{name: ships[..., columns].astype(np.float16) for name, columns in halves.items()},
        "is_shooting": ships[..., 9].astype(np.uint8),
        "team_ids": np.tile(np.uint8(trace["config"]["teams"]), (len(ticks), 1)),
        "actions": np.uint8([tick["actions"] for tick in ticks]),
        "expert_actions": np.uint8([tick["expert"] for tick in ticks]),
        "rewards": rewards,
        "returns": np.float32(discounts @ rewards),
        "agent_skills": np.ones_like(rewards),
        "action_masks": np.ones(rewards.shape, bool),
        "episode_ids": np.full(len(ticks), number),
    }


def write(path, matches):
    with h5py.File(path, "w") as file:
        file.attrs.update(max_ships=8, token_dim=9)
        file["episode_lengths"] = [len(match["health"]) for match in matches]
        for name in matches[0]:
            rows = np.concatenate([match[name] for match in matches])
            sizes = {"chunks": (300, *rows.shape[1:]), "maxshape": (None, *rows.shape[1:])}
            file.create_dataset(name, data=rows, compression="lzf", **sizes)
    return path


@pytest.fixture(scope="module")
def matches():
    with gzip.open(TRACES) as lines:
        traces = [trace for trace in map(json.loads, lines) if len(trace["start"]) == 8]
    return [stored_match(trace, number) for number, trace in enumerate(traces[1:])]


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, matches):
    return write(tmp_path_factory.mktemp("theirs") / "theirs.h5", matches)


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    path = tmp_path_factory.mktemp("ours") / "ours.h5"
    environment = replace(DOGFIGHT.default_environment(), match_seconds=5)
    maps, skill = DOGFIGHT.maps(environment, 0, False), SkillConfig(0.5, 0.3)
    finish(
        collect(
            EnvFactory(DOGFIGHT, environment, maps),
            SimulatorConfig(4, 1),
            400,
            skill,
            0.9,
            path,
            STAMP,
        )
    )
    return path


def test_every_tick_begins_one_decision(theirs, matches, monkeypatch):
    monkeypatch.setattr(foreign, "CACHE_BYTES", 1)
    with open_data_set(theirs, DOGFIGHT) as data:
        rows, origins = data.read(0, data.rows), []
        for match in matches:
            for phase in range(TICKS):
                origins += [(match, tick) for tick in range(phase, len(match["health"]), TICKS)]
        assert data.lengths.sum() == len(origins) and len(data.lengths) == TICKS * len(matches)
        for start in range(0, data.rows - 7, 37):
            part = data.read(start, start + 7)
            assert all(np.array_equal(part[name], rows[name][start : start + 7]) for name in rows)
    assert len(foreign._blocks) == 1 and not rows["projectiles"].any()
    for row, (match, tick) in enumerate(origins):
        ships, played = rows["players"][row], match["actions"][tick : tick + TICKS]
        assert np.array_equal(ships[:, :2], match["position"][tick])
        assert np.array_equal(ships[:, COLUMN("power")], match["power"][tick])
        assert np.array_equal(ships[:, COLUMN("team")], match["team_ids"][tick])
        assert np.array_equal(rows["expert_actions"][row], match["expert_actions"][tick])
        assert np.array_equal(rows["action_masks"][row, :, 1], match["health"][tick] > 0)
        for seat in range(8):
            shots = [at for at in range(1, tick + 1)[-7:] if match["is_shooting"][at, seat]]
            assert ships[seat, COLUMN("reload")] == max([0, *(6 - tick + at for at in shots)])
            power, turn, shoot = played[:, seat].T.tolist()
            held = [max(power, key=power.count), max(turn, key=turn.count), max(shoot)]
            assert rows["actions"][row, seat].tolist() == held


def test_the_world_models_targets_are_sound(theirs, matches):
    with open_data_set(theirs, DOGFIGHT) as data:
        rows = {k: torch.from_numpy(v) for k, v in data.read(0, data.lengths[0]).items()}
        transitions = DOGFIGHT.transitions(data.maps, torch.device("cpu"))
    old, new = (Snapshot(*(rows[k][at] for k in Snapshot._fields)) for at in np.s_[:-1, 1:])
    changes = transitions.player_changes(old.players, new.players, old.map_ids)
    fired = matches[0]["is_shooting"][1 : 1 + TICKS * len(old.players)].reshape(-1, TICKS, 8)
    assert fired.any() and np.array_equal(changes.events[..., 0], fired.any(axis=1))
    assert changes.motion.abs().max() < TICKS
    flights = transitions.flights(old, rows["actions"][:-1])
    assert (
        len(flights.rows) and not transitions.flight_changes(flights, old, new).events_valid.any()
    )


def test_a_match_is_split_where_ticks_are_missing(matches, tmp_path):
    # Its first two rows are another match's, and the tick before its last row is left out.
    kept = [*range(2, 58), 59]
    match = {k: np.concatenate((matches[1][k][:2], matches[0][k][kept])) for k in matches[0]}
    with open_data_set(write(tmp_path / "gaps.h5", [match]), DOGFIGHT) as data:
        stretches = [len(range(at, n, TICKS)) for n in (2, 56, 1) for at in range(min(n, TICKS))]
        assert data.lengths.tolist() == stretches


def test_a_shuffle_keeps_the_matches_of_a_chunk_together(theirs, ours):
    spans = np.array([[0, 310, 0], [1, 0, 0], [0, 5, 0], [0, 599, 0], [1, 9, 0], [0, 0, 0]])
    with Corpus([theirs, ours], DOGFIGHT) as corpus:
        assert corpus.gathered(spans)[:, 1].tolist() == [310, 599, 0, 5, 0, 9]


def put(name, index, value):
    return lambda file: file[name].__setitem__(index, value)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.pop("position"), "`position` is missing"),
        (lambda file: file["power"].resize(9, axis=0), r"`power` is float16 \(9, 8\)"),
        (lambda file: file.attrs.update(max_ships=4), "`max_ships` is 4"),
        (put("velocity", (310, 0, 0), np.inf), "`velocity` holds NaN or infinity at row 310"),
        (put("returns", (70, 0), np.nan), "`returns` holds NaN"),
        (put("position", (70, 0, 0), 1500), "`position` is out of range"),
        (put("actions", (70, 1, 0), 3), "`actions` is out of range"),
        (put("episode_lengths", 0, 1), "`episode_lengths` adds up to"),
    ],
)
def test_damage_is_refused_by_field(theirs, tmp_path, capsys, damage, cause):
    path = shutil.copy(theirs, tmp_path / "copy.h5")
    with h5py.File(path, "r+") as file:
        damage(file)
    with pytest.raises(SparringError, match=rf"copy\.h5: {cause}"), Corpus([path], DOGFIGHT) as all:
        finish(all.verify())
    assert run([str(path)], inspect_data) == 1
    assert re.search(cause, capsys.readouterr().out)


def test_another_game_is_told_which_to_add(theirs, game):
    with pytest.raises(SparringError, match="game dogfight, not towerfall: add game=dogfight"):
        Corpus([theirs], game)


@pytest.mark.parametrize(("whose", "checks"), [("theirs", 4), ("ours", 5)])
def test_the_tools_work_the_game_out(request, tmp_path, capsys, whose, checks):
    path = str(request.getfixturevalue(whose))
    assert run([path], inspect_data) == 0
    assert capsys.readouterr().out.endswith("damage\n  none\n")
    assert run([path, "--lanes", "5"], verify_data_loading) == 0
    assert capsys.readouterr().out.count("\nok ") == checks
    save_policy(WorldModel(DOGFIGHT.spec, ModelConfig(32, 1)), tmp_path / "weights", STAMP, 0)
    flags = ["--method", "pca", "--points", "60", "--color", "reload", "--data", path]
    assert run([str(tmp_path / "weights"), *flags, "--out", str(tmp_path)], viz_latent_space) == 0


@pytest.mark.slow
def test_pretraining_mixes_their_files_with_ours(theirs, ours, tmp_path):
    keys = f"game=dogfight world_model.data=[{theirs},{ours}] out={tmp_path} report={tmp_path}/r"
    assert run(["--config-name", "config_test", "mode=train_wm", *keys.split()]) == 0
    assert 0 < json.loads((tmp_path / "r").read_text())["val_loss"] < 10
