"""What a player can work out from the public state: enemies, routes, arrows and shots.

Observations and scripted players share these rules, so neither knows more than the other.
"""

import math
from typing import NamedTuple

from sparring.games.towerfall import geometry
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.geometry import PAD, Terrain, advance, cell_of, solid_at
from sparring.games.towerfall.marks import mark, marked_from
from sparring.games.towerfall.rules import launch_speed
from sparring.games.towerfall.state import VX, VY, X, Y
from sparring.games.towerfall.survey import NO_ROUTE
from sparring.kernels.instructions import prefetch
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import HALF, HUGE, ONE, TWO, ZERO, atan2, clamp, length
from sparring.kernels.simd import where

NOBODY = -1
LATENCY = f32(0.04)  # the mean time from a decision to its effect, which no player can see
FORECAST_STEP = f32(0.04)
SHOT_STEPS = 25  # no shot is planned over more than a second
DIRECT_REACH = f32(90)  # closer than this, and about as close by route, a goal is in plain sight


class Shot(NamedTuple):
    possible: bool
    clear: bool  # of walls
    angle: float  # if not possible, the lob that would come closest
    seconds: float


class Route(NamedTuple):
    dx: float  # to the next waypoint
    dy: float
    distance: float  # to the goal; HUGE if there is no way


@inline_rule
def distance_between(one: Array, other: Array) -> float:
    return length(other[X] - one[X], other[Y] - one[Y])


@rule
def enemy_by_rank(players: Array, seat: int, rank: int) -> int:
    """The living enemy that is nearest (rank 0), next nearest and so on, or else the farthest."""
    if players.shape[0] == 2:
        return 1 - seat if players[1 - seat, s.DEAD] == ZERO else NOBODY
    found, passed = NOBODY, -ONE
    for _ in range(rank + 1):
        best, least = NOBODY, HUGE
        for other in range(players.shape[0]):
            if other != seat and players[other, s.DEAD] == ZERO:
                distance = distance_between(players[seat], players[other])
                beyond = distance > passed or (distance == passed and other > found)
                if beyond and distance < least:
                    best, least = other, distance
        if best != NOBODY:
            found, passed = best, least
    return found


@inline_rule
def table_cell(tables: Tables, index: int, x: float, y: float) -> tuple[int, int]:
    row = min(max(cell_of(y) + PAD, 0), tables.periods[index, 1] - 1)
    return row, min(max(cell_of(x) + PAD, 0), tables.periods[index, 0] - 1)


@inline_rule
def standing(terrain: Terrain, player: Array) -> bool:
    feet = player[Y] + s.RADIUS + TWO
    left, right = player[X] - f32(8), player[X] + f32(8)
    supported = solid_at(terrain, left, feet) | solid_at(terrain, right, feet)
    return bool(supported & (abs(player[VY]) < f32(40)))


@inline_rule
def glide(
    terrain: Terrain, x: float, y: float, vx: float, vy: float
) -> tuple[float, float, float, float]:
    """Forecast a player for one FORECAST_STEP, as a box that stops at walls."""
    next_x, next_y, _, next_vy = advance(x, y, vx, vy, FORECAST_STEP)
    half = HALF * s.RADIUS
    if vx != ZERO:
        front = next_x + (s.RADIUS if vx > ZERO else -s.RADIUS)
        if solid_at(terrain, front, y - half) | solid_at(terrain, front, y + half):
            next_x, vx = x, ZERO
    front = next_y + (s.RADIUS if vy >= ZERO else -s.RADIUS)
    if solid_at(terrain, next_x - half, front) | solid_at(terrain, next_x + half, front):
        return next_x, y, vx, ZERO
    return next_x, next_y + (next_vy - vy) * s.TICK * HALF, vx, next_vy


@inline_rule
def _launch_to(dx: float, dy: float, seconds: float) -> tuple[float, float]:
    """The velocity that carries an arrow by (dx, dy) in this time, the speed clamp included."""
    vy = dy / seconds - HALF * s.GRAVITY * (seconds - s.TICK)
    if vy + s.GRAVITY * seconds > s.MAX_SPEED and dy < s.MAX_SPEED * seconds:
        vy = s.MAX_SPEED - math.sqrt(TWO * s.GRAVITY * (s.MAX_SPEED * seconds - dy))
    elif dy >= s.MAX_SPEED * seconds:
        vy = dy / seconds
    return dx / seconds, vy


@inline_rule
def _strain(vx: float, vy: float, speed: float) -> float:
    """At most 1 if a bow that launches at `speed` can give this velocity."""
    return max(length(vx, vy) / speed, max(abs(vx), abs(vy)) / s.MAX_SPEED)


@inline_rule
def _arc_is_clear(
    terrain: Terrain, x: float, y: float, vx: float, vy: float, seconds: float
) -> bool:
    # The arrow's tip meets the target's outline this much before its tail would meet the centre.
    early = (s.SHAFT + s.RADIUS) / max(length(vx, vy), ONE)
    for _ in range(int((seconds - early) / s.TICK) + 1):
        x, y, vx, vy = advance(x, y, vx, vy, s.TICK)
        dx, dy = geometry.shaft_of(vx, vy)
        if solid_at(terrain, x + dx, y + dy) or solid_at(terrain, x + HALF * dx, y + HALF * dy):
            return False
    return True


@rule
def solve_shot(terrain: Terrain, archer: Array, target: Array, steps: int) -> Shot:
    """The flattest shot, at the present charge, that meets a target which keeps its course.

    It looks this many steps ahead, so it finds any shot of up to one step less.
    """
    speed = launch_speed(archer[s.CHARGE] + LATENCY)
    from_x, from_y, _, _ = glide(terrain, archer[X], archer[Y], archer[VX], archer[VY])
    x, y, vx, vy = glide(terrain, target[X], target[Y], target[VX], target[VY])
    least, lob_x, lob_y = HUGE, ONE, ZERO
    for step in range(1, steps + 1):
        last_x, last_y = x, y
        x, y, vx, vy = glide(terrain, x, y, vx, vy)
        seconds = f32(step) * FORECAST_STEP
        launch_x, launch_y = _launch_to(x - from_x, y - from_y, seconds)
        strain = _strain(launch_x, launch_y, speed)
        if strain > ONE:
            if strain < least:
                least, lob_x, lob_y = strain, launch_x, launch_y
            continue
        back = ZERO if step == 1 else (ONE - strain) / (least - strain)
        seconds -= back * FORECAST_STEP
        x, y = x + back * (last_x - x), y + back * (last_y - y)
        launch_x, launch_y = _launch_to(x - from_x, y - from_y, seconds)
        clear = _arc_is_clear(terrain, from_x, from_y, launch_x, launch_y, seconds)
        if speed > s.MAX_SPEED and step > 1:
            # The clamp will trim the larger component, so only the smaller one sets the angle.
            if abs(launch_x) > abs(launch_y):
                rest = math.sqrt(max(speed * speed - launch_y * launch_y, ZERO))
                launch_x = rest if launch_x > ZERO else -rest
            elif abs(launch_y) > f32(0.97) * s.MAX_SPEED:
                rest = math.sqrt(max(speed * speed - launch_x * launch_x, ZERO))
                launch_y = rest if launch_y > ZERO else -rest
        return Shot(True, clear, atan2(launch_y, launch_x), seconds)
    return Shot(False, False, atan2(lob_y, lob_x), f32(steps) * FORECAST_STEP)


@inline_rule
def fetch_routes(tables: Tables, index: int, player: Array) -> None:
    """Routes are too many for any cache, so ask for a player's well before they are read."""
    row, column = table_cell(tables, index, player[X], player[Y])
    prefetch(tables.routes[index, row, column])


@inline_rule
def route_to(tables: Tables, index: int, terrain: Terrain, player: Array, goal: Array) -> Route:
    row, column = table_cell(tables, index, player[X], player[Y])
    goal_row, goal_column = table_cell(tables, index, goal[X], goal[Y])
    landmark = tables.regions[index, goal_row, goal_column]
    entry = tables.routes[index, row, column, landmark]
    dx, dy = geometry.across(terrain, goal[X] - player[X], goal[Y] - player[Y])
    direct, by_route = length(dx, dy), f32(entry[2]) * TWO * s.CELL
    lost = entry[2] == NO_ROUTE
    in_sight = (direct < DIRECT_REACH) & (by_route < TWO * DIRECT_REACH)
    in_sight |= tables.regions[index, row, column] == landmark
    dx, dy = where(lost | in_sight, (dx, dy), (f32(entry[0]) * s.CELL, f32(entry[1]) * s.CELL))
    return Route(dx, dy, where(lost, HUGE, where(in_sight, direct, max(by_route, direct))))


@inline_rule
def _is_pickup(arrow: Array) -> bool:
    return bool((arrow[s.KIND] == s.GROUNDED) & (arrow[s.SPENT] == ZERO))


@inline_rule
def pickups_among(arrows: Array) -> int:
    marks = 0
    for slot in range(arrows.shape[0]):
        marks |= mark(slot, _is_pickup(arrows[slot]))
    return marks


@rule
def nearest_pickup(
    tables: Tables, index: int, terrain: Terrain, player: Array, arrows: Array, pickups: int
) -> tuple[int, Route]:
    """The slot of the grounded arrow that is closest by route, and that route."""
    best, least, slot = NOBODY, HUGE, marked_from(pickups, 0)
    while slot < arrows.shape[0]:
        if _is_pickup(arrows[slot]):
            distance = route_to(tables, index, terrain, player, arrows[slot]).distance
            best, least = where(distance < least, slot, best), min(least, distance)
        slot = marked_from(pickups, slot + 1)
    if best == NOBODY:
        return best, Route(ZERO, ZERO, HUGE)
    return best, route_to(tables, index, terrain, player, arrows[best])


@inline_rule
def is_threat(arrow: Array, seat: int) -> bool:
    flying = (arrow[s.KIND] == s.FLYING) & (arrow[s.SPENT] == ZERO)
    return bool(flying & (arrow[s.OWNER] != f32(seat)))


@inline_rule
def threats_among(arrows: Array, seat: int) -> int:
    marks = 0
    for slot in range(arrows.shape[0]):
        marks |= mark(slot, is_threat(arrows[slot], seat))
    return marks


@inline_rule
def closest_approach(dx: float, dy: float, vx: float, vy: float) -> float:
    """Seconds, from 0 to 1, until a thing with this offset and relative velocity is closest."""
    return clamp(-(dx * vx + dy * vy) / max(vx * vx + vy * vy, ONE), ZERO, ONE)
