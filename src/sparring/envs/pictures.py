"""Paints matches, each on its own map."""

import functools
from typing import Any

from sparring.envs.copies import Shared
from sparring.envs.observations import Array

KEPT_BACKDROPS = 32


class Pictures:
    def __init__(self, shared: Shared, names: list[str]) -> None:
        from sparring.viewer.painter import Painter  # which imports matplotlib

        @functools.lru_cache(KEPT_BACKDROPS)
        def painter(index: int) -> Painter:
            return Painter(self._view.backdrop(shared.maps, index))

        self._shared, self._names = shared, names
        self._view, self._painter = shared.game.view(), painter

    def __reduce__(self) -> tuple[Any, ...]:
        return Pictures, (self._shared, self._names)

    def __call__(self, map_ids: Array, players_M: Array, projectiles_M: Array) -> tuple[Array, ...]:
        """Height, width and RGB, for each match."""
        return tuple(
            self._painter(index).paint(self._view.draw(players, flying, self._names))
            for index, players, flying in zip(map_ids, players_M, projectiles_M, strict=True)
        )
