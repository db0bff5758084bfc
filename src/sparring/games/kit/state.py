"""What a game's rules are given, and how its fields are declared.

Shapes: S seats, A projectile slots, K projectiles that a seat sees, H action heads, R reward terms,
F fields or features.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sparring.errors import SparringError
from sparring.kernels.rule import Array

MAX_COUNT = 4096


class Match(NamedTuple):
    """All the state of one match."""

    players: Array  # (S, F)
    projectiles: Array  # (A, F); an empty slot is all zeros
    private: Array  # (S, F): what only that seat knows
    teams: Array  # (S,) int32; never written
    width: float
    height: float
    state: Array = None  # (F,): of the whole match
    tiles: Array = None  # (rows, columns) uint8, the map's characters; never written
    tile: float = 0  # pixels along a tile's side


class Score(NamedTuple):
    """What `play` adds to."""

    rewards: Array  # (S,), in this decision
    points: Array  # (S,) int32, in the match so far; the team with the most is ahead
    terms: Array  # (S, R), in this decision


class View(NamedTuple):
    """What one seat sees. `look` finds the features at 0, and every mask true."""

    token: Array  # (F,)
    edges: Array  # (S + K, F)
    private: Array  # (F,)
    masks: Array  # (H,) bool


class Venue(NamedTuple):
    """What no match changes."""

    sizes: Array  # (maps, 2)
    teams: Array  # (S,) int32
    tiles: Array  # (maps, rows, columns) uint8


@dataclass(frozen=True)
class Field:
    """A field of which there is more to say than its usual size."""

    size: float = 1
    count: int = 1  # columns in a row, as of a board
    owner: bool = False  # it holds 0 for nobody, or 1 more than a team
    hidden: bool = False  # from the derived features


Fields = Mapping[str, float | Field]


class StateField(NamedTuple):
    """Where one number of the state lies in a Snapshot."""

    name: str
    group: str  # player, projectile, private or match, which is in the first seat's row alone
    tensor: str
    column: int
    size: float


def places(fields: Fields) -> tuple[int, ...]:
    """Each field's first column."""
    counts = [each.count if isinstance(each, Field) else 1 for each in fields.values()]
    return tuple(itertools.accumulate(counts, initial=0))[:-1]


def columns(key: str, fields: Fields) -> dict[str, Field]:
    """Each column by its name. `key` is the keyword that gave the fields."""
    refusal = SparringError(f"{key} must map each name to its usual size, above 0, or to a Field")
    if not isinstance(fields, Mapping):
        raise refusal
    found: dict[str, Field] = {}
    for name, given in fields.items():
        field = given if isinstance(given, Field) else Field(given)
        try:
            if not (isinstance(name, str) and 0 < field.size < math.inf):
                raise refusal
        except TypeError as error:
            raise refusal from error
        if not (isinstance(field.count, int) and 1 <= field.count <= MAX_COUNT):
            raise SparringError(f"{key}: the count of {name} must be from 1 to {MAX_COUNT:,}")
        for each in [name] if field.count == 1 else [f"{name}_{n}" for n in range(field.count)]:
            if each in found:
                raise SparringError(f"{key} has {each} twice")
            found[each] = field
    return found
