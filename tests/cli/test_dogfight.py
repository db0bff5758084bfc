"""Every mode, on the game that has teams, no maps and no live server."""

import contextlib
import io
import itertools
import json
from pathlib import Path

import pytest

from sparring.cli.main import run

TRACES = Path(__file__).parents[1] / "fixtures" / "dogfight-traces.jsonl.gz"


def command(out, *arguments, game="dogfight"):
    report = out / "report.json"
    common = ["--config-name", "config_test", f"game={game}", f"out={out}", f"report={report}"]
    with contextlib.redirect_stdout(io.StringIO()) as said:
        assert run([*common, *arguments]) == 0
    return json.loads(report.read_text()), said.getvalue()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("dogfight")
    return out, *command(out, "collect.rows=3000", "train.rl.steps=6000", "train.rl.matches=16")


def test_training_says_once_that_it_validates_in_the_simulator(trained):
    _, report, said = trained
    assert said.count("no live server") == 1 and "game=dogfight" in said.splitlines()[-1]
    assert report["simulated"]["expert"]["matches"] == 32 and "live" not in report


@pytest.mark.parametrize("ships", [2, 32, 64])
def test_weights_trained_on_4v4_play_any_size(trained, ships):
    sizes = f"environment.max_ships={ships}", "environment.world_size=[2000,2000]"
    report, said = command(trained[0], "mode=evaluate", "team2=scripted", "matches=2", *sizes)
    assert report["matches"] == 2 and "2000 by 2000" in said


def test_the_world_model_rolls_forward(trained):
    report, _ = command(trained[0], "mode=eval_wm", "eval_wm.windows=8")
    assert 0 < report["rollout_error_px"] < 700 and 0 < report["baseline_error_px"] < 700
    assert "heading_x" in Path(report["page"]).read_text()


def test_verify_replays_whole_matches(tmp_path):
    report, _ = command(tmp_path, "mode=verify", f"traces={TRACES}")
    assert report["ticks"] == report["ticks_matched"] == 2384


@pytest.mark.slow
def test_each_level_beats_the_one_below(tmp_path):
    levels = ["random", "chaser", "beginner", "intermediate", "advanced", "scripted"]
    for weaker, stronger in itertools.pairwise(levels):
        teams = f"team1={stronger}", f"team2={weaker}", "environment.match_seconds=60"
        report, _ = command(tmp_path, "mode=evaluate", "matches=48", *teams)
        assert report["wins"] > 2 * report["losses"]


def test_another_games_weights_and_data_are_refused_naming_both(trained, capsys):
    out, report, _ = trained
    for arguments in (
        ["mode=evaluate", f"team1={report['weights']}"],
        ["mode=train_wm", f"world_model.data={report['path']}"],
    ):
        assert run([f"out={out}", *arguments]) == 1
        assert "is for the game dogfight, not towerfall" in capsys.readouterr().err
    assert run([f"out={out}", "mode=train_wm"]) == 1
    assert "there is no data set of towerfall" in capsys.readouterr().err
