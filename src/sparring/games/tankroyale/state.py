"""The layout of a round's state. It has 64-bit floats, as the server's has.

Shapes: M matches, S seats, A bullets, E events.
"""

import math
from typing import NamedTuple

import torch

from sparring.core.devices import Backend
from sparring.games.tankroyale.bot import terms as t
from sparring.kernels.rule import Array

RULES_VERSION = 1
TURNS_A_SECOND = 30
MOST_BOTS, TWIN_DUEL = 10, 4
SIDES = 400, 5000  # pixels, as the server allows
FULL_ENERGY, DROID_ENERGY, FIRST_HEAT = 100.0, 120.0, 3.0
DISABLED_BELOW = 1e-6

# A bot's row begins with its STATE. PRESENT is until the end of the turn in which it dies.
TEAM, DROID, PRESENT, AT_WALL, OLD_X, OLD_Y, STIRRED = range(len(t.STATE), len(t.STATE) + 7)
HAS_SCAN, SCAN_X, SCAN_Y, BOT_SIZE = range(STIRRED + 1, STIRRED + 5)  # last turn's first scan
SENT = len(t.INTENT)  # after an intent: whether there is one

B_ID, B_OWNER, B_POWER, B_X, B_Y, B_HEADING = range(6)
B_FROM_X, B_FROM_Y, B_UX, B_UY, B_AGE, B_NEXT_X, B_NEXT_Y, B_GONE, BULLET_SIZE = range(6, 15)

TURN, BULLETS, EVENTS, LAST_ID, QUIET_TURNS, OVER = range(6)  # a match's counters
# What one bot has done to another: damage by bullets, rams, and whether it killed by either.
BULLET_DAMAGE, RAMS, SHOT_DEAD, RAMMED_DEAD = range(4)
SURVIVAL, LAST_SURVIVOR = range(2)  # a bot's points


class Setup(NamedTuple):
    """A game's settings."""

    width: float = 800.0
    height: float = 600.0
    cooling: float = 0.1
    quiet_limit: float = 450.0  # turns with no hit, after which all lose energy

    def most_bullets(self, seats: int) -> int:
        flight = math.hypot(self.width, self.height) / (20 - 3 * t.MOST_POWER) + 1
        return seats * (math.ceil(flight / (math.floor(1 / self.cooling) + 1)) + 1)


class World(NamedTuple):
    """All that the rules read and write."""

    bots: Array  # (M, S, BOT_SIZE), in the order in which they are processed
    intents: Array  # (M, S, INTENT and SENT)
    bullets: Array  # (M, A, BULLET_SIZE), oldest first
    events: Array  # (M, E, EVENT_SIZE), of the last turn
    counters: Array  # (M, 6) int32
    done_to: Array  # (M, S, S, 4)
    points: Array  # (M, S, 2)
    ramming: Array  # (M, S, S) int32 scratch

    @classmethod
    def zeros(cls, backend: Backend, matches: int, seats: int, setup: Setup) -> "World":
        def new(*shape: int, dtype: torch.dtype = torch.float64) -> Array:
            return backend.zeros(matches, *shape, dtype=dtype)

        bullets = setup.most_bullets(seats)
        return cls(
            new(seats, BOT_SIZE),
            new(seats, SENT + 1),
            new(bullets, BULLET_SIZE),
            new(seats * (2 * seats + 1) + bullets, t.EVENT_SIZE),
            new(OVER + 1, dtype=torch.int32),
            new(seats, seats, 4),
            new(seats, 2),
            new(seats, seats, dtype=torch.int32),
        )
