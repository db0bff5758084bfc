"""One tick of one match, a function to each step. The rules themselves draw no random numbers.

`seats` is a group of seats (kernels/simd.py), and a `ship` taken from it holds vectors of theirs.
"""

from typing import NamedTuple

from sparring.games.dogfight import state as s
from sparring.games.dogfight.state import VX, VY, Airspace, X, Y
from sparring.games.interface import Outcome
from sparring.kernels.rule import Array, inline_rule
from sparring.kernels.scalar import HALF, ONE, ZERO, clamp, length, wrap
from sparring.kernels.simd import (
    among,
    anywhere,
    group_size,
    groups,
    put_row,
    take,
    take_row,
    where,
)


class Torus(NamedTuple):
    width: float
    height: float


@inline_rule
def near(offset: float, side: float) -> float:
    """The shortest way round, for an offset of less than one and a half sides."""
    return offset - where(offset >= HALF * side, side, where(offset < -HALF * side, -side, ZERO))


@inline_rule
def distance_squared(torus: Torus, here: Array, there: Array) -> float:
    dx, dy = abs(there[X] - here[X]), abs(there[Y] - here[Y])
    dx, dy = min(dx, torus.width - dx), min(dy, torus.height - dy)
    squared: float = dx * dx + dy * dy
    return squared


@inline_rule
def towards(torus: Torus, here: Array, there: Array) -> tuple[float, float]:
    return near(there[X] - here[X], torus.width), near(there[Y] - here[Y], torus.height)


@inline_rule
def course(ship: Array) -> tuple[float, float, float]:
    """The speed, and the direction from which steering offsets the heading."""
    speed = length(ship[VX], ship[VY])
    ux, uy = where(
        speed < s.AT_REST, (ship[s.HX], ship[s.HY]), (ship[VX] / speed, ship[VY] / speed)
    )
    return speed, ux, uy


@inline_rule
def _spend_power(ship: Array, throttle: int) -> tuple[float, float]:
    """The power that is left, and the thrust."""
    power = clamp(ship[s.POWER] + s.POWER_GAIN[throttle], ZERO, s.FULL)
    return power, where(power > ZERO, s.THRUST[throttle], ZERO)


@inline_rule
def _fly(ship: Array, torus: Torus, thrust: float, steer: int) -> tuple[float, ...]:
    """The ship's new fields, up to its turn rate."""
    speed, ux, uy = course(ship)
    cosine, sine = s.OFFSET_COS[steer], s.OFFSET_SIN[steer]
    hx, hy = ux * cosine - uy * sine, ux * sine + uy * cosine
    drag, lift = s.DRAG[steer] * speed, s.LIFT[steer] * speed
    vx = ship[VX] + (thrust * hx - drag * ship[VX] - lift * ship[VY]) * s.DT
    vy = ship[VY] + (thrust * hy - drag * ship[VY] + lift * ship[VX]) * s.DT
    x, y = wrap(ship[X] + vx * s.DT, torus.width), wrap(ship[Y] + vy * s.DT, torus.height)
    stopped = vx * vx + vy * vy < s.AT_REST * s.AT_REST
    vx, vy = where(stopped, (s.AT_REST * hx, s.AT_REST * hy), (vx, vy))
    return x, y, vx, vy, hx, hy, s.OFFSET_RATE[steer]


@inline_rule
def _work_gun(ship: Array, power: float, fire: int) -> tuple[float, float, float]:
    """The ship's new power, whether it fired, and its reload."""
    ready = (ship[s.RELOAD] == ZERO) & (power >= s.SHOT_COST) & (ship[s.HEALTH] > ZERO)
    waiting = power, ZERO, max(ship[s.RELOAD] - ONE, ZERO)
    return where(ready & (fire == 1), (power - s.SHOT_COST, ONE, s.RELOAD_TICKS), waiting)


@inline_rule
def _launch_bullet(m: int, world: Airspace, seat: int, outcome: Outcome) -> None:
    ship, bullets = world.ships[m, seat], world.bullets[m]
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
def _hit(m: int, world: Airspace, owner: int, victim: int, outcome: Outcome) -> None:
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
def _touches(torus: Torus, bullet: Array, ship: Array) -> bool:
    close = distance_squared(torus, bullet, ship) < s.HIT_RADIUS * s.HIT_RADIUS
    alive: bool = ship[s.HEALTH] > ZERO
    return close & alive


@inline_rule
def _strike(
    m: int, world: Airspace, bullet: Array, owner: int, torus: Torus, outcome: Outcome
) -> bool:
    """Returns whether the bullet hit anything."""
    ships, struck = world.ships[m], False
    for seats in groups(ships):
        ship = take_row(ships, (seats,), s.SHIP_FIELDS)
        for seat in among(seats, _touches(torus, bullet, ship) & (seats != owner)):
            _hit(m, world, owner, seat, outcome)
            struck = True
    return struck


@inline_rule
def _move_bullets(m: int, world: Airspace, seats: int, torus: Torus, outcome: Outcome) -> None:
    """Those that these seats have fired."""
    ship = take_row(world.ships[m], (seats,), s.SHIP_FIELDS)
    # If the group holds every ship, one comparison shows that most bullets touch none.
    more_ships = world.ships.shape[1] > group_size(seats)
    for owner in among(seats, take(world.loaded, (m, seats)) > 0):
        loaded = 0
        for place in range(world.loaded[m, owner]):
            bullet = world.bullets[m, owner * s.BULLETS_PER_SHIP + place]
            x = wrap(bullet[X] + bullet[VX] * s.DT, torus.width)
            y = wrap(bullet[Y] + bullet[VY] * s.DT, torus.height)
            bullet[X], bullet[Y], bullet[s.TICKS_LEFT] = x, y, bullet[s.TICKS_LEFT] - ONE
            close = more_ships | anywhere(_touches(torus, (x, y), ship) & (seats != owner))
            gone = bullet[s.TICKS_LEFT] <= ZERO
            if gone or (close and _strike(m, world, bullet, owner, torus, outcome)):
                for column in range(len(s.BULLET_FIELDS)):
                    bullet[column] = ZERO
            else:
                loaded = place + 1
        world.loaded[m, owner] = loaded


@inline_rule
def _judge(m: int, world: Airspace, outcome: Outcome) -> bool:
    """Take the damage. Returns whether the match is done."""
    ships, first, second = world.ships[m], False, False
    for seats in groups(ships):
        for seat in among(seats, take(world.damage, (m, seats)) > ZERO):
            ships[seat, s.HEALTH] = max(ships[seat, s.HEALTH] - world.damage[m, seat], ZERO)
            world.damage[m, seat] = ZERO
            if ships[seat, s.HEALTH] == ZERO:
                outcome.terms[m, seat, s.DEATH] += ONE
        alive, teams = take(ships, (seats, s.HEALTH)) > ZERO, take(ships, (seats, s.TEAM))
        first |= anywhere(alive & (teams == ZERO))
        second |= anywhere(alive & (teams != ZERO))
    if first != second:
        for seat in range(ships.shape[0]):
            won = (ships[seat, s.TEAM] == ZERO) == first
            outcome.results[m, seat] = 1 if won else -1
            outcome.rewards[m, seat] += ONE if won else -ONE
    return not (first and second)


@inline_rule
def clear_score(m: int, outcome: Outcome) -> None:
    """Kills run on, until the match starts again."""
    for seat in range(outcome.terms.shape[1]):
        outcome.rewards[m, seat], outcome.results[m, seat] = ZERO, 0
        for term in range(len(s.REWARD_TERMS)):
            outcome.terms[m, seat, term] = ZERO


@inline_rule
def tick(m: int, world: Airspace, torus: Torus, outcome: Outcome) -> bool:
    """Adds to the rewards, terms and kills of `outcome`. Returns whether the match is done."""
    ships = world.ships[m]
    for seats in groups(ships):
        ship = take_row(ships, (seats,), s.SHIP_FIELDS)
        throttle, steer, fire = take_row(world.inputs[m], (seats,), s.HEAD_SIZES)
        power, thrust = _spend_power(ship, throttle)
        flown = _fly(ship, torus, thrust, steer)
        power, fired, reload = _work_gun(ship, power, fire)
        put_row(ships, (seats,), (*flown, ship[s.HEALTH], power, fired, reload, ship[s.TEAM]))
        for seat in among(seats, fired != ZERO):
            _launch_bullet(m, world, seat, outcome)
    for seats in groups(ships):
        _move_bullets(m, world, seats, torus, outcome)
    return _judge(m, world, outcome)
