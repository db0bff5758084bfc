"""Paints matches, each on its own map."""

import functools
from collections.abc import Callable
from typing import Any

from sparring.envs.copies import Shared
from sparring.envs.observations import Array

KEPT_BACKDROPS = 32


class Pictures:
    def __init__(self, shared: Shared, names: list[str]) -> None:
        from sparring.viewer.painter import Painter  # which imports matplotlib

        @functools.lru_cache(KEPT_BACKDROPS)
        def painter(index: int) -> Callable[[Array, Array], Array]:
            own = view.on(shared.maps.documents()[index])
            paint = Painter(own.backdrop(shared.maps, index)).paint
            return lambda players, flying: paint(own.draw(players, flying, names))

        view = shared.game.view()
        self._shared, self._names, self._painter = shared, names, painter

    def __reduce__(self) -> tuple[Any, ...]:
        return Pictures, (self._shared, self._names)

    def __call__(self, map_ids: Array, players_M: Array, projectiles_M: Array) -> tuple[Array, ...]:
        """Height, width and RGB, for each match."""
        return tuple(
            self._painter(index)(players, flying)
            for index, players, flying in zip(map_ids, players_M, projectiles_M, strict=True)
        )
