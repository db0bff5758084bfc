"""Telling an error from chance and rounding, on rules that are plain numpy."""

import numpy as np
import pytest

from sparring.live.link.comparison import Comparison
from sparring.live.link.messages import Entry, State

FIELDS = {"x": 100, "speed": 10, "health": 100, "noise": 1, "timer": 1, "wobble": 1, "idle": 1}
ENTRIES = [Entry(f"players[0].{name}", name, size) for name, size in FIELDS.items()]
TRUE = {"drag": 0.9, "hit": 10, "gust_odds": 0.01, "respawn": 100, "mean": 0, "health": 100}


def draws(keys_N, count):
    """A hash of each key, as the kit's."""
    bits = keys_N.astype(np.uint64) + np.arange(1, count + 1, dtype=np.uint64)[:, None] * 0x9E3779B9
    for _ in range(3):
        bits = (bits ^ (bits >> 31)) * np.uint64(0xBF58476D1CE4E5B9)
    return ((bits >> 12) + 0.5) / 2.0**52


def rules_with(dtype, **changes):
    c = TRUE | changes

    def rules(before_ND, actions_NSH, keys_N):
        x, speed, health, _, timer, _, idle = before_ND.astype(dtype).T
        u = draws(keys_N, 6).astype(dtype)
        if actions_NSH is None:
            return np.stack([100 * u[0], speed, health + c["health"], x, timer, x, idle], axis=1)
        speed = c["drag"] * speed + actions_NSH[:, 0, 0].astype(dtype)
        speed = speed + (u[0] < c["gust_odds"]) * (20 * u[1] - 10)  # which could hide the drag
        moved = np.where(u[2] < 0.002, c["respawn"] * u[3], x + speed / 40)
        health = np.where(health < 20, 99.7, health - c["hit"] * (1 + (u[4] < 0.2)).astype(dtype))
        noise = c["mean"] - np.log(u[5])  # with a long tail
        timer = np.where(timer - 0.1 > 0, timer - 0.1, 0.3)  # whose end depends on rounding
        wobble = np.sin(50 * x)  # which magnifies the rounding of x
        return np.stack([moved, speed, health, noise, timer, wobble, idle], axis=1)

    return rules


def compare(seed=0, ticks=400, **changes):
    real, rng = rules_with(np.float64, **changes), np.random.default_rng(seed)
    states, values_1D = [], np.zeros((1, len(ENTRIES)))
    for tick in range(ticks):
        actions_1SH = rng.uniform(-1, 1, (1, 1, 1)) if tick else None
        values_1D = real(values_1D, actions_1SH, rng.integers(1 << 62, size=1))
        states.append(State(tick, values_1D[0], actions_1SH[0] if tick else None))
    comparison, copy = Comparison(ENTRIES, 2e-6, seed), rules_with(np.float32)
    found = comparison.add(lambda *job: copy(*job).astype(np.float64), 7, states)
    return comparison, [found] if found else comparison.leanings()


@pytest.mark.parametrize("seed", range(3))
def test_chance_and_rounding_are_no_alarm(seed):
    comparison, found = compare(seed, ticks=1000)
    assert not found and comparison.ticks == comparison.ticks_matched == 1000
    assert comparison.unchanged == ["idle"] and comparison.by_chance["noise"] == 999


def test_a_value_between_two_that_chance_gives_is_wrong():
    comparison, (found,) = compare(hit=10.1)
    assert (found.match, found.tick, found.field, found.odds) == (7, 1, "health", None)
    assert found.copy == (80, 90) and found.before["players[0].health"] == 100
    assert (comparison.ticks, comparison.ticks_matched) == (2, 1)


def test_a_start_is_compared_too():
    _, (found,) = compare(health=101)
    assert str(found) == (
        "match 7, tick 0: players[0].health is 101 in the real game, and 100 in the copy"
    )


def test_an_error_does_not_hide_behind_rare_chance():
    _, found = compare(ticks=100, drag=0.909)
    speed = next(each for each in found if each.field == "speed")
    assert speed.tick == 2 and "ticks were as unlikely" in str(speed)


@pytest.mark.parametrize(
    ("change", "field"), [({"mean": 1}, "noise"), ({"gust_odds": 0.3}, "speed")]
)
def test_other_odds_are_found(change, field):
    _, found = compare(**change)
    assert field in [each.field for each in found]
