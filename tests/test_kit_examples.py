"""The games that learn from nothing, `sparring new`, and a game that uses all of the kit."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from sparring.cli.main import run
from sparring.config.compose import load_config
from sparring.core.vec_env import SimulatorConfig
from sparring.envs.matches import Matches
from sparring.games import registry
from sparring.games.kit.sandbox import Sandbox

ROOT = Path(__file__).parents[1]
EXAMPLES = {"jumper": "planner", "soccer": "coach", "reversi": "tactician"}


@pytest.fixture(scope="module")
def site(tmp_path_factory, register):
    """The examples, the game of fixtures/heist.py and a new one, as if they were installed."""
    folder = tmp_path_factory.mktemp("site")
    assert run(["new", "skate", str(folder / "new")]) == 0
    for package in [folder / "new", *(ROOT / "examples" / name for name in EXAMPLES)]:
        project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
        shutil.copytree(package / "src", folder, dirs_exist_ok=True)
        register(folder, project["name"], project["entry-points"]["sparring.games"])
    shutil.copy(ROOT / "tests/fixtures/heist.py", folder)
    register(folder, "heist", {"heist": "heist:HEIST"})
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield folder
    registry._load.cache_clear()


def report_of(folder, game, *arguments):
    places = f"out={folder}", f"report={folder / 'r.json'}", "device=cpu"
    assert run([f"game={game}", *places, *arguments]) == 0
    return json.loads((folder / "r.json").read_text())


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_short_and_its_rival_only_judges(site, name):
    assert len((site / name / "game.py").read_text().splitlines()) < 150
    config = load_config("config", [f"game={name}"])
    rl, league = config.train.rl, config.league
    assert registry.load_game(name).expert is None and rl.from_scratch
    assert config.train.evaluation.opponents == [EXAMPLES[name]]
    assert (rl.opponents, league.curriculum) == ({"self": 1}, ["random"])
    assert bool(league.generations) == (name != "jumper")


def test_the_defaults_give_way_to_demonstrations_and_to_named_opponents(site):
    cloned = load_config("config", ["game=soccer", "world_model.data=play.h5"])
    assert cloned.train.rl.policy_type == "world_model"
    taught = load_config("config", ["game=soccer", "train.rl.opponents.coach=1"])
    assert (taught.league.generations, taught.train.rl.opponents["coach"]) == (0, 1)


def test_reversi_has_the_known_number_of_games_and_its_rival_the_same_moves(site):
    from reversi import game, rival

    match = Sandbox(game.REVERSI).match
    match.state[:] = 0
    match.state[[14, 21, 15, 20, game.TURN]] = 1, 1, 2, 2, 1

    def count(depth):
        seat, before, total = int(match.state[game.TURN]) - 1, match.state.copy(), 0
        cells = [cell for cell in range(36) if game.legal(match, seat, 0, cell)]
        sides = (int(rival.BITS[before[:36] == owner].sum()) for owner in (1 + seat, 2 - seat))
        assert rival.moves(*sides) == rival.BITS[cells].sum()
        for cell in cells if depth > 1 else ():
            game.place(match, seat, cell)
            total, match.state[:] = total + count(depth - 1), before
        return total if depth > 1 else len(cells)

    assert [count(depth) for depth in (1, 2, 3, 4)] == [4, 12, 56, 244]


def test_a_kick_scores_and_the_third_goal_ends_the_match(site):
    box = Sandbox(registry.load_game("soccer"))
    for goals in (1, 2, 3):
        box.match.players[0, :2], box.match.projectiles[0, :2] = (730, 250), (760, 250)
        assert box.tick([[0, 0, 1]] + [[0, 0, 0]] * 3) == (goals == 3)
        assert box.score.points.tolist() == [goals, 0, 0, 0]


@pytest.mark.parametrize("name", ["Ab", "a-b", "a_", "../x", "json", "class", "con", "dogfight"])
def test_new_refuses_a_name_that_would_not_work(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    assert run(["new", name]) == 1
    assert name in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_new_writes_over_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run(["new", "mine"]) == 0
    (tmp_path / "mine/src/mine/game.py").write_text("work")
    assert run(["new", "mine"]) == 1 and "is there already" in capsys.readouterr().err
    assert (tmp_path / "mine/src/mine/game.py").read_text() == "work"
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_a_new_game_passes_its_own_tests_and_learns(site, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)  # which has this suite's own options
    subprocess.run([sys.executable, "-m", "pytest", "-q", site / "new"], cwd=tmp_path, check=True)
    short = "train.rl.steps=6e5", "league.generations=2", "train.evaluation.opponents=[random]"
    found = report_of(tmp_path, "skate", *short)["simulated"]["random"]
    assert found["wins"] > 5 * found["losses"] + 50


@pytest.mark.slow
def test_a_game_with_all_of_the_kit_is_imitated_tuned_and_exported(site, tmp_path):
    report = report_of(tmp_path, "heist", "--config-name", "config_test")
    assert Path(report["weights"]).is_file()
    report_of(tmp_path, "heist", "mode=export", "matches=8", f"export.folder={tmp_path / 'bot'}")
    assert list((tmp_path / "bot").glob("*.onnx"))


@pytest.mark.emulated
def test_a_game_with_all_of_the_kit_keeps_the_contract(site, tmp_path):
    pytest.importorskip("numba_cuda")
    report = report_of(tmp_path, "heist", "mode=contract")
    assert (report["failed"], list(report["skipped"])) == ({}, ["gpu"])


@pytest.mark.slow
def test_scripted_play_spans_the_sticks_and_the_legal_choices(site):
    game = registry.load_game("heist")
    environment = replace(game.default_environment(), generated_maps=3)
    maps = game.maps(environment, 0, False)
    simulator = game.simulator(environment, maps, SimulatorConfig(256, 1, first_match=1))
    assert simulator.snapshot.map_ids[:4].tolist() == [1, 2, 0, 1]
    simulator.drivers[:] = torch.tensor([0, 0, 0, game.spec.scripted.index("sitter")])
    simulator.step()
    actions = simulator.outcome.actions
    assert (actions[:, 3] == torch.tensor([0, 0.25, 1])).all()
    assert actions[:, :3, 0].histc(4, -1, 1).min() > 150
    dashed = actions[..., 2] != 1
    assert float(dashed[:, :3].float().mean()) == pytest.approx(2 / 3, abs=0.06)
    simulator.step()
    assert (actions[..., 2][dashed] == 1).all()

    matches = Matches("heist", 1, {})
    matches.start(0)
    matches.step(np.array([[[0.5, -0.25, 0.9]]], np.float32))
    assert matches.moment().players[0, 0, 2:4].tolist() == [75, -12.5]
