"""A game's draw list: shapes that the window, the video and the page all paint.

Coordinates are the world's, in pixels, with y down. A colour is "#rrggbb" or "#rrggbbaa". Later
shapes cover earlier ones. Shapes: S seats, A projectile slots, F fields.
"""

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.core.source import Maps, Source
from sparring.games.bindings import Binding
from sparring.games.controls import Controls
from sparring.games.spec import GameSpec

Point = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # left, top, width and height
Fields = NDArray[np.float32]
Bodies = tuple[Fields, Fields]  # the players, and the projectiles
Rows = list[list[float]]  # of fields
Aims = Mapping[int, Point]  # the points at which people aim, by seat

TEAM_COLOURS = ("#4cc9f0", "#ff7b54", "#9bdb4d", "#f7d046", "#c792ea", "#ff8fb1")
BACKGROUND, WALL, PROJECTILE = "#11151f", "#3a4458", "#f2f4f8"
# Pixels beyond what its speed explains: such a body was put there, and did not move there.
JUMP = 24
AWAY = -1e5  # the x and y of a player whom the viewer's seat does not see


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

    frame: Rectangle  # the world, which wraps at its edges
    shapes: list[Shape]


def to_json(shapes: list[Shape]) -> list[list[Any]]:
    """Each shape as its kind in lower case, followed by its fields."""
    return [[type(shape).__name__.lower(), *shape] for shape in shapes]


class Figure(NamedTuple):
    """The shapes of one body, which lie within `reach` of (x, y)."""

    x: float
    y: float
    reach: float
    shapes: list[Shape]


def faded(colour: str, opacity: float) -> str:
    return f"{colour[:7]}{round(255 * min(max(opacity, 0), 1)):02x}"


def mixed(colour: str, other: str, share: float) -> str:
    """`share` of the way from one opaque colour to another."""
    pairs = zip(bytes.fromhex(colour[1:7]), bytes.fromhex(other[1:7]), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in pairs).hex()


def placed(outline: Iterable[Point], x: float, y: float, angle: float) -> list[Point]:
    """An outline that faces right, turned by `angle` and moved to (x, y)."""
    cos, sin = math.cos(angle), math.sin(angle)
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in outline]


def arc(x: float, y: float, radius: float, start: float, sweep: float) -> list[Point]:
    steps = 2 + int(abs(sweep) * 4)
    angles = (start + sweep * step / steps for step in range(steps + 1))
    return [(x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle in angles]


def stars(sky: Rectangle, count: int) -> list[Shape]:
    """The same ones every time."""
    (left, top, width, height), draw = sky, random.Random(0).random
    places = [(left + width * draw(), top + height * draw(), draw()) for _ in range(count)]
    return [
        Disc(x, y, 0.7 + 0.7 * glow, faded("#dfe3ff", 0.15 + 0.4 * glow)) for x, y, glow in places
    ]


def moved(shape: Shape, dx: float, dy: float) -> Shape:
    if isinstance(shape, Box):
        return shape._replace(left=shape.left + dx, top=shape.top + dy)
    if isinstance(shape, Line | Polygon):
        return shape._replace(points=[(x + dx, y + dy) for x, y in shape.points])
    return shape._replace(x=shape.x + dx, y=shape.y + dy)


def across_the_wrap(figures: Iterable[Figure], frame: Rectangle) -> list[Shape]:
    """The figures' shapes, again on the far side for those that straddle an edge."""

    def shifts(place: float, reach: float, side: float) -> list[float]:
        return [0.0] + [side] * (place < reach) + [-side] * (place > side - reach)

    left, top, width, height = frame
    shapes: list[Shape] = []
    for x, y, reach, own in figures:
        for dx in shifts(x - left, reach, width):
            for dy in shifts(y - top, reach, height):
                shapes += [moved(shape, dx, dy) for shape in own] if dx or dy else own
    return shapes


def shortest(offsets_2: Fields, frame: Rectangle) -> Fields:
    """Offsets in x and y, each taken the short way round."""
    sides_2 = np.array(frame[2:], np.float32)
    return offsets_2 - sides_2 * np.round(offsets_2 / sides_2)


class Renderer:
    """Draws any game as plain discs. Players and projectiles begin with x, y, vx and vy."""

    gliding: tuple[int, ...] = ()  # the columns of a player's other fields that change smoothly
    choice_names: Mapping[str, Sequence[str]] = {}  # by head; without, choices are numbered
    respawns = False  # whether the dead come back
    trail_seconds = 0.5  # of the streak behind a player, where its past is known
    bindings: Sequence[Binding] = ()  # how a person plays it, unless it has `controls`

    def __init__(self, game: Source) -> None:
        self.game = game
        moves = isinstance(game.spec, GameSpec) and game.spec.has_positions
        self.place = (0, 1) if moves else None  # a player's columns of x and y

    def on(self, map_document: str) -> "Renderer":
        """For the matches on one map."""
        return self

    def backdrop(self, maps: Maps, index: int) -> Backdrop:
        world, walls = maps.scenery(index)
        return Backdrop(world, [Box(*world, BACKGROUND), *(Box(*wall, WALL) for wall in walls)])

    def draw(
        self,
        players_SF: Fields,
        projectiles_AF: Fields,
        names: list[str],
        frame: Rectangle | None = None,
        aims: Aims | None = None,
    ) -> list[Shape]:
        """One moment of one match, from rows of a `Snapshot`. `names` has one for each seat.

        With the backdrop's `frame`, what straddles an edge shows on both sides.
        """
        flying = projectiles_AF[projectiles_AF.any(axis=1)].tolist()
        figures = self.figures(players_SF.tolist(), flying, names, aims or {})
        if frame is None:
            return [shape for figure in figures for shape in figure.shapes]
        return across_the_wrap(figures, frame)

    def figures(
        self, players: Rows, projectiles: Rows, names: list[str], aims: Aims
    ) -> Iterator[Figure]:
        """What a game overrides. Empty projectile slots are left out."""
        for x, y, *_ in projectiles:
            yield Figure(x, y, 3, [Disc(x, y, 3, PROJECTILE)])
        for (x, y, *_), colour, name in zip(players, self.colours(len(names)), names, strict=True):
            yield Figure(x, y, 36, [Disc(x, y, 16, colour), Label(x, y - 28, name, colour)])

    def controls(self) -> Controls | None:
        """New ones, for one person in one match, if they are written as code."""
        return None

    def colours(self, seats: int) -> list[str]:
        return [TEAM_COLOURS[team % len(TEAM_COLOURS)] for team in self.game.teams(seats)]

    def alive(self, players_F: Fields) -> NDArray[np.bool_]:
        """For players with any leading dimensions."""
        return np.ones(players_F.shape[:-1], bool)

    def kills(self, old_SF: Fields, projectiles_AF: Fields, new_SF: Fields) -> NDArray[np.int32]:
        """Each seat's kills between two moments, where nothing but the states tells of them."""
        kills_S = np.zeros(len(old_SF), np.int32)
        fallen_S = self.alive(old_SF) & ~self.alive(new_SF)
        for victim in np.flatnonzero(fallen_S & self.game.has_winner(len(old_SF))).tolist():
            kills_S[self.killer(old_SF, projectiles_AF, victim)] += 1
        return kills_S

    def killer(self, players_SF: Fields, projectiles_AF: Fields, victim: int) -> int:
        """A guess, from the moment before: the nearest enemy, living if there is one."""
        teams, alive_S = self.game.teams(len(players_SF)), self.alive(players_SF)
        gaps_S = np.hypot(*(players_SF[:, :2] - players_SF[victim, :2]).T)
        enemies = (seat for seat, team in enumerate(teams) if team != teams[victim])
        return min(enemies, key=lambda seat: (not alive_S[seat], gaps_S[seat]))

    def glide(
        self, old: Bodies, new: Bodies, share: float, seconds: float, frame: Rectangle
    ) -> Bodies:
        """`share` of the way between two moments that are `seconds` apart."""
        if not self.place:
            return old
        (old_SF, old_AF), (new_SF, new_AF) = old, new
        players_SF = self._between(old_SF, new_SF, share, seconds, frame)
        steady = np.ix_(self.alive(old_SF) == self.alive(new_SF), self.gliding)
        players_SF[steady] += share * (new_SF - old_SF)[steady]
        return players_SF, self._between(old_AF, new_AF, share, seconds, frame)

    def _between(
        self, old_NF: Fields, new_NF: Fields, share: float, seconds: float, frame: Rectangle
    ) -> Fields:
        """One that respawns, vanishes or gives up its slot coasts until the second moment."""
        if not old_NF.size:
            return old_NF
        step_N2 = shortest(new_NF[:, :2] - old_NF[:, :2], frame)
        speeds_N = np.maximum(np.hypot(*old_NF[:, 2:4].T), np.hypot(*new_NF[:, 2:4].T))
        there_N = old_NF.any(axis=1)
        same_N = there_N & new_NF.any(axis=1) & (np.hypot(*step_N2.T) < speeds_N * seconds + JUMP)
        step_N2 = np.where(same_N[:, None], step_N2, old_NF[:, 2:4] * seconds)
        corner_2, now_NF = np.array(frame[:2]), old_NF.copy()
        places_N2 = (old_NF[:, :2] + share * step_N2 - corner_2) % frame[2:] + corner_2
        now_NF[there_N, :2] = places_N2[there_N]
        now_NF[same_N, 2:4] += share * (new_NF - old_NF)[same_N, 2:4]
        return now_NF
