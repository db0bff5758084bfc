"""Actions become wishes, and wishes become key events, for the simulator and the wire alike."""

import math
from typing import NamedTuple

from sparring.core.spaces import Head
from sparring.games.simulator import AIM_STEPS
from sparring.games.towerfall import state as s
from sparring.games.towerfall.senses import NOBODY, enemy_by_rank
from sparring.games.towerfall.state import X, Y
from sparring.kernels.rule import Array, f32, i64, inline_rule, rule
from sparring.kernels.scalar import HUGE, ONE, TAU, ZERO, atan2, cos, nearest_image, sin
from sparring.kernels.simd import where

STAY, LEFT, RIGHT = range(3)
LEVEL, JUMP, DIVE = range(3)
LET_GO, HOLD = range(2)
TARGETS = 3  # the nearest living enemy, the next and the third

# Lifts of the aim above the bearing to the target. They are finest where shots mostly need them:
# near zero, and a little above it because arrows fall.
LIFT_DEGREES = (
    *(-150, -110, -80, -58, -42, -30, -21, -14, -8, -4),
    *(0, 4, 8, 12, 16, 21, 26, 32, 39, 47, 58, 80, 110, 160),
)
LIFTS = tuple(f32(math.radians(degrees)) for degrees in LIFT_DEGREES)
AIM_STEP = f32(math.pi / AIM_STEPS)

MOVE_HEAD, VERTICAL_HEAD, BOW_HEAD, TARGET_HEAD, AIM_HEAD = range(5)
HEADS = (
    Head("move", 3),
    Head("vertical", 3),
    Head("bow", 2),
    Head("target", TARGETS, only_when=(BOW_HEAD, LET_GO)),
    Head("aim", len(LIFTS), only_when=(BOW_HEAD, LET_GO)),
)

# An arrow flies toward the click, so a far one keeps the angle while the player moves on.
CLICK_DISTANCE = f32(20_000)


class Wish(NamedTuple):
    move: int
    vertical: int
    bow: int
    target: int  # a rank by distance
    angle: float  # absolute


@rule
def bearing_to(players: Array, seat: int, rank: int) -> tuple[float, float]:
    """The direction of a target, and the sign of an angle that lifts the aim above it."""
    target = enemy_by_rank(players, seat, rank)
    if target == NOBODY:
        return ZERO, -ONE
    dx, dy = players[target, X] - players[seat, X], players[target, Y] - players[seat, Y]
    return atan2(dy, dx), -ONE if dx >= ZERO else ONE


@rule
def lift_index(players: Array, seat: int, rank: int, angle: float) -> float:
    """Where an absolute angle lies among LIFTS, as a fractional index."""
    bearing, up = bearing_to(players, seat, rank)
    lift = nearest_image(up * (angle - bearing), TAU)
    lower = 0
    for each in LIFTS:
        lower += i64(each < lift)
    best, least = 0, HUGE
    for index in (lower - 1, lower) if 0 < lower < len(LIFTS) else (0, len(LIFTS) - 1):
        error = abs(nearest_image(lift - LIFTS[index], TAU))
        best, least = where(error < least, index, best), min(least, error)
    other = best + where(lift > LIFTS[best], 1, -1)
    if abs(lift - LIFTS[best]) > ONE or not 0 <= other < len(LIFTS):
        return f32(best)
    return f32(best) + f32(0.999) * (lift - LIFTS[best]) / abs(LIFTS[other] - LIFTS[best])


@inline_rule
def _lifted_wish(players: Array, seat: int, action: Array, lift: float) -> Wish:
    """The angle is left at 0 unless an arrow is about to leave."""
    rank, angle = min(max(int(action[TARGET_HEAD]), 0), TARGETS - 1), ZERO
    move, vertical, bow = action[MOVE_HEAD], action[VERTICAL_HEAD], action[BOW_HEAD]
    if players[seat, s.DRAWING] != ZERO and bow == LET_GO:
        bearing, up = bearing_to(players, seat, rank)
        angle = bearing + up * lift
    return Wish(i64(move), i64(vertical), i64(bow), rank, angle)


@inline_rule
def wish_of(players: Array, seat: int, action: Array) -> Wish:
    lift = LIFTS[min(max(int(action[AIM_HEAD]), 0), len(LIFTS) - 1)]
    return _lifted_wish(players, seat, action, lift)


@inline_rule
def free_wish_of(players: Array, seat: int, action: Array) -> Wish:
    """For a seat whose aim head holds the lift itself."""
    steps = min(max(int(action[AIM_HEAD]), -AIM_STEPS), AIM_STEPS)
    return _lifted_wish(players, seat, action, f32(steps) * AIM_STEP)


@inline_rule
def write_action(players: Array, seat: int, wish: Wish, action: Array) -> None:
    """Write the action that is nearest to a wish."""
    action[MOVE_HEAD], action[VERTICAL_HEAD], action[BOW_HEAD] = wish.move, wish.vertical, wish.bow
    action[TARGET_HEAD] = wish.target
    action[AIM_HEAD] = int(lift_index(players, seat, wish.target, wish.angle) + f32(0.5))


@inline_rule
def write_events(player: Array, private: Array, wish: Wish, insist: bool, events: Array) -> None:
    """Write the events that carry out a wish, and remember it.

    Walls and respawns stop a player whose key is still down. With `insist`, a key is pressed
    again whenever the player is not doing as wished; without it, only when the wish changes.
    """
    move = vertical = bow = s.NO_EVENT
    alive = player[s.DEAD] == ZERO
    if alive:
        going = where(player[s.VX] < ZERO, LEFT, where(player[s.VX] > ZERO, RIGHT, STAY))
        going = where(insist, going, int(private[s.MOVE]))
        move = where(going == STAY, move, where(going == LEFT, s.RELEASE_A, s.RELEASE_D))
        move = where(wish.move == LEFT, s.PRESS_A, where(wish.move == RIGHT, s.PRESS_D, move))
        move = where(wish.move == going, s.NO_EVENT, move)
        vertical = where(insist, s.NO_EVENT, s.RELEASE_W)
        vertical = where(wish.vertical == JUMP, s.PRESS_W, vertical)
        vertical = where(wish.vertical == DIVE, s.PRESS_S, vertical)
        vertical = where(insist | (f32(wish.vertical) != private[s.VERTICAL]), vertical, s.NO_EVENT)

    events[s.TARGET_X] = events[s.TARGET_Y] = ZERO
    private[s.SINCE_SHOT] += f32(s.DECISION_SECONDS)
    if alive and player[s.DRAWING] == ZERO:
        bow = where((wish.bow == HOLD) & (player[s.ARROWS] > ZERO), s.DRAW, bow)
    elif alive and wish.bow == LET_GO:
        bow, private[s.SINCE_SHOT] = s.RELEASE, ZERO
        events[s.TARGET_X] = player[X] + CLICK_DISTANCE * cos(wish.angle)
        events[s.TARGET_Y] = player[Y] + CLICK_DISTANCE * sin(wish.angle)
    events[s.MOVE], events[s.VERTICAL], events[s.BOW] = move, vertical, bow
    private[s.MOVE] = f32(wish.move if alive else STAY)
    private[s.VERTICAL] = f32(wish.vertical if alive else LEVEL)
    private[s.BOW] = f32(wish.bow if alive else LET_GO)
