"""The one encoder: a bot's features, from its memory alone. Ahead and left are its body's."""

import math

from sparring.games.tankroyale.bot import layout as m
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.bot.aiming import land_waves, launch_wave, learnt_factor
from sparring.games.tankroyale.bot.angles import DEGREES, length, unit
from sparring.games.tankroyale.bot.controls import DECISION_TURNS, can_load
from sparring.games.tankroyale.bot.dodging import (
    danger,
    factor_at,
    gap_to,
    next_waves,
    travel,
    visits,
)
from sparring.kernels.rule import Array, inline_rule, rule

OWN = (
    *("can_load", "energy", "low_energy", "speed", "turn_rate", "gun_rate", "radar_rate", "heat"),
    *("melee", "enemies", "quiet", "steady", "bumped", "damage_lead", "hit_rate", "struck_rate"),
    *("gun_cos", "gun_sin", "askew", "wall_ahead", "wall_behind", "wall_left", "wall_right"),
)
TARGET = (
    *("target", "target_age", "distance", "nearness", "bearing_cos", "bearing_sin", "gun_error"),
    *("target_energy", "target_low_energy", "target_across", "target_closing", "target_rate"),
    *("target_speeding", "target_steady", "target_reloaded", "target_power", "target_wall"),
    *("linear_factor", "circular_factor", "learnt_factor"),
    *("head_on_score", "linear_score", "circular_score", "learnt_score"),
    *("orbit_ahead", "orbit_back"),
)
CROWD = ("push_ahead", "push_left", "other_nearness", "other_cos", "other_sin", "ally_in_line")
WAVE = (
    *("wave", "turns", "power", "across", "factor", "reach_ahead", "reach_back"),
    *("danger_ahead", "danger_here", "danger_back", "visits_ahead", "visits_here", "visits_back"),
)
FEATURES = (*OWN, *TARGET, *CROWD, *(f"{which}_{n}" for which in ("first", "second") for n in WAVE))
TARGET_AT, CROWD_AT = len(OWN), len(OWN) + len(TARGET)
WAVES_AT = CROWD_AT + len(CROWD)

FAR, NEAR = 400.0, 100.0  # pixels
ORBIT, FEELER, MARGIN = 450.0, 130.0, 24.0  # an orbit's radius, its look ahead, its gap to walls
WAVE_TURNS = 2 * DECISION_TURNS  # between the bot's own waves


@inline_rule
def squash(value: float, scale: float) -> float:
    return value / (abs(value) + scale)


@inline_rule
def _flag(condition: bool) -> float:
    return 1.0 if condition else 0.0


@inline_rule
def _put(out: Array, at: int, values: tuple[float, ...]) -> None:
    for index in range(len(values)):
        out[at + index] = values[index]


@inline_rule
def _room(memory: Array, x: float, y: float, ux: float, uy: float) -> float:
    """How far a bot can go from there in this direction."""
    to_x: float = memory[m.WIDTH] - x if ux > 0.0 else x
    to_y: float = memory[m.HEIGHT] - y if uy > 0.0 else y
    return max(min((to_x - t.RADIUS) / (abs(ux) + 1e-4), (to_y - t.RADIUS) / (abs(uy) + 1e-4)), 0.0)


@inline_rule
def _wall(memory: Array, ux: float, uy: float) -> float:
    return 2.0 * NEAR / (NEAR + _room(memory, memory[t.X], memory[t.Y], ux, uy))


@inline_rule
def _own(memory: Array, ux: float, uy: float, gx: float, gy: float) -> tuple[float, ...]:
    now = memory[m.TURN]
    return (
        _flag(can_load(memory)),
        memory[t.ENERGY] * 0.02 - 1.0,
        2.0 - 2.0 * squash(memory[t.ENERGY], 5.0),
        memory[t.SPEED] * 0.125,
        memory[t.TURN_RATE] * 0.15,
        squash(memory[t.GUN_RATE], 6.0),
        squash(memory[t.RADAR_RATE], 15.0),
        memory[t.HEAT],
        _flag(memory[t.ENEMIES] > 1.0),
        min(memory[t.ENEMIES], 10.0) * 0.2,
        squash(now - memory[m.HIT_AT], 200.0),
        2.0 * squash(now - memory[m.CHANGED_AT], 25.0) - 1.0,
        _flag(now - memory[m.BUMPED_AT] < DECISION_TURNS),
        2.0 * squash(memory[m.DEALT] - memory[m.TAKEN], 50.0),
        3.0 * memory[m.HITS] / (memory[m.SHOTS] + 4.0),
        3.0 * squash(memory[m.STRUCK], memory[m.THREATS] + 4.0),
        gx * ux + gy * uy,
        gy * ux - gx * uy,
        4.0 * ux * uy * (ux * ux - uy * uy),
        _wall(memory, ux, uy),
        _wall(memory, -ux, -uy),
        _wall(memory, -uy, ux),
        _wall(memory, uy, -ux),
    )


@inline_rule
def _choose_target(memory: Array) -> int:
    """The nearest enemy, with a liking for the one that it has, and for fresh news."""
    found, least = 0, 1e9
    for it in range(m.CONTACTS, len(memory), m.CONTACT_SIZE):
        if m.is_fresh(memory, it) and memory[it + m.C_ALLY] == 0.0:
            cost = length(memory[it + m.C_X] - memory[t.X], memory[it + m.C_Y] - memory[t.Y])
            cost *= 0.8 if it == memory[m.TARGET] else 1.0
            cost += 100.0 * max(memory[m.TURN] - memory[it + m.C_SEEN_AT] - 8.0, 0.0)
            if cost < least:
                found, least = it, cost
    memory[m.TARGET] = float(found)
    return found


@inline_rule
def _along_walls(memory: Array, dx: float, dy: float, spin: float) -> tuple[float, float]:
    """A direction, turned to clear the walls. `spin` is 1 for a path that goes anticlockwise."""
    right, left = (memory[m.WIDTH] - MARGIN - memory[t.X]) / FEELER, (MARGIN - memory[t.X]) / FEELER
    top, bottom = (
        (memory[m.HEIGHT] - MARGIN - memory[t.Y]) / FEELER,
        (MARGIN - memory[t.Y]) / FEELER,
    )
    for _ in range(2):
        if dx > right or dx < left:
            side, dx = (spin, right) if dx > right else (-spin, left)
            dy = side * math.sqrt(max(1.0 - dx * dx, 0.0))
        if dy > top or dy < bottom:
            side, dy = (-spin, top) if dy > top else (spin, bottom)
            dx = side * math.sqrt(max(1.0 - dy * dy, 0.0))
    return dx, dy


@inline_rule
def _orbit(memory: Array, ux: float, uy: float, sx: float, sy: float, distance: float) -> float:
    """The left turn that takes a bot, going along u, round a target that lies along s."""
    spin = 1.0 if ux * sy - uy * sx >= 0.0 else -1.0
    away = min(max(1.2 * (ORBIT - distance) / ORBIT, -0.2), 0.7)
    around = spin * math.sqrt(1.0 - away * away)
    dx, dy = _along_walls(memory, around * sy - away * sx, -around * sx - away * sy, spin)
    left = ux * dy - uy * dx
    return 2.0 * squash(left if ux * dx + uy * dy > 0.0 else math.copysign(1.0, left), 0.25)


@inline_rule
def _target(
    memory: Array, it: int, ux: float, uy: float, gx: float, gy: float
) -> tuple[float, ...]:
    now, x, y = memory[m.TURN], memory[it + m.C_X], memory[it + m.C_Y]
    distance = length(x - memory[t.X], y - memory[t.Y])
    sx, sy = (x - memory[t.X]) / distance, (y - memory[t.Y]) / distance
    vx, vy = (
        memory[it + m.C_UX] * memory[it + m.C_SPEED],
        memory[it + m.C_UY] * memory[it + m.C_SPEED],
    )
    across, side = sx * vy - sy * vx, memory[it + m.C_SIDE]
    if abs(across) > 0.1 or side == 0.0:
        side = memory[it + m.C_SIDE] = 1.0 if across >= 0.0 else -1.0
    room = _room(memory, x, y, -side * sy, side * sx)
    fast = 3.0 if room < 0.4 * distance else 2.0
    memory[it + m.C_SEGMENT] = 0.0 if abs(across) < 1.5 else 1.0 if abs(across) < 6.0 else fast
    if int(now) % WAVE_TURNS == 1:
        launch_wave(memory, it)
    off = gx * sy - gy * sx
    return (
        1.0,
        2.0 * squash(now - memory[it + m.C_SEEN_AT], 3.0),
        distance / FAR - 1.0,
        3.0 * NEAR / (NEAR + distance),
        sx * ux + sy * uy,
        sy * ux - sx * uy,
        squash(off if gx * sx + gy * sy > 0.0 else math.copysign(2.0, off), 0.2),
        memory[it + m.C_ENERGY] * 0.02 - 1.0,
        2.0 - 2.0 * squash(max(memory[it + m.C_ENERGY], 0.0), 5.0),
        abs(across) * 0.25 - 1.0,
        -0.125 * (sx * vx + sy * vy),
        squash(memory[it + m.C_RATE] * side, 2.0),
        t.clamp(memory[it + m.C_SPEEDING], 1.0),
        2.0 * squash(now - memory[it + m.C_CHANGED_AT], 25.0) - 1.0,
        min((now - memory[it + m.C_FIRED_AT]) * memory[m.COOLING], 2.0) - 1.0,
        memory[it + m.C_POWER] * 0.5,
        2.0 * NEAR / (NEAR + room),
        t.clamp(memory[it + m.C_LINEAR], 2.0),
        t.clamp(memory[it + m.C_CIRCULAR], 2.0),
        learnt_factor(memory, it),
        3.0 * memory[it + m.C_SCORES + m.HEAD_ON],
        3.0 * memory[it + m.C_SCORES + m.LINEAR],
        3.0 * memory[it + m.C_SCORES + m.CIRCULAR],
        3.0 * memory[it + m.C_SCORES + m.LEARNT],
        _orbit(memory, ux, uy, sx, sy, distance),
        _orbit(memory, -ux, -uy, sx, sy, distance),
    )


@inline_rule
def _crowd(memory: Array, ux: float, uy: float, gx: float, gy: float) -> tuple[float, ...]:
    """Of all contacts but the target."""
    push_x = push_y = nearness = nearest_x = nearest_y = in_line = 0.0
    for it in range(m.CONTACTS, len(memory), m.CONTACT_SIZE):
        if it == memory[m.TARGET] or not m.is_fresh(memory, it):
            continue
        dx, dy = memory[it + m.C_X] - memory[t.X], memory[it + m.C_Y] - memory[t.Y]
        distance = length(dx, dy)
        sx, sy, near = dx / distance, dy / distance, 3.0 * NEAR / (NEAR + distance)
        push_x, push_y = push_x - sx * near * near, push_y - sy * near * near
        if memory[it + m.C_ALLY] != 0.0:
            in_line = max(in_line, 10.0 * (sx * gx + sy * gy) - 9.0)
        elif near > nearness:
            nearness, nearest_x, nearest_y = near, sx, sy
    return (
        2.0 * squash(push_x * ux + push_y * uy, 1.0),
        2.0 * squash(push_y * ux - push_x * uy, 1.0),
        nearness,
        nearest_x * ux + nearest_y * uy,
        nearest_y * ux - nearest_x * uy,
        in_line,
    )


@inline_rule
def _wave(memory: Array, wave: int, ux: float, uy: float) -> tuple[float, ...]:
    """Where on it the bot will be if it drives ahead, stops or backs, and what waits there."""
    x, y, speed = memory[t.X], memory[t.Y], memory[wave + m.W_SPEED]
    distance, gap = gap_to(memory, wave, x, y)
    turns, here = gap / speed, factor_at(memory, wave, x, y)
    across = ((x - memory[wave + m.W_X]) * uy - (y - memory[wave + m.W_Y]) * ux) / distance
    per_pixel = DEGREES / (distance * memory[wave + m.W_WIDEST])
    # A wall turns a bot aside, so what lies beyond it counts for half.
    on, off = travel(memory[t.SPEED], turns), travel(-memory[t.SPEED], turns)
    on = min(on, 0.5 * (on + _room(memory, x, y, ux, uy)))
    off = min(off, 0.5 * (off + _room(memory, x, y, -ux, -uy)))
    ahead, back = here + on * across * per_pixel, here - off * across * per_pixel
    sharpness = 1.0 / ((1.5 * t.RADIUS * per_pixel) * (1.5 * t.RADIUS * per_pixel))
    return (
        1.0,
        min(turns * 0.06, 3.0) - 1.0,
        (20.0 - speed) / 6.0,
        across if per_pixel > 0.0 else -across,
        t.clamp(here, 1.5),
        t.clamp(ahead, 1.5),
        t.clamp(back, 1.5),
        3.0 * danger(memory, wave, ahead, sharpness),
        3.0 * danger(memory, wave, here, sharpness),
        3.0 * danger(memory, wave, back, sharpness),
        2.0 * visits(memory, ahead),
        2.0 * visits(memory, here),
        2.0 * visits(memory, back),
    )


@rule
def sense(memory: Array, out: Array) -> None:
    """Once before each decision, since it also picks the target and follows the waves."""
    for at in range(TARGET_AT, len(FEATURES)):
        out[at] = 0.0
    (ux, uy), (gx, gy) = unit(memory[t.HEADING]), unit(memory[t.GUN])
    _put(out, 0, _own(memory, ux, uy, gx, gy))
    land_waves(memory)
    it = _choose_target(memory)
    if it:
        _put(out, TARGET_AT, _target(memory, it, ux, uy, gx, gy))
    if memory[m.SEATS] > 2.0:
        _put(out, CROWD_AT, _crowd(memory, ux, uy, gx, gy))
    waves = next_waves(memory)
    for at in range(2):
        if waves[at]:
            _put(out, WAVES_AT + at * len(WAVE), _wave(memory, waves[at], ux, uy))
