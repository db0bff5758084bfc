"""The features of a game that has no `look`, derived from its fields.

The token is the seat's own fields and the match's. The private features are its secrets, the
nearest allies, rivals and projectiles that it sees, and the map around it. All is told from the
seat's side: places are offsets from it, an owner is ours or theirs, and odd teams may be mirrored.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparring.games.kit.state import Field, Match, View
from sparring.games.kit.walls import cell, ray, tile_in
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import HALF, ONE, TINY, ZERO, clamp, flag, length

PLAIN, FLIPPED, OURS, THEIRS, ACROSS, DOWN = range(6)  # how a column becomes a feature
ALLY, RIVAL, PROJECTILE = range(3)
BEARING = ("towards_x", "towards_y", "closeness")
CLOSE = 8  # closeness is a half at the usual size of x over this
LIMIT = f32(10)  # of a feature, so that a wrong usual size slows learning and does not break it
RAY_TILES = f32(8)

Columns = Mapping[str, Field]


@dataclass(frozen=True)
class Senses:
    """What the features are derived from."""

    players: Columns
    projectiles: Columns
    private: Columns
    match: Columns
    nearest: tuple[int, int, int]  # how many allies, rivals and projectiles
    mirrored: tuple[str, ...]
    rays: int
    window: tuple[int, int]
    symbols: str


class Derived(NamedTuple):
    token: tuple[str, ...]
    private: tuple[str, ...]
    look: Callable[[Match, int, View], None]


def place_of(columns: Columns) -> tuple[int, int]:
    """The columns of x and y, or -1 twice."""
    names = list(columns)
    return (names.index("x"), names.index("y")) if {"x", "y"} <= set(names) else (-1, -1)


@inline_rule
def in_use(row: Array) -> bool:
    used = False
    for column in range(len(row)):
        used |= row[column] != ZERO
    return used


def derive(senses: Senses, sees: Callable[..., bool]) -> Derived:
    """`sees(match, seat, x, y)` is the fog."""
    plan = [(0, PLAIN, 1.0)]  # each feature's column, kind and scale; no table may be empty

    def planned(columns: Columns) -> tuple[list[str], tuple[int, int]]:
        first, names = len(plan), []
        for column, (name, field) in enumerate(columns.items()):
            for suffix, kind in _kinds(name, field, place_of(columns)[0] >= 0, senses.mirrored):
                plan.append((column, kind, 1 / field.size))
                names.append(name + suffix)
        return names, (first, len(plan))

    (own, player_span), (shared, match_span) = planned(senses.players), planned(senses.match)
    (secret, private_span), (shot, shot_span) = planned(senses.private), planned(senses.projectiles)
    (x_at, y_at), shot_place = place_of(senses.players), place_of(senses.projectiles)
    placed, mirrors = x_at >= 0, bool(senses.mirrored)
    shots_placed = placed and shot_place[0] >= 0
    others, shots = (
        ["present", *BEARING * has_place, *names]
        for has_place, names in ((placed, own), (shots_placed, shot))
    )
    private = ["mirrored"] * mirrors + [f"private_{name}" for name in secret]
    groups = ("ally", others), ("rival", others), ("projectile", shots)
    for (group, names), count in zip(groups, senses.nearest, strict=True):
        private += [f"{group}_{at}_{name}" for at in range(count) for name in names]
    map_names, survey = _survey(senses)

    sources, kinds, scales = (
        np.array([row[at] for row in plan], dtype)
        for at, dtype in enumerate((np.int32, np.int32, np.float32))
    )
    close = f32(senses.players["x"].size / CLOSE if placed else 1)
    nearest, widths = senses.nearest, (len(others), len(others), len(shots))

    @inline_rule
    def copy(row: Array, span: Any, frame: Any, out: Array, at: int) -> int:
        """A row's features, from the place, side and team in `frame`. Returns where they end."""
        x, y, side, ours = frame
        for index in range(span[0], span[1]):
            value, kind, scale = row[sources[index]], kinds[index], scales[index]
            if kind == OURS:
                value = flag(value == ours)
            elif kind == THEIRS:
                value = flag(value != ours and value != ZERO)
            elif kind == ACROSS:
                value = (value - x) * side * scale
            elif kind == DOWN:
                value = (value - y) * scale
            else:
                value *= side * scale if kind == FLIPPED else scale
            out[at] = clamp(value, -LIMIT, LIMIT)
            at += 1
        return at

    @inline_rule
    def offset(match: Match, seat: int, group: int, index: int, frame: Any) -> Any:
        """Whether this seat or slot is of the group and in sight, and the way to it."""
        x, y, located = frame[0], frame[1], placed
        if group == PROJECTILE:
            counts, located = in_use(match.projectiles[index]), shots_placed
            if located:
                x = match.projectiles[index, shot_place[0]]
                y = match.projectiles[index, shot_place[1]]
        else:
            counts = index != seat and (match.teams[index] == match.teams[seat]) == (group == ALLY)
            if located:
                x, y = match.players[index, x_at], match.players[index, y_at]
        return counts and (not located or sees(match, seat, x, y)), x - frame[0], y - frame[1]

    @inline_rule
    def neighbours(match: Match, seat: int, group: int, frame: Any, out: Array, at: int) -> None:
        """The nearest first. With no room to sort in, each rank is a search beyond the last."""
        flying, last, last_index = group == PROJECTILE, -ONE, -1
        for rank in range(nearest[group]):
            best, least, best_dx, best_dy = -1, ZERO, ZERO, ZERO
            for index in range(len(match.projectiles) if flying else len(match.players)):
                seen, dx, dy = offset(match, seat, group, index, frame)
                far = length(dx, dy)
                later = far > last or (far == last and index > last_index)
                if seen and later and (best < 0 or far < least):
                    best, least, best_dx, best_dy = index, far, dx, dy
            if best < 0:
                return
            last, last_index, to = least, best, at + rank * widths[group] + 1
            out[to - 1] = ONE
            if shots_placed if flying else placed:
                out[to] = best_dx * frame[2] / max(least, TINY)
                out[to + 1], out[to + 2] = best_dy / max(least, TINY), close / (close + least)
                to += len(BEARING)
            if flying:
                copy(match.projectiles[best], shot_span, frame, out, to)
            else:
                copy(match.players[best], player_span, frame, out, to)

    @inline_rule
    def look(match: Match, seat: int, view: View) -> None:
        me, team, out, at = match.players[seat], match.teams[seat], view.private, 0
        side = -ONE if mirrors and team & 1 else ONE
        centre = frame = HALF * match.width, HALF * match.height, side, f32(team) + ONE
        if placed:
            frame = me[x_at], me[y_at], side, centre[3]
        end = copy(me, player_span, centre, view.token, 0)
        copy(match.state, match_span, frame, view.token, end)
        if mirrors:
            out[0], at = flag(side < ZERO), 1
        at = copy(match.private[seat], private_span, frame, out, at)
        for group in range(len(nearest)):
            neighbours(match, seat, group, frame, out, at)
            at += nearest[group] * widths[group]
        survey(match, frame[0], frame[1], side, out, at)

    return Derived((*own, *shared), (*private, *map_names), look)


def _kinds(name: str, field: Field, placed: bool, mirrored: tuple[str, ...]) -> list[Any]:
    """The features of one column: what each adds to its name, and its kind."""
    if field.hidden:
        return []
    if field.owner:
        return [("_ours", OURS), ("_theirs", THEIRS)]
    if placed and name in ("x", "y"):
        return [("", ACROSS if name == "x" else DOWN)]
    return [("", FLIPPED if name in mirrored else PLAIN)]


@rule
def _no_survey(match: Match, x: float, y: float, side: float, out: Array, at: int) -> None:
    pass


def _survey(senses: Senses) -> tuple[list[str], Callable[..., None]]:
    """The names and the rule of the map's features: rays, then the tiles in a window."""
    rays, (across, down), codes = senses.rays, senses.window, (*senses.symbols.encode(),)
    names = [f"ray_{at}" for at in range(rays)] + ["in_tile_x", "in_tile_y"] * bool(across)
    for row, column, code in itertools.product(range(down), range(across), codes):
        names.append(f"tile_{column - across // 2}_{row - down // 2}_is_{code}")
    angles = np.arange(max(rays, 1)) * math.tau / max(rays, 1)
    cosines, sines = (each(angles).round(6).astype(np.float32) for each in (np.cos, np.sin))

    @inline_rule
    def survey(match: Match, x: float, y: float, side: float, out: Array, at: int) -> None:
        reach = RAY_TILES * match.tile
        for index in range(rays):
            out[at] = ONE - ray(match, x, y, side * cosines[index], sines[index], reach) / reach
            at += 1
        if across:
            row, column, step = cell(match, y), cell(match, x), 1 if side > ZERO else -1
            out[at] = side * clamp(x / match.tile - f32(column) - HALF, -HALF, HALF) / HALF
            out[at + 1] = clamp(y / match.tile - f32(row) - HALF, -HALF, HALF) / HALF
            at += 2
            for below in range(-(down // 2), down // 2 + 1):
                for ahead in range(-(across // 2), across // 2 + 1):
                    found = tile_in(match, row + below, column + step * ahead)
                    for symbol in range(len(codes)):
                        out[at] = flag(found == codes[symbol])
                        at += 1

    return names, survey if names else _no_survey
