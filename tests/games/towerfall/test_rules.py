"""Single rules on staged states. test_traces.py holds them all against the real server."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.maps import Map
from sparring.games.towerfall.ticker import Ticker

# A floor at y = 580, and a wall from x = 400 to 440.
ROWS = ("." * 20 + "BB" + "." * 18,) * 29 + ("B" * 40,)
ATLAS = Atlas([Map("test", (800, 600), ROWS, ((100, 100), (700, 100)))], routes=False)


class Match:
    def __init__(self, first=(100, 300), second=(700, 300), slots=8):
        self.ticker = Ticker(ATLAS, 1, 2, slots)
        self.world = self.ticker.world
        self.players, self.arrows = self.world.players[0].numpy(), self.world.arrows[0].numpy()
        self.players[:, :2], self.players[:, s.ARROWS] = (first, second), 4
        self.ticker.timing.dt.fill_(0.02)

    def add_arrow(self, x, y, vx=0, vy=0, owner=1):
        slot = int(self.world.counters[0, s.ARROW_COUNT])
        self.arrows[slot, :6] = x, y, vx, vy, s.FLYING if vx or vy else s.GROUNDED, owner
        self.world.order[0, slot] = slot
        self.world.counters[0, s.ARROW_COUNT] += 1

    def tick(self, move=0, vertical=0, bow=0, target=(0, 0), phase=0.0, spawn=0, times=1):
        """The first player's input."""
        for _ in range(times):
            self.world.inputs[0, 0].numpy()[:] = move, vertical, bow, *target, phase, spawn
            self.ticker.tick()
        return self.players[0]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(held=st.floats(0.05, 3), angle=st.floats(-math.pi, math.pi))
def test_an_arrow_leaves_toward_the_click_at_the_speed_of_its_charge(held, angle):
    match = Match()
    match.players[0, [s.DRAWING, s.CHARGE, s.VX]] = 1, held, 300
    match.tick(bow=s.RELEASE, target=(100 + 1e3 * math.cos(angle), 300 + 1e3 * math.sin(angle)))
    speed = 20 * math.sqrt(2000 * min(held / 2, 1))
    vx, vy = speed * math.cos(angle), speed * math.sin(angle)
    clamped = [max(-600, min(600, value)) for value in (vx, vy + 8)]
    assert match.arrows[0, :4] == pytest.approx([100 + vx / 50, 300 + vy / 50, *clamped], abs=0.01)
    assert match.players[0, s.ARROWS] == 3


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.integers(0, 3)), max_size=80))
def test_any_inputs_keep_the_state_within_its_limits(inputs):
    match = Match(second=(160, 540), slots=32)
    for move, vertical, bow in inputs:
        match.tick(move, vertical, bow, target=(160, 540), phase=0.01)
        assert abs(match.players[:, s.VX : s.VY + 1]).max() <= 600
        assert match.players[:, :2].min() >= -40 and match.players[:, s.X].max() <= 840
        assert 0 <= match.players[0, s.ARROWS] <= 4 and 0 <= match.players[0, s.JUMPS] <= 2
        assert (match.arrows[:, s.KIND] != 0).sum() == match.world.counters[0, s.ARROW_COUNT]


def test_there_are_two_jumps_until_the_ground():
    match = Match()
    assert [match.tick(vertical=s.PRESS_W)[s.VY] for _ in range(3)] == [-392, -392, -384]
    assert match.tick(times=200)[s.JUMPS] == 0


def test_a_wall_stops_a_player_until_the_next_press():
    match = Match(first=(370, 300))
    match.tick(move=s.PRESS_D)
    assert match.tick(times=3)[[s.X, s.VX]].tolist() == [376, 0]


def test_a_key_event_advances_the_player_into_a_wall():
    match = Match(first=(379, 300))
    match.players[0, s.VX] = 300
    assert match.tick(vertical=s.RELEASE_W, phase=0.01)[s.X] == 382


def test_leaving_the_view_wraps_to_its_far_margin():
    match = Match(first=(-38, 300))
    assert match.tick(move=s.PRESS_A)[s.X] == 840


def test_a_spent_arrow_can_be_picked_up_twice():
    match = Match()
    match.players[0, s.ARROWS] = 0
    match.add_arrow(110, 300)
    for arrows_first, held in ((True, 1), (False, 2), (False, 2)):
        match.ticker.timing.arrows_first.fill_(arrows_first)
        assert match.tick()[s.ARROWS] == held


def test_two_arrows_score_two_kills_and_the_victim_returns_after_five_seconds():
    match = Match()
    match.players[0, [s.ARROWS, s.DRAWING]] = 1
    for _ in range(2):
        match.add_arrow(135, 300, vx=-300)
    assert match.tick()[s.DEAD] == 1
    assert match.world.kills[0].tolist() == [[0, 0], [2, 0]]
    assert (match.arrows[:, s.KIND] == s.GROUNDED).sum() == 2
    assert match.tick(times=249, spawn=1)[s.DEAD] == 1
    me = match.tick(times=2, spawn=1)
    assert me[[s.DEAD, s.X, s.ARROWS, s.DRAWING]].tolist() == [0, 700, 1, 1]
    assert me[s.CHARGE] == pytest.approx(5.04, abs=1e-3)


def test_an_arrow_without_a_free_slot_is_counted():
    match = Match(slots=1)
    match.add_arrow(600, 100)
    match.tick(bow=s.DRAW)
    match.tick(bow=s.RELEASE)
    assert torch.equal(match.world.counters[0, :2], torch.tensor([1, 1], dtype=torch.int32))
