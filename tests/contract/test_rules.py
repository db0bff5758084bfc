from dataclasses import replace

import pytest

from sparring.cli.main import run
from sparring.contract.rules import check_once, check_rules
from sparring.errors import SparringError
from sparring.games.registry import load_game
from sparring.kernels.faults import at_line
from sparring.plugin import rule

pytestmark = pytest.mark.usefixtures("plugins")
BRIEF = "mode=evaluate", "team1=random", "team2=random", "matches=1", "environment.match_seconds=1"


@rule
def play_on(match, actions, score, key):
    if match.players[0, 0] > 0:
        return
    score.points[0] += 1


def test_a_play_with_no_return_is_refused():
    line = play_on.py_func.__code__.co_firstlineno + 1
    with pytest.raises(
        SparringError, match=rf"play_on \(.*test_rules.py, line {line}\) has no ret"
    ):
        check_rules(replace(load_game("dodgeball"), play=play_on))


def test_python_rules_give_a_traceback_and_are_for_the_kit_alone(tmp_path, capsys):
    with pytest.raises(IndexError) as caught:
        run(["game=overreach", "python_rules=true", "mode=collect", f"out={tmp_path}"])
    assert caught.traceback[-1].name == "look_too_far"
    assert run([*BRIEF, "python_rules=true", f"out={tmp_path}"]) == 1
    assert "is for a game of the kit" in capsys.readouterr().err


@pytest.mark.slow
def test_an_index_out_of_range_stops_training_before_it_writes(tmp_path, capsys):
    assert run(["game=overreach", f"out={tmp_path}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "the rule look_too_far (" in line and line.endswith("in `view.token[1] = ONE`")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_rules_are_checked_again_only_after_a_change():
    game = load_game("dodgeball")
    usual = game.default_environment()
    check_once(game, usual)
    assert not check_once(game, usual)
    with pytest.raises(SparringError, match=r"the rule look .* out of range"):
        check_once(replace(game, private_features=()), usual)


@rule
def moved(values):
    return values[9]


def test_a_fault_is_placed_in_a_file_that_has_moved_since_it_was_compiled():
    line = moved.py_func.__code__.co_firstlineno + 2
    said = at_line(moved, ("elsewhere/test_rules.py", line), "indexes out of range")
    assert said == at_line(moved, (__file__, line), "indexes out of range")
    assert "the rule moved" in said and "elsewhere" not in said
