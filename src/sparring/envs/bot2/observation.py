"""bot2's observation: the learner, the other players, the nearest arrows and the map.

docs/environments.md lists the numbers. Offsets and distances do not look through the wrap.
"""

import numpy as np
from numpy.typing import NDArray

from sparring.envs.bot2.inputs import AIMS, LEARNER, OPPONENT, UP
from sparring.envs.bot2.options import MapEncoding
from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import Map
from sparring.games.towerfall.senses import distance_between
from sparring.games.towerfall.state import VX, VY, World, X, Y
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import HALF, HUGE, ONE, PI, TWO, ZERO, atan2, clamp

OWN_SIZE, PLAYER_SIZE, ARROW_SIZE = 14, 12, 8
ROOM = f32(800)  # bot2's scale on both axes, whatever the map's size
ARROW_SPEED = f32(1000)


@inline_rule
def _scaled(value: float, scale: float) -> float:
    return clamp(value / scale, -ONE, ONE)


@inline_rule
def _sign(condition: bool) -> float:
    return ONE if condition else -ONE


@inline_rule
def _direction(dx: float, dy: float) -> float:
    """From -1 at the right, clockwise on the screen, to 1."""
    return atan2(dy, dx) / PI + _sign(dy < ZERO)


@inline_rule
def _write_motion(out: Array, at: int, player: Array, aim: int) -> None:
    vy = player[VY]
    if player[s.DEAD] != ZERO:  # the server reports a corpse as falling ever faster
        vy = s.GRAVITY * (s.RESPAWN_SECONDS - player[s.RESPAWN_IN])
    out[at], out[at + 1] = _scaled(player[VX], s.MAX_SPEED), _scaled(vy, s.MAX_SPEED)
    out[at + 2] = TWO * f32(aim) / f32(AIMS) - ONE


@inline_rule
def _write_own(out: Array, me: Array, aim: int) -> None:
    middle, drawing = HALF * ROOM, me[s.DRAWING] != ZERO
    out[0], out[1] = _scaled(me[X] - middle, middle), _scaled(me[Y] - middle, middle)
    _write_motion(out, 2, me, aim)
    out[5] = ONE  # health, which the server never lowers
    out[6], out[7] = _sign(me[s.DEAD] != ZERO), _sign(drawing)
    out[8], out[9] = TWO * me[s.JUMPS] / s.MAX_JUMPS - ONE, TWO * me[s.ARROWS] / s.QUIVER - ONE
    out[10] = TWO * _scaled(me[s.CHARGE], s.FULL_CHARGE) - ONE if drawing else -ONE


@inline_rule
def _write_place(out: Array, at: int, me: Array, other: Array) -> None:
    """A player and an arrow have these in the same columns."""
    out[at], out[at + 1] = _scaled(other[X] - me[X], ROOM), _scaled(other[Y] - me[Y], ROOM)
    out[at + 7] = _scaled(distance_between(me, other), ROOM)


@inline_rule
def _write_player(out: Array, at: int, me: Array, other: Array) -> None:
    _write_place(out, at, me, other)
    _write_motion(out, at + 2, other, UP)  # like bot2's own opponent, ours aim by the click alone
    out[at + 5], out[at + 6] = _sign(other[s.DEAD] != ZERO), _sign(other[s.DRAWING] != ZERO)
    out[at + 8] = _direction(other[X] - me[X], other[Y] - me[Y])


@inline_rule
def _write_arrow(out: Array, at: int, me: Array, arrow: Array) -> None:
    grounded = arrow[s.KIND] == s.GROUNDED
    _write_place(out, at, me, arrow)
    out[at + 2], out[at + 3] = _scaled(arrow[VX], ARROW_SPEED), _scaled(arrow[VY], ARROW_SPEED)
    out[at + 4] = -ONE if grounded else _direction(arrow[VX], arrow[VY])
    out[at + 5], out[at + 6] = _sign(grounded), _sign(int(arrow[s.OWNER]) == LEARNER)


@inline_rule
def _write_arrows(m: int, world: World, out: Array, first: int, end: int) -> None:
    """Nearest first, and of two equally near, the older."""
    me, last_age, last_distance = world.players[m, LEARNER], -1, -ONE
    for at in range(first, end, ARROW_SIZE):
        best, least = -1, HUGE
        for age in range(world.counters[m, s.ARROW_COUNT] if last_distance < HUGE else 0):
            arrow = world.arrows[m, world.order[m, age]]
            distance = distance_between(me, arrow)
            unseen = distance > last_distance or (distance == last_distance and age > last_age)
            if unseen and distance < least and arrow[s.SPENT] == ZERO:
                best, least = age, distance
        last_age, last_distance = best, least
        if best >= 0:
            _write_arrow(out, at, me, world.arrows[m, world.order[m, best]])
        else:
            for column in range(at, at + ARROW_SIZE):
                out[column] = ZERO


@rule
def observe_learner(
    m: int, world: World, aims: Array, out: Array, arrows_at: int, map_at: int
) -> None:
    """Leaves the map, and the columns that are always zero, as they are."""
    me = world.players[m, LEARNER]
    _write_own(out[m], me, aims[m])
    if world.players.shape[1] > OPPONENT and arrows_at > OWN_SIZE:
        _write_player(out[m], OWN_SIZE, me, world.players[m, OPPONENT])
    _write_arrows(m, world, out[m], arrows_at, map_at)


OBSERVE_LEARNER = Kernel(observe_learner)


def occupancy(layout: Map, grid: MapEncoding) -> NDArray[np.float32]:
    """Row by row: 1 for a square of the grid that any solid cell overlaps, or else -1."""
    solid = layout.solid()
    rows = _overlaps(len(solid), grid.grid_height, grid.room_height_px)
    columns = _overlaps(solid.shape[1], grid.grid_width, grid.room_width_px)
    return np.where(rows @ solid @ columns.T, 1, -1).astype(np.float32).ravel()


def _overlaps(cells: int, squares: int, pixels: float) -> NDArray[np.bool_]:
    """On one axis, by square and cell."""
    edges = np.arange(cells + 1) * float(s.CELL) / (pixels / squares)
    square = np.arange(squares)[:, None]
    return (edges[:-1] < square + 1) & (square < edges[1:])
