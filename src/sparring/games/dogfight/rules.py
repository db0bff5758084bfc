"""One tick of one match, a function to each step. The rules themselves draw no chance."""

from typing import Any, NamedTuple

import numpy as np

from sparring.games.dogfight import state as s
from sparring.games.dogfight.state import VX, VY, World, X, Y
from sparring.games.interface import Outcome
from sparring.kernels.rule import Array, f32, inline_rule
from sparring.kernels.scalar import HALF, ONE, ZERO, clamp, flag, length, wrap

# Each axis is cut into 64 strips, a bit to each. Few bullets share both strips with a ship.
STRIPS, _BIT, _TOP = f32(64), np.uint64(1), np.uint64(63)


class Torus(NamedTuple):
    width: float
    height: float


@inline_rule
def near(offset: float, side: float) -> float:
    """The shortest way round, for an offset of less than one and a half sides."""
    return offset - side * (flag(offset >= HALF * side) - flag(offset < -HALF * side))


@inline_rule
def distance_squared(torus: Torus, here: Array, there: Array) -> float:
    dx, dy = abs(there[X] - here[X]), abs(there[Y] - here[Y])
    dx, dy = min(dx, torus.width - dx), min(dy, torus.height - dy)
    return f32(dx * dx + dy * dy)


@inline_rule
def towards(torus: Torus, here: Array, there: Array) -> tuple[float, float]:
    return near(there[X] - here[X], torus.width), near(there[Y] - here[Y], torus.height)


@inline_rule
def course(ship: Array) -> tuple[float, float, float]:
    """The speed, and the direction from which steering offsets the heading."""
    speed = length(ship[VX], ship[VY])
    if speed < s.AT_REST:
        return speed, ship[s.HX], ship[s.HY]
    return speed, ship[VX] / speed, ship[VY] / speed


@inline_rule
def _spend_power(ship: Array, throttle: int) -> float:
    """Returns the thrust."""
    ship[s.POWER] = clamp(ship[s.POWER] + s.POWER_GAIN[throttle], ZERO, s.FULL)
    return s.THRUST[throttle] if ship[s.POWER] > ZERO else ZERO


@inline_rule
def _fly(ship: Array, torus: Torus, thrust: float, steer: int) -> None:
    speed, ux, uy = course(ship)
    hx = ux * s.OFFSET_COS[steer] - uy * s.OFFSET_SIN[steer]
    hy = ux * s.OFFSET_SIN[steer] + uy * s.OFFSET_COS[steer]
    drag, lift = s.DRAG[steer] * speed, s.LIFT[steer] * speed
    vx = ship[VX] + (thrust * hx - drag * ship[VX] - lift * ship[VY]) * s.DT
    vy = ship[VY] + (thrust * hy - drag * ship[VY] + lift * ship[VX]) * s.DT
    ship[X] = wrap(ship[X] + vx * s.DT, torus.width)
    ship[Y] = wrap(ship[Y] + vy * s.DT, torus.height)
    if vx * vx + vy * vy < s.AT_REST * s.AT_REST:
        vx, vy = s.AT_REST * hx, s.AT_REST * hy
    ship[VX], ship[VY], ship[s.HX], ship[s.HY] = vx, vy, hx, hy
    ship[s.TURN_RATE] = s.OFFSET_RATE[steer]


@inline_rule
def _work_gun(m: int, world: World, seat: int, outcome: Outcome) -> None:
    ship, bullets = world.ships[m, seat], world.bullets[m]
    ready = (ship[s.RELOAD] == ZERO) & (ship[s.POWER] >= s.SHOT_COST) & (ship[s.HEALTH] > ZERO)
    if not ready & (world.inputs[m, seat, s.FIRE] == 1):
        ship[s.FIRED], ship[s.RELOAD] = ZERO, max(ship[s.RELOAD] - ONE, ZERO)
        return
    ship[s.FIRED], ship[s.RELOAD] = ONE, s.RELOAD_TICKS
    ship[s.POWER] -= s.SHOT_COST
    outcome.terms[m, seat, s.SHOT] += ONE
    first, free = seat * s.BULLETS_PER_SHIP, 0
    while free < s.BULLETS_PER_SHIP - 1 and bullets[first + free, s.TICKS_LEFT] != ZERO:
        free += 1
    world.loaded[m, seat] = max(world.loaded[m, seat], free + 1)
    bullet = bullets[first + free]
    bullet[X], bullet[Y], bullet[s.TICKS_LEFT] = ship[X], ship[Y], s.BULLET_TICKS + ONE
    bullet[VX] = ship[VX] + s.BULLET_SPEED * ship[s.HX] + world.noise[m, seat, 0]
    bullet[VY] = ship[VY] + s.BULLET_SPEED * ship[s.HY] + world.noise[m, seat, 1]


@inline_rule
def _hit(m: int, world: World, owner: int, victim: int, outcome: Outcome) -> None:
    """Health falls only once every bullet has moved, since all hits are simultaneous."""
    ships, damage = world.ships[m], world.damage[m]
    lethal = damage[victim] < ships[victim, s.HEALTH] <= damage[victim] + s.DAMAGE
    damage[victim] += s.DAMAGE
    outcome.terms[m, victim, s.HURT] += ONE
    if ships[owner, s.TEAM] == ships[victim, s.TEAM]:
        outcome.rewards[m, owner] -= s.HIT_REWARD
        outcome.terms[m, owner, s.FRIENDLY_HIT] += ONE
    else:
        outcome.rewards[m, owner] += s.HIT_REWARD
        outcome.terms[m, owner, s.HIT] += ONE
        if lethal:
            outcome.kills[m, owner] += 1
            outcome.terms[m, owner, s.KILL] += ONE


@inline_rule
def _strip(place: float, scale: float) -> Any:
    return _BIT << (np.uint64(int(place * scale)) & _TOP)


@inline_rule
def _strips_in_reach(ships: Array, axis: int, scale: float) -> Any:
    strips = np.uint64(0)
    for seat in range(ships.shape[0]):
        strips |= _strip(ships[seat, axis], scale) * np.uint64(ships[seat, s.HEALTH] > ZERO)
    for _ in range(int((s.HIT_RADIUS + ONE) * scale) + 1):
        strips |= strips << _BIT | strips >> _TOP | strips >> _BIT | strips << _TOP
    return strips


@inline_rule
def _strike(
    m: int, world: World, bullet: Array, owner: int, torus: Torus, outcome: Outcome
) -> bool:
    """Returns whether the bullet hit anything."""
    ships, struck = world.ships[m], False
    for seat in range(ships.shape[0]):
        gap = distance_squared(torus, bullet, ships[seat])
        if gap < s.HIT_RADIUS * s.HIT_RADIUS and seat != owner and ships[seat, s.HEALTH] > ZERO:
            _hit(m, world, owner, seat, outcome)
            struck = True
    return struck


@inline_rule
def _move_bullets(m: int, world: World, torus: Torus, outcome: Outcome) -> None:
    across, down = STRIPS / torus.width, STRIPS / torus.height
    columns = _strips_in_reach(world.ships[m], X, across)
    rows = _strips_in_reach(world.ships[m], Y, down)
    for owner in range(world.ships.shape[1]):
        slots, world.loaded[m, owner] = world.loaded[m, owner], 0
        for place in range(slots):
            bullet = world.bullets[m, owner * s.BULLETS_PER_SHIP + place]
            x = wrap(bullet[X] + bullet[VX] * s.DT, torus.width)
            y = wrap(bullet[Y] + bullet[VY] * s.DT, torus.height)
            bullet[X], bullet[Y], bullet[s.TICKS_LEFT] = x, y, bullet[s.TICKS_LEFT] - ONE
            close = min(columns & _strip(x, across), rows & _strip(y, down))
            gone = bullet[s.TICKS_LEFT] <= ZERO
            if gone or (close and _strike(m, world, bullet, owner, torus, outcome)):
                for column in range(len(s.BULLET_FIELDS)):
                    bullet[column] = ZERO
            else:
                world.loaded[m, owner] = place + 1


@inline_rule
def _judge(m: int, world: World, outcome: Outcome) -> bool:
    """Take the damage. Returns whether the match is done."""
    ships, first, second = world.ships[m], 0, 0
    for seat in range(ships.shape[0]):
        ship = ships[seat]
        if world.damage[m, seat] > ZERO:
            ship[s.HEALTH] = max(ship[s.HEALTH] - world.damage[m, seat], ZERO)
            world.damage[m, seat] = ZERO
            if ship[s.HEALTH] == ZERO:
                outcome.terms[m, seat, s.DEATH] += ONE
        first |= (ship[s.HEALTH] > ZERO) & (ship[s.TEAM] == ZERO)
        second |= (ship[s.HEALTH] > ZERO) & (ship[s.TEAM] != ZERO)
    if first != second:
        for seat in range(ships.shape[0]):
            won = (ships[seat, s.TEAM] == ZERO) == (first == 1)
            outcome.results[m, seat] = 1 if won else -1
            outcome.rewards[m, seat] += ONE if won else -ONE
    return first + second < 2


@inline_rule
def clear_score(m: int, outcome: Outcome) -> None:
    """Kills run on, until the match starts again."""
    for seat in range(outcome.terms.shape[1]):
        outcome.rewards[m, seat], outcome.results[m, seat] = ZERO, 0
        for term in range(len(s.REWARD_TERMS)):
            outcome.terms[m, seat, term] = ZERO


@inline_rule
def tick(m: int, world: World, torus: Torus, outcome: Outcome) -> bool:
    """Adds to the rewards, terms and kills of `outcome`. Returns whether the match is done."""
    for seat in range(world.ships.shape[1]):
        ship, inputs = world.ships[m, seat], world.inputs[m, seat]
        _fly(ship, torus, _spend_power(ship, inputs[s.THROTTLE]), inputs[s.STEER])
        _work_gun(m, world, seat, outcome)
    _move_bullets(m, world, torus, outcome)
    return _judge(m, world, outcome)
