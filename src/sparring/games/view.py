"""A game's draw list: shapes that the window, the video and the page all paint.

Coordinates are the world's, in pixels, with y down. A colour is "#rrggbb" or "#rrggbbaa". Later
shapes cover earlier ones. Shapes: S seats, A projectile slots, F fields.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from sparring.games.interface import Game, Maps

Point = tuple[float, float]
Fields = NDArray[np.float32]

TEAM_COLOURS = ("#4cc9f0", "#ff7b54", "#9bdb4d", "#f7d046", "#c792ea", "#ff8fb1")
BACKGROUND, WALL, PROJECTILE = "#11151f", "#3a4458", "#f2f4f8"


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float
    colour: str


class Disc(NamedTuple):
    x: float
    y: float
    radius: float
    colour: str
    stroke: float = 0  # the width of a ring; 0 fills it


class Line(NamedTuple):
    points: list[Point]
    colour: str
    stroke: float = 1


class Polygon(NamedTuple):
    points: list[Point]
    colour: str


class Label(NamedTuple):
    x: float  # of its centre
    y: float
    text: str
    colour: str
    size: float = 12


Shape = Box | Disc | Line | Polygon | Label


class Backdrop(NamedTuple):
    """What is painted once for a map."""

    frame: tuple[float, float, float, float]  # the part of the world to show, as a box
    shapes: list[Shape]


def to_json(shapes: list[Shape]) -> list[list[Any]]:
    """Each shape as its kind in lower case, followed by its fields."""
    return [[type(shape).__name__.lower(), *shape] for shape in shapes]


class View:
    """Draws any game whose players and projectiles have the fields x and y."""

    def __init__(self, game: "Game") -> None:
        self.game = game

    def backdrop(self, maps: "Maps", index: int) -> Backdrop:
        world, walls = maps.scenery(index)
        return Backdrop(world, [Box(*world, BACKGROUND), *(Box(*wall, WALL) for wall in walls)])

    def draw(self, players_SF: Fields, projectiles_AF: Fields, names: list[str]) -> list[Shape]:
        """One moment of one match, from rows of a `Snapshot`. `names` has one for each seat."""
        spec, shapes = self.game.spec, list[Shape]()
        if spec.projectile_fields:
            x, y = map(spec.projectile_fields.index, "xy")
            shapes += [
                Disc(row[x], row[y], 3, PROJECTILE) for row in projectiles_AF.tolist() if any(row)
            ]
        x, y = map(spec.player_fields.index, "xy")
        for row, team, name in zip(
            players_SF.tolist(), self.game.teams(len(names)), names, strict=True
        ):
            colour = TEAM_COLOURS[team % len(TEAM_COLOURS)]
            shapes += [Disc(row[x], row[y], 16, colour), Label(row[x], row[y] - 28, name, colour)]
        return shapes
