import gzip
import json
import math
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.cli.main import run
from sparring.core.devices import CPU
from sparring.errors import SparringError
from sparring.games.tankroyale import events, traces
from sparring.games.tankroyale.arena import Arena, Player
from sparring.games.tankroyale.bot.terms import INTENT
from sparring.games.tankroyale.state import Setup

TRACES = Path(__file__).parents[2] / "fixtures/tankroyale-traces.jsonl.gz"


def first_round():
    with gzip.open(TRACES) as file:
        return json.loads(file.readline())


def replayed(game, tmp_path):
    (path := tmp_path / "round.jsonl").write_text(json.dumps(game))
    return traces.replay(path, CPU)


def test_every_recorded_turn_and_round_is_reproduced(tmp_path):
    report = tmp_path / "report.json"
    given = "game=tankroyale", "mode=verify", "device=cpu", f"traces={TRACES}", f"report={report}"
    assert run([*given, f"out={tmp_path}"]) == 0
    found = json.loads(report.read_text())
    counts = [found[key] for key in ("ticks", "ticks_matched", "rounds", "rounds_matched")]
    assert counts == [1163, 1163, 8, 8]


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda turn: turn["bots"][0].__setitem__(2, 700.0), "bots 0 x: recorded 700.0"),
        (lambda turn: turn["bullets"].pop(), "bullets: recorded 2, simulated 3"),
        (lambda turn: turn["events"].pop(), "events: recorded 2, simulated 3"),
        (lambda turn: turn["seen"][1].pop(), "bot 1's events"),
    ],
)
def test_a_turn_that_differs_is_named(tmp_path, spoil, said):
    spoil((game := first_round())["turns"][60])
    report = replayed(game, tmp_path)
    assert report.rounds_matched == 0 and f"turn 61: {said}" in report.differences[0]


def test_a_round_with_another_score_is_not_matched(tmp_path):
    (game := first_round())["results"][0]["ramDamage"] += 1
    report = replayed(game, tmp_path)
    assert (report.ticks_matched, report.rounds_matched) == (report.ticks, 0)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda game: game.pop("results"), "no field 'results'"),
        (lambda game: game["setup"].update(gunCoolingRate=0), "gunCoolingRate is 0"),
        (lambda game: game["turns"][5]["bots"][0].__setitem__(2, "x"), "x must be a number"),
        (lambda game: game["turns"][60]["bullets"][0].__setitem__(1, 9), "ownerId names no"),
        (lambda game: game["turns"][5]["intents"].pop(), "each player needs an intent"),
    ],
)
def test_a_damaged_recording_is_refused(tmp_path, spoil, said):
    spoil(game := first_round())
    with pytest.raises(SparringError, match=f"line 1.*{said}"):
        replayed(game, tmp_path)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(2, 10), st.integers(400, 900), st.floats(0.1, 3), st.integers(0, 2**32))
def test_any_intents_keep_a_round_within_the_rules(seats, side, cooling, seed):
    rng, ids = random.Random(seed), list(range(3, 3 + seats))
    arena = Arena(Setup(side, 400, cooling, 20), list(map(Player, ids)))
    arena.start(seed)
    places = [(each["x"], each["y"]) for each in arena.states().values()]
    assert min(math.dist(a, b) for a in places for b in places if a is not b) >= 36
    while not arena.is_over and arena.turn < 150:
        for seat in range(seats if arena.turn % 7 == 1 else 0):
            intent = {name: rng.choice((0, rng.uniform(-60, 60), 1e300)) for name in INTENT}
            arena.intend(seat, intent | {"firepower": rng.uniform(-1, 4)})
        arena.step()
        for state in arena.states().values():
            assert 17.99 < state["x"] < side - 17.99 and 17.99 < state["y"] < 382.01
            assert abs(state["speed"]) <= 8 and 0 <= state["radarDirection"] <= 360
        told = arena.events()
        rows = events.to_rows(told, {number: seat for seat, number in enumerate(ids)})
        again = [events.to_wire(row, ids) | {"turnNumber": arena.turn} for row in rows]
        assert sorted(map(str, again)) == sorted(map(str, told))
