"""The game's constants, and the layout of its state. Units are pixels and seconds; y is down."""

import math
from typing import NamedTuple

import torch

from sparring.core.devices import Backend
from sparring.core.spaces import Head
from sparring.kernels.rule import Array, f32

RULES_VERSION = 1

WORLD_SIDE = 1024
USUAL_SHIPS, MAX_SHIPS = 8, 64
DT = f32(1 / 60)
TICKS_PER_DECISION = 3
DECISION_SECONDS = TICKS_PER_DECISION / 60

HEADS = (Head("power", 3), Head("turn", 7), Head("shoot", 2))
HEAD_SIZES = tuple(head.size for head in HEADS)
THROTTLE, STEER, FIRE = range(3)
COAST, BOOST, REVERSE = range(3)
STRAIGHT, LEFT, RIGHT, SHARP_LEFT, SHARP_RIGHT = range(5)  # then the air brake, and the sharp one

# By throttle. Power lands on its thresholds, so a tick's gain is rounded as the source rounds it.
THRUST = tuple(map(f32, (8, 80, -10)))
POWER_GAIN = tuple(f32(gain) * DT for gain in (10, -40, 20))
# By steer.
OFFSET = tuple(f32(math.radians(degrees)) for degrees in (0, -5, 5, -15, 15, 0, 0))
OFFSET_COS = tuple(f32(math.cos(offset)) for offset in OFFSET)
OFFSET_SIN = tuple(f32(math.sin(offset)) for offset in OFFSET)
OFFSET_RATE = tuple(offset / DT for offset in OFFSET)
DRAG = tuple(map(f32, (0.0008, 0.0012, 0.0012, 0.005, 0.005, 0.0012, 0.005)))
LIFT = tuple(map(f32, (0, -0.015, 0.015, -0.027, 0.027, 0, 0)))

FULL = f32(100)  # of health and of power
START_SPEED = f32(100)
AT_REST = f32(1e-6)  # pixels a second
SHOT_COST = f32(3)
RELOAD_TICKS = f32(6)  # without a shot, between two shots
BULLET_SPEED = f32(500)
SPREAD = f32(12)  # pixels a second, on each axis
BULLET_TICKS = f32(60)  # on which it moves and can hit; it vanishes on the next
BULLETS_PER_SHIP = 9  # the most that its gun can keep in flight
HIT_RADIUS = f32(10)
DAMAGE = f32(10)
HIT_REWARD = f32(0.001)

SHIP_FIELDS = (
    *("x", "y", "vx", "vy", "heading_x", "heading_y", "turn_rate"),
    *("health", "power", "fired", "reload", "team"),
)
X, Y, VX, VY, HX, HY, TURN_RATE, HEALTH, POWER, FIRED, RELOAD, TEAM = range(12)

# A ship's bullets have the slots from BULLETS_PER_SHIP times its seat. An empty one is all zeros.
BULLET_FIELDS = ("x", "y", "vx", "vy", "ticks_left")
TICKS_LEFT = 4  # until it vanishes

# What has happened to a ship. `survival` is in seconds, and `aim` sums its shots' chances of a hit.
REWARD_TERMS = ("hit", "friendly_hit", "hurt", "kill", "death", "shot", "survival", "aim")
HIT, FRIENDLY_HIT, HURT, KILL, DEATH, SHOT, SURVIVAL, AIM = range(len(REWARD_TERMS))


class Airspace(NamedTuple):
    """Everything that the rules read and write, for M matches of S ships."""

    ships: Array  # (M, S, SHIP_FIELDS)
    bullets: Array  # (M, S * BULLETS_PER_SHIP, BULLET_FIELDS)
    inputs: Array  # (M, S, 3) int32: this tick's throttle, steer and fire, each within its range
    noise: Array  # (M, S, 2): what the spread adds to the velocity of each ship's next bullet
    loaded: Array  # (M, S) int32: none of a ship's slots from this one on holds a bullet
    damage: Array  # (M, S) scratch

    @classmethod
    def zeros(cls, backend: Backend, matches: int, seats: int) -> "Airspace":
        return cls(
            backend.zeros(matches, seats, len(SHIP_FIELDS)),
            backend.zeros(matches, seats * BULLETS_PER_SHIP, len(BULLET_FIELDS)),
            backend.zeros(matches, seats, len(HEADS), dtype=torch.int32),
            backend.zeros(matches, seats, 2),
            backend.zeros(matches, seats, dtype=torch.int32),
            backend.zeros(matches, seats),
        )
