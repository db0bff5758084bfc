"""Draws a kit game: with its own `draw`, or else plainly.

Shapes: S seats, A projectile slots, N things of either kind, F fields.
"""

import copy
from collections.abc import Callable, Mapping

import numpy as np

from sparring.core.failures import describe_failure
from sparring.core.source import Maps
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.games.kit.declaration import Declaration
from sparring.games.kit.plain_view import plain_shapes
from sparring.games.kit.state import Field, Match
from sparring.games.spec import MOTION
from sparring.games.view import (
    AWAY,
    JUMP,
    Aims,
    Bodies,
    Fields,
    Label,
    Line,
    Polygon,
    Rectangle,
    Renderer,
    Shape,
    shortest,
)

NAME_HEIGHT = 44  # pixels above a player
LEAST_PIXELS = 32  # the usual size of an x that counts pixels, and not a board's cells
LONGEST_STEP = 0.2  # of the world's shorter side, in a decision, for a thing with no velocity


class KitRenderer(Renderer):
    def __init__(self, game: Game, match_of: Callable[..., Match]) -> None:
        """`match_of` is `KitGame.match`."""
        super().__init__(game)
        assert isinstance(game, Declaration)
        self._declared: Declaration = game
        self._match_of, self._maps = match_of, list[Maps]()
        self.bindings = game.controls or ()
        self._rows = game.columns["player"] | game.columns["match"], game.columns["projectile"]
        self._places = [_places(fields) for fields in self._rows]
        self.place, self._shot_place = (places.get("") for places in self._places)

    def on(self, map_document: str) -> "KitRenderer":
        view = copy.copy(self)
        view._maps = [self.game.read_maps([map_document], "the replay")]
        return view

    def alive(self, players_F: Fields) -> np.typing.NDArray[np.bool_]:
        return players_F[..., self.place[0]] != AWAY if self.place else super().alive(players_F)

    def draw(
        self,
        players_SF: Fields,
        projectiles_AF: Fields,
        names: list[str],
        frame: Rectangle | None = None,
        aims: Aims | None = None,
    ) -> list[Shape]:
        """A row of players may go on with the private fields, which are otherwise drawn as 0."""
        declared, width = self._declared, len(self._rows[0])
        private_SF = np.zeros((len(names), len(declared.columns["private"])), np.float32)
        private_SF[:, : players_SF.shape[1] - width] = players_SF[:, width:]
        rows = players_SF[:, :width].copy(), projectiles_AF.copy(), private_SF
        match = self._match_of(*rows, *self._maps, size=frame[2:] if frame else None)
        # They are the simulator's own arrays, and plain Python could write to them.
        match = match._replace(teams=match.teams.copy(), tiles=match.tiles.copy())
        if declared.draw:
            shapes = self._drawn(declared.draw, match)
        else:
            shapes = plain_shapes(declared, match, names, self.place, self._shot_place)
        if not self.place:
            return shapes
        places = players_SF[:, self.place].tolist()
        named = zip(places, names, self.colours(len(names)), strict=True)
        shapes += [Label(x, y - NAME_HEIGHT, name, colour) for (x, y), name, colour in named]
        return shapes if self.alive(players_SF).all() else list(filter(_is_near, shapes))

    def glide(
        self, old: Bodies, new: Bodies, share: float, seconds: float, frame: Rectangle
    ) -> Bodies:
        """Whatever has an x and a y, as `ball_x` and `ball_y` do, unless it jumped."""
        now = old[0].copy(), old[1].copy()
        for now_NF, new_NF, fields, places in zip(now, new, self._rows, self._places, strict=True):
            there_N = now_NF.any(axis=1) & new_NF.any(axis=1)
            for stem, place in places.items():
                ends_2N2 = np.stack((now_NF[:, place], new_NF[:, place]))
                step_N2 = shortest(ends_2N2[1] - ends_2N2[0], frame)
                longest_N = np.full(len(now_NF), LONGEST_STEP * min(frame[2:]))
                if not stem and tuple(fields)[:4] == MOTION:
                    speeds_N = np.maximum(np.hypot(*now_NF[:, 2:4].T), np.hypot(*new_NF[:, 2:4].T))
                    longest_N = speeds_N * seconds + JUMP
                same_N = (
                    there_N & (ends_2N2 != AWAY).all((0, 2)) & (np.hypot(*step_N2.T) < longest_N)
                )
                now_NF[np.ix_(same_N, place)] += share * step_N2[same_N]
        return now

    def _drawn(self, draw: Callable[[Match], list[Shape]], match: Match) -> list[Shape]:
        try:
            shapes = list(draw(match))
            if not all(isinstance(shape, Shape) for shape in shapes):
                raise SparringError("it must return a list of shapes")
        except Exception as error:  # a plug-in's own code may raise anything
            cause = describe_failure(error, draw.__module__)
            raise SparringError(f"game={self.game.spec.name}: draw failed: {cause}") from error
        return shapes


def _places(fields: Mapping[str, Field]) -> dict[str, tuple[int, int]]:
    """The columns of each x and y in pixels, by what their names begin with."""
    names, found = list(fields), {}
    for at, (name, field) in enumerate(fields.items()):
        stem, moves = name[:-1], at == 0 and tuple(names[:4]) == MOTION
        is_x = name == "x" or name.endswith("_x")
        if is_x and f"{stem}y" in fields and (moves or field.size >= LEAST_PIXELS):
            found[stem] = at, names.index(f"{stem}y")
    return found


def _is_near(shape: Shape) -> bool:
    """Whether it has nothing to do with a player who is AWAY."""
    points = shape.points if isinstance(shape, Line | Polygon) else [shape[:2]]
    return all(min(point) > AWAY / 2 for point in points)
