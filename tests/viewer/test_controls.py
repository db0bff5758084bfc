"""Declared and default controls, with no game behind them."""

import cmath
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.core.spaces import Continuous, Head
from sparring.errors import SparringError
from sparring.games.bindings import INPUTS, Axis, Board, Button, Menu, Stick, Turns, check_bindings
from sparring.games.controls import Hands
from sparring.viewer.human.bound import BoundControls
from sparring.viewer.human.defaults import waits_for_a_person, with_defaults
from sparring.viewer.human.steering import as_axis, as_stick
from sparring.viewer.human.sticks import Options

FIELDS, WORLD = ("x", "y", "face_x", "face_y"), (0, 0, 300, 300)
PLAYERS = np.array([[100, 100, 0, 1]], np.float32)  # who faces down
XY = Continuous("run_x"), Continuous("run_y")


def bound(heads, *bindings, waits=False, forbidden=()):
    check_bindings(bindings, heads, FIELDS)
    whole = with_defaults(bindings, heads, waits, None)
    check_bindings(whole, heads, FIELDS)
    controls = BoundControls(whole, heads, FIELDS, WORLD, waits)
    legal = [[choice not in forbidden for choice in range(head.size)] for head in heads]
    controls.options = Options([True] * len(heads), legal)
    return controls


def hands(*keys, held=(), **more):
    return Hands(frozenset((*keys, *held)), frozenset(keys), **more)


def played(controls, *keys, **more):
    return controls.action(PLAYERS, 0, hands(*keys, **more))


def moved(controls, *keys, **more):
    """The action, if that completes a move."""
    done = controls.completes_a_move(PLAYERS, 0, hands(*keys, **more))
    return played(controls, *keys, **more) if done else None


def test_a_stick_turns_round_in_one_press():
    controls = bound([Head("move", 16)])
    keys = ["right"], ["left"], [], ["w", "d"], ["pad down"]
    assert [played(controls, *each) for each in keys] == [[0], [8], [8], [14], [4]]
    resting = bound([Head("move", 9)], Stick("move", rest=0))
    assert [played(resting, *each) for each in keys] == [[1], [5], [0], [8], [3]]


@given(st.floats(-math.pi, math.pi), st.integers(3, 64))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_a_pad_and_the_pointer_play_the_nearest_direction(angle, size):
    way = cmath.rect(1, angle)
    for by, did in (
        ("keys", {"sticks": (way, 0)}),
        ("pointer", {"sticks": (0, way)}),
        ("pointer", {"pointer": (100 + 80 * way.real, 100 + 80 * way.imag)}),
    ):
        (choice,) = played(bound([Head("aim", size)], Stick("aim", by)), **did)
        off = math.remainder(math.tau * choice / size - angle, math.tau)
        assert abs(off) <= math.pi / size + 1e-9


def test_a_stick_counts_from_where_the_player_faces_and_keeps_to_what_is_legal():
    stick = Stick("push", facing=("face_x", "face_y"))
    assert [played(bound([Head("push", 8)], stick), key) for key in ("down", "left")] == [[0], [2]]
    assert played(bound([Head("push", 8)], Stick("push"), forbidden=(0, 7)), "right") == [1]


def test_continuous_heads_follow_keys_and_a_pad():
    controls = bound(XY)
    assert played(controls, "left", "s") == [-1, 1]
    assert played(controls, sticks=(0.625j, 0)) == pytest.approx([0, 0.5])
    assert played(controls, sticks=(0.1 + 0.1j, 0)) == [0, 0]
    assert controls.legend() == [("← → ↑ ↓ or WASD", "run")]
    for low, expected in ((0, 1.5 * math.pi), (-math.pi, -0.5 * math.pi)):
        angle = bound([Continuous("aim", low, low + math.tau)])
        assert played(angle, "up") == pytest.approx([expected])


def test_buttons_take_their_keys_from_a_stick_and_may_share_its_head():
    heads = Head("move", 6), Head("jump", 2)
    bindings = (
        Axis("move", choices=(1, 0, 2)),
        Button("move", "x", 5),
        Button("jump", "a", tap=True),
    )
    controls = bound(heads, *bindings)
    assert played(controls, "a") == [0, 1]
    assert played(controls, held=("a", "left")) == [1, 0]
    assert played(controls, "right", "x", "pad b") == [5, 1]


def test_a_board_takes_only_legal_cells_and_offers_the_rest_as_buttons():
    controls = bound([Head("cell", 10)], Board("cell", 3, 3), waits=True, forbidden=(0, 4))
    assert moved(controls, "click", pointer=(150, 150)) is None
    assert moved(controls, "space", pointer=(150, 150)) is None
    assert moved(controls, "click", pointer=(250, 150)) == [5]
    assert moved(controls, "left", pointer=(250, 150)) is None  # over the cell that is not legal
    assert moved(controls, "pad a", pointer=(250, 150)) == [3]
    assert moved(controls, "click", pointer=(60, 310)) == [9]


def test_a_move_of_two_clicks_can_be_taken_back():
    controls = bound([Head("from", 9), Head("to", 9)], Board(("from", "to"), 3, 3), waits=True)
    for key, place in (("click", 10), ("right click", 10), ("click", 150)):
        assert moved(controls, key, pointer=(place, 10)) is None
    assert moved(controls, "click", pointer=(290, 290)) == [1, 8]


def test_a_head_that_does_not_count_is_not_asked_for():
    heads = Head("amount", 5, only_when=(1, 1)), Head("bet", 2)
    controls = bound(heads, Menu("bet", ("fold", "raise")), waits=True)
    assert [moved(controls, key) for key in "014"] == [[0, 0], None, [4, 1]]


def test_a_game_that_waits_takes_one_legal_press_for_a_move():
    controls = bound([Head("slide", 4)], Stick("slide"), waits=True, forbidden=(3,))
    assert [moved(controls, *keys) for keys in ([], ["z"], ["up"], ["left"])] == [None] * 3 + [[2]]
    assert [moved(controls, sticks=(1j, 0)) for _ in range(2)] == [[1], None]


def test_which_games_wait():
    assert waits_for_a_person([], [True, False], False)
    assert waits_for_a_person([Board("a", 3)], [True], False)
    assert waits_for_a_person([Turns()], [True], False)
    assert not waits_for_a_person([], [True, True], False)
    assert not waits_for_a_person([Turns(False)], [True, False], True)


def test_effects_are_taken_for_a_stick_or_an_axis_only_if_they_are_even():
    assert np.allclose(as_stick(np.array([0, -3j, 3j, -3, 3])), [0, -1j, 1j, -1, 1])
    assert as_stick(np.array([0.6, 0.6 - 3j, 0.6 + 3j, -2.4, 0.6])) is None  # at a wall
    assert as_stick(np.zeros(8, complex)) is as_axis(np.zeros(3, complex)) is None
    assert as_axis(np.array([0, 2j, -2j])) == ("vertical", (2, 0, 1))


HEADS = st.lists(st.integers(0, 40), min_size=1, max_size=14)
DOINGS = st.lists(st.tuples(st.sets(st.sampled_from(sorted(INPUTS))), st.floats(-50, 400)))


@given(HEADS, DOINGS, st.booleans())
@settings(max_examples=40, deadline=None, derandomize=True)
def test_any_heads_get_controls_that_play_within_bounds(sizes, doings, waits):
    heads = [Head(f"h{n}", s) if s > 1 else Continuous(f"h{n}", s, 3) for n, s in enumerate(sizes)]
    controls = bound(heads, waits=waits)
    assert all(head.name in str(controls.legend()) for head in heads)
    for keys, place in doings:
        action = (moved if waits else played)(controls, *keys, pointer=(place, place))
        for head, value in zip(heads, action or (), strict=bool(action)):
            assert value in range(head.size) if isinstance(head, Head) else head.low <= value <= 3


@pytest.mark.parametrize(
    ("bindings", "cause"),
    [
        (Stick("move"), "must be a tuple"),
        ([Stick("mvoe")], "the game has move, run_x"),
        ([Button("move", "Space")], "'Space' is no key"),
        ([Button("move", "p")], "P pauses"),
        ([Button("move", choice=8)], "choice=8"),
        ([Axis("move")], "8 choices have no middle"),
        ([Axis("run_x", "sideways")], "horizontal or vertical"),
        ([Stick("move", facing="angle")], "facing='angle'"),
        ([Stick(("move", "run_y"))], "odd number"),
        ([Stick("move"), Menu("move")], "another control"),
        ([Board("move", 3, 3)], "each of 9 cells"),
        ([Board("move", 2, area=(0, 0, 0, 5))], "`area`"),
        ([Menu("move", ("one",))], "one for each"),
    ],
)
def test_a_wrong_declaration_is_named(bindings, cause):
    with pytest.raises(SparringError, match=cause):
        check_bindings(bindings, [Head("move", 8), *XY], FIELDS)
