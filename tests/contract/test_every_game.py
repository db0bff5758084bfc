"""The contract's CPU checks, on every game. Its CUDA checks are in kernels/test_cuda.py."""

from dataclasses import replace

import pytest

from sparring.contract.checks import CHECKS, transitions
from sparring.contract.trial import Skipped, Trial
from sparring.games.registry import game_names, load_game

each_check = pytest.mark.parametrize("check", CHECKS)


def trial(name, **changes):
    game = load_game(name)
    return Trial(game, replace(game.default_environment(), **changes))


def keeps(check, trial):
    """Only a game with no transitions may skip a check."""
    if check is transitions and not trial.spec.has_transitions:
        with pytest.raises(Skipped):
            check(trial)
    else:
        check(trial)


@each_check
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "tankroyale")) for n in game_names()]
)
@pytest.mark.usefixtures("maps")  # which puts it among the tests that need compiled kernels
def test_a_registered_game_keeps_the_contract(name, check):
    keeps(check, trial(name, match_seconds=12))


@each_check
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "seats"),
    [
        ("sumo", 2),
        ("sumo", 5),
        ("dodgeball", 4),
        ("towerfall", 5),
        ("dogfight", 3),
        ("tankroyale", 4),
    ],
)
def test_plug_ins_and_other_numbers_of_seats_keep_it_too(plugins, name, seats, check):
    keeps(check, trial(name, max_ships=seats))
