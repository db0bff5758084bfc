"""The picture of a kit game with no `draw`: discs for what has a place, and else its numbers."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sparring.games.bindings import Board
from sparring.games.kit.declaration import Declaration
from sparring.games.kit.state import Field, Match
from sparring.games.view import PROJECTILE, TEAM_COLOURS, WALL, Box, Disc, Label, Shape

Place = tuple[int, int] | None
Named = tuple[str, Field, list[float]]
EMPTY_TILES = b" .#"  # of which the walls are in the backdrop
LINE_CHARACTERS, QUIET = 56, "#9aa6bd"


def plain_shapes(
    declared: Declaration, match: Match, names: Sequence[str], place: Place, shot_place: Place
) -> list[Shape]:
    colours = [_colour(team) for team in match.teams.tolist()]
    shapes = list(_symbols(match))
    state = list(_fields(declared.columns["match"], match.state.tolist()))
    for board in (each for each in declared.controls or () if isinstance(each, Board)):
        if fitting := [each for each in state if len(each[2]) == board.columns * board.rows]:
            shapes += _board(board, fitting[0], match)
            state.remove(fitting[0])
    flying = match.projectiles[match.projectiles.any(axis=1)]
    if shot_place:
        shapes += [Disc(x, y, 5, PROJECTILE) for x, y in flying[:, shot_place].tolist()]
    lines = [(text, PROJECTILE) for text in _lines(state)]
    if place:
        radius = min(16, 0.4 * match.tile) if declared.layouts else 16
        bodies = zip(match.players[:, place].tolist(), colours, strict=True)
        shapes += [Disc(x, y, float(radius), colour) for (x, y), colour in bodies]
    for seat, (name, colour) in enumerate(zip(names, colours, strict=True)):
        own = (
            [] if place else list(_fields(declared.columns["player"], match.players[seat].tolist()))
        )
        if match.private[seat].any():
            own += _fields(declared.columns["private"], match.private[seat].tolist())
        lines += [(text, colour) for text in ([name, *_lines(own)] if own else ())]
    for row in () if shot_place else flying.tolist():
        lines += [
            (text, QUIET) for text in _lines(list(_fields(declared.columns["projectile"], row)))
        ]
    width, height = float(match.width), float(match.height)
    step = min(width / (48 if shapes else 24), height / (len(lines) + 1))
    top = step if shapes else (height - step * (len(lines) - 1)) / 2
    return shapes + [
        Label(width / 2, top + number * step, text, colour, 0.62 * step)
        for number, (text, colour) in enumerate(lines)
    ]


def _colour(team: int) -> str:
    return TEAM_COLOURS[team % len(TEAM_COLOURS)]


def _fields(columns: Mapping[str, Field], values: list[float]) -> Iterator[Named]:
    """A field of several columns is one again."""
    rest = iter(zip(columns.items(), values, strict=True))
    for (name, field), value in rest:
        others = [each for _, each in itertools.islice(rest, field.count - 1)]
        if not field.hidden:
            yield name.removesuffix("_0") if others else name, field, [value, *others]


def _lines(fields: Sequence[Named]) -> list[str]:
    lines, single = [], [""]
    for name, _, values in fields:
        words = [f"{value:.4g}" for value in values]
        if len(words) > 1:
            side = math.isqrt(len(words))
            across = side if side > 2 and side**2 == len(words) else 12
            lines += [
                name,
                *("  ".join(words[at : at + across]) for at in range(0, len(words), across)),
            ]
        elif len(single[-1]) + len(text := f"{name} {words[0]}") > LINE_CHARACTERS:
            single.append(text)
        else:
            single[-1] = f"{single[-1]}    {text}".lstrip()
    return [line for line in single if line] + lines


def _board(board: Board, named: Named, match: Match) -> Iterator[Shape]:
    _, field, values = named
    cells = board.cells((0, 0, float(match.width), float(match.height)))
    for (left, top, width, height), value in zip(cells, values, strict=True):
        x, y, side = left + width / 2, top + height / 2, min(width, height)
        yield Box(left + 2, top + 2, width - 4, height - 4, WALL)
        if value and field.owner:
            yield Disc(x, y, 0.36 * side, _colour(int(value) - 1))
        elif value:
            yield Label(x, y, f"{value:.4g}", PROJECTILE, 0.35 * side)


def _symbols(match: Match) -> Iterator[Shape]:
    """The map's other characters, as they are written."""
    tile, marked = float(match.tile), ~np.isin(match.tiles, [0, *EMPTY_TILES])
    for row, column in np.argwhere(marked).tolist():
        x, y = (column + 0.5) * tile, (row + 0.5) * tile
        yield Label(x, y, chr(match.tiles[row, column]), QUIET, 0.7 * tile)
