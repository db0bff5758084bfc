"""Paints matches, each on its own map."""

import functools

from sparring.core.source import Maps
from sparring.envs.observations import Array, Moment
from sparring.games.view import Renderer
from sparring.viewer.painter import Painter

KEPT_BACKDROPS = 32


class Pictures:
    def __init__(self, view: Renderer, maps: Maps, names: list[str]) -> None:
        @functools.lru_cache(KEPT_BACKDROPS)
        def painter(index: int) -> Painter:
            return Painter(view.backdrop(maps, index))

        self._view, self._painter, self._names = view, painter, names

    def __call__(self, moment: Moment) -> tuple[Array, ...]:
        each = zip(moment.map_ids.tolist(), moment.players, moment.projectiles, strict=True)
        return tuple(
            self._painter(index).paint(self._view.draw(players, projectiles, self._names))
            for index, players, projectiles in each
        )
