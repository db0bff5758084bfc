"""The game's constants, and the layout of its state. Units are pixels and seconds; y is down."""

from typing import NamedTuple

import torch

from sparring.core.devices import Backend
from sparring.kernels.rule import Array, f32

RULES_VERSION = 1

CELL = f32(20)
WRAP_MARGIN = f32(40)  # how far outside the view a thing goes before it wraps
GRAVITY = f32(400)
MAX_SPEED = f32(600)  # on each axis
RADIUS = f32(20)
RUN_SPEED = f32(300)
JUMP_SPEED = f32(400)
MAX_JUMPS = f32(2)
QUIVER = f32(4)
SHAFT = f32(20)
PICKUP_REACH = f32(30)
FULL_CHARGE = f32(2)
RESPAWN_SECONDS = f32(5)
TICK = f32(0.02)
TICKS_PER_DECISION = 4
DECISION_SECONDS = 0.08
MAX_PLAYERS = 16

# The server's ticks, as measured: 5th to 95th percentile 18.4 to 21.0 ms, and a random order.
SHORTEST_TICK, TICK_SPREAD = f32(0.0179), f32(0.0019)
ARROWS_FIRST_CHANCE = f32(0.25)

PLAYER_FIELDS = (
    *("x", "y", "vx", "vy"),
    *("dead", "respawn_in", "drawing", "charge", "jumps", "arrows"),
)
X, Y, VX, VY, DEAD, RESPAWN_IN, DRAWING, CHARGE, JUMPS, ARROWS = range(10)

ARROW_FIELDS = ("x", "y", "vx", "vy", "kind", "owner", "spent")
KIND, OWNER, SPENT = range(4, 7)
# LOOSED and DROPPED last only until the end of the tick that made the arrow.
EMPTY, FLYING, GROUNDED, LOOSED, DROPPED = map(f32, range(5))
MARKED = f32(2)  # in SPENT: goes at the end of this tick

# One player's events in a tick. SPAWN is drawn at random: the point that it gets if it respawns.
MOVE, VERTICAL, BOW, TARGET_X, TARGET_Y, PHASE, SPAWN = range(7)
NO_EVENT = f32(0)
PRESS_A, PRESS_D, RELEASE_A, RELEASE_D = map(f32, range(1, 5))
PRESS_W, PRESS_S, RELEASE_W = map(f32, range(1, 4))
DRAW, RELEASE, CANCEL = map(f32, range(1, 4))

# What a seat alone knows: its last wish, in the columns MOVE, VERTICAL and BOW, and then
# what scripted players remember.
PRIVATE_FIELDS = ("move", "vertical", "bow", "since_shot", "closest", "stalled", "wander")
SINCE_SHOT, CLOSEST, STALLED, WANDER = range(3, 7)

# A match's counters. CLOCK counts decisions and, unlike DECISION, runs on through restarts.
ARROW_COUNT, LOST_ARROWS, DECISION, CLOCK = range(4)

SHOTS, PICKUPS = range(2)  # a player's tallies

MAX_CONTACTS = 12  # two on each of a cell's edges, and its corners


class World(NamedTuple):
    """Everything that the rules read and write, for M matches of S players and A arrow slots."""

    players: Array  # (M, S, PLAYER_FIELDS)
    arrows: Array  # (M, A, ARROW_FIELDS)
    order: Array  # (M, A) int32: the slots in use, oldest first
    counters: Array  # (M, 4) int32
    map_ids: Array  # (M,) int32
    kills: Array  # (M, S, S) int32, by killer and victim
    inputs: Array  # (M, S, 7)
    contacts: Array  # (M, MAX_CONTACTS, 2) scratch
    tallies: Array  # (M, S, 2), which only ever grow: whoever reads them clears them

    @classmethod
    def zeros(cls, backend: Backend, matches: int, seats: int, slots: int) -> "World":
        return cls(
            backend.zeros(matches, seats, len(PLAYER_FIELDS)),
            backend.zeros(matches, slots, len(ARROW_FIELDS)),
            backend.zeros(matches, slots, dtype=torch.int32),
            backend.zeros(matches, CLOCK + 1, dtype=torch.int32),
            backend.zeros(matches, dtype=torch.int32),
            backend.zeros(matches, seats, seats, dtype=torch.int32),
            backend.zeros(matches, seats, SPAWN + 1),
            backend.zeros(matches, MAX_CONTACTS, 2),
            backend.zeros(matches, seats, PICKUPS + 1),
        )


def arrow_slots(seats: int) -> int:
    """Each player brings four arrows; a death, or an arrow picked up twice, adds one."""
    return 16 + 8 * seats
