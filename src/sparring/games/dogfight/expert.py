"""The scripted expert, and the action noise by which a pilot of less skill departs from it."""

import math

from sparring.games.action_noise import FOLLOW, HOLD_LEFT, HOLD_VALUE
from sparring.games.dogfight import state as s
from sparring.games.dogfight.rules import Torus, distance_squared, near
from sparring.games.dogfight.state import VX, VY, X, Y
from sparring.kernels.rng import Key, below, fork, uniform
from sparring.kernels.rule import Array, f32, inline_rule
from sparring.kernels.scalar import HUGE, ONE, ZERO, floor, wrap
from sparring.kernels.simd import take_row, where

SKILLS = {
    "random": 0.0,
    "chaser": 0.2,
    "beginner": 0.4,
    "intermediate": 0.6,
    "advanced": 0.8,
    "expert": 1.0,
}

RANGE, TOO_CLOSE, TARGET_RADIUS, TOO_SLOW = f32(600), f32(40), f32(20), f32(30)
# Angles are compared by their tangents, which takes no trigonometry.
STRAIGHT_WITHIN, GENTLE_WITHIN = (f32(math.tan(math.radians(angle))) for angle in (10, 15))

LONGEST_HOLD = f32(64)  # ticks


@inline_rule
def nearest_enemy(ships: Array, torus: Torus, ship: Array) -> tuple[bool, Array, float]:
    """Whether one lives, its fields, and how far it is."""
    found, least = 0, HUGE
    for other in range(ships.shape[0]):
        gap = distance_squared(torus, ship, ships[other])
        enemy = (ships[other, s.TEAM] != ship[s.TEAM]) & (ships[other, s.HEALTH] > ZERO)
        gap = where(enemy, gap, HUGE)
        found, least = where(gap < least, other, found), min(gap, least)
    return least < HUGE, take_row(ships, (found,), s.SHIP_FIELDS), math.sqrt(least)


@inline_rule
def expert_aim(ship: Array, target: Array, torus: Torus, distance: float) -> tuple[float, float]:
    """Where the expert expects its target, ahead of the heading and to the right of it."""
    seconds = distance / s.BULLET_SPEED
    qx = near(wrap(target[X] + target[VX] * seconds, torus.width) - ship[X], torus.width)
    qy = near(wrap(target[Y] + target[VY] * seconds, torus.height) - ship[Y], torus.height)
    return ship[s.HX] * qx + ship[s.HY] * qy, ship[s.HX] * qy - ship[s.HY] * qx


@inline_rule
def expert_choice(ships: Array, torus: Torus, seats: int) -> tuple[int, int, int]:
    """The throttle, steer and fire of a group of seats."""
    ship = take_row(ships, (seats,), s.SHIP_FIELDS)
    found, target, distance = nearest_enemy(ships, torus, ship)
    ahead, right = expert_aim(ship, target, torus, distance)
    aside, charge = abs(right), ship[s.POWER] / s.FULL
    turn = where(aside <= GENTLE_WITHIN * ahead, s.LEFT, s.SHARP_LEFT) + where(right >= ZERO, 1, 0)
    steer = where(aside > STRAIGHT_WITHIN * ahead, turn, s.STRAIGHT)
    slow = ship[VX] * ship[VX] + ship[VY] * ship[VY] < TOO_SLOW * TOO_SLOW
    boost = slow | (charge > f32(0.9) * (ONE - distance / RANGE))
    throttle = where(distance < TOO_CLOSE, s.REVERSE, where(boost, s.BOOST, s.COAST))
    # The cone is twice the target's angle, and 45 degrees at most. In range it is over 1 degree.
    rise, run = (TARGET_RADIUS + TARGET_RADIUS) * distance, distance * distance
    in_cone = (aside < ahead) & (aside * (run - TARGET_RADIUS * TARGET_RADIUS) < ahead * rise)
    fire = where(in_cone & (run < RANGE * RANGE * charge), 1, 0)
    return where(found & (ship[s.HEALTH] > ZERO), (throttle, steer, fire), 0)


@inline_rule
def _hold_ticks(key: Key) -> int:
    """The second least of seven uniform draws is distributed as Beta(2, 6)."""
    least = second = ONE
    for counter in range(7):
        draw = uniform(key, counter)
        least, second = min(least, draw), min(second, max(least, draw))
    return max(1, floor(LONGEST_HOLD * second))


@inline_rule
def add_action_noise(noise: Array, skill: float, key: Key, ticks: int, choice: Array) -> None:
    """Turn the expert's `choice` into that of a pilot of this skill, for the next `ticks`."""
    for head in range(len(s.HEAD_SIZES)):
        held = noise[head]
        if held[HOLD_LEFT] <= 0:
            head_key = fork(key, head)
            held[HOLD_LEFT] += _hold_ticks(head_key)
            held[HOLD_VALUE] = FOLLOW
            if uniform(head_key, 7) >= skill:
                held[HOLD_VALUE] = below(head_key, 8, s.HEAD_SIZES[head])
        held[HOLD_LEFT] -= ticks
        if held[HOLD_VALUE] != FOLLOW:
            choice[head] = held[HOLD_VALUE]
