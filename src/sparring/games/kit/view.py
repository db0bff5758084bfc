"""Draws a kit game with its own `draw`."""

from collections.abc import Callable

import numpy as np

from sparring.core.failures import describe_failure
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.games.kit.match import Match
from sparring.games.view import Aims, Fields, Label, Rectangle, Renderer, Shape

Draw = Callable[[Match], list[Shape]]
NAME_HEIGHT = 44  # pixels above a player


class KitRenderer(Renderer):
    def __init__(self, game: Game, draw: Draw, size: tuple[int, int]) -> None:
        """`size` is the world's, where no frame is given."""
        super().__init__(game)
        self._draw, self._size, self._named = draw, size, game.spec.has_positions

    def draw(
        self,
        players_SF: Fields,
        projectiles_AF: Fields,
        names: list[str],
        frame: Rectangle | None = None,
        aims: Aims | None = None,
    ) -> list[Shape]:
        teams_S, size = np.array(self.game.teams(len(names))), frame[2:] if frame else self._size
        match = Match(players_SF.copy(), projectiles_AF.copy(), players_SF[:, :0], teams_S, *size)
        try:
            shapes = list(self._draw(match))
            if not all(isinstance(shape, Shape) for shape in shapes):
                raise SparringError("it must return a list of shapes")
        except Exception as error:  # a plug-in's own code may raise anything
            cause = describe_failure(error, self._draw.__module__)
            raise SparringError(f"game={self.game.spec.name}: draw failed: {cause}") from error
        if not self._named:
            return shapes
        named = zip(players_SF.tolist(), names, self.colours(len(names)), strict=True)
        return shapes + [
            Label(x, y - NAME_HEIGHT, name, colour) for (x, y, *_), name, colour in named
        ]
