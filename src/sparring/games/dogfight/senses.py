"""What a pilot works out from public state: where to aim, and which bullets will pass close."""

from typing import NamedTuple

from sparring.games.dogfight import state as s
from sparring.games.dogfight.rules import Torus, towards
from sparring.games.dogfight.state import VX, VY
from sparring.kernels.rule import Array, f32, inline_rule
from sparring.kernels.scalar import HALF, ONE, ZERO, clamp, flag, length

# Lift over the sine of the offset that gives it, between the two turns' values.
LIFT_PER_SLIP = f32(0.12)
# A target does not hold its turn for long, so its curve is followed for this many seconds.
TURN_HELD = f32(0.3)
# How far a shot is in doubt after a second, in pixels: the spread, and the target's own choices.
DOUBT_LINEAR, DOUBT_SQUARE = s.SPREAD, f32(50)


class Approach(NamedTuple):
    """When two things are closest, within a second, and the offset between them then."""

    seconds: float
    dx: float
    dy: float


class Lead(NamedTuple):
    """The way that the gun must point, from a ship's course, scaled to the bullet's own path."""

    ahead: float
    right: float
    seconds: float  # of flight


@inline_rule
def in_frame(x: float, y: float, ux: float, uy: float) -> tuple[float, float]:
    """A vector's parts along the unit direction u, and to the right of it."""
    return x * ux + y * uy, y * ux - x * uy


@inline_rule
def approach(torus: Torus, here: Array, there: Array) -> Approach:
    dx, dy = towards(torus, here, there)
    vx, vy = there[VX] - here[VX], there[VY] - here[VY]
    seconds = clamp(-(dx * vx + dy * vy) / max(vx * vx + vy * vy, ONE), ZERO, ONE)
    return Approach(seconds, dx + vx * seconds, dy + vy * seconds)


@inline_rule
def hit_chance(miss: float, seconds: float) -> float:
    """A rough one, from 0 to 1, for a bullet that is due to pass `miss` pixels off."""
    blur = s.HIT_RADIUS + seconds * (DOUBT_LINEAR + seconds * DOUBT_SQUARE)
    cube, square = blur * blur * blur, miss * miss
    return s.HIT_RADIUS * cube / (cube * blur + square * square)


@inline_rule
def threat(torus: Torus, ship: Array, bullet: Array) -> float:
    """The chance that this bullet hits this ship."""
    closest = approach(torus, ship, bullet)
    due = (closest.seconds > ZERO) & (closest.seconds < bullet[s.TICKS_LEFT] * s.DT)
    return hit_chance(length(closest.dx, closest.dy), closest.seconds) * flag(due)


@inline_rule
def lead(torus: Torus, ship: Array, ux: float, uy: float, target: Array) -> Lead:
    """Allows for both ships' velocities, and for the turn that the target is in."""
    dx, dy = towards(torus, ship, target)
    vx, vy = target[VX] - ship[VX], target[VY] - ship[VY]
    turn = LIFT_PER_SLIP * target[s.TURN_RATE] * s.DT * length(target[VX], target[VY])
    qx, qy = dx, dy
    for _ in range(3):
        seconds = length(qx, qy) * (ONE / s.BULLET_SPEED)
        held = min(seconds, TURN_HELD)
        bend = turn * held * (seconds - HALF * held)
        qx, qy = dx + vx * seconds - target[VY] * bend, dy + vy * seconds + target[VX] * bend
    ahead, right = in_frame(qx, qy, ux, uy)
    return Lead(ahead, right, seconds)


@inline_rule
def shot_chance(aim: Lead, cosine: float, sine: float) -> float:
    """Of a hit, with the gun at this angle from the course."""
    ahead, right = in_frame(aim.ahead, aim.right, cosine, sine)
    in_reach = (ahead > ZERO) & (aim.seconds <= s.BULLET_TICKS * s.DT)
    return hit_chance(right, aim.seconds) * flag(in_reach)
