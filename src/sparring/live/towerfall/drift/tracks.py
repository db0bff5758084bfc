"""Keeps every state that a room's players and arrows pass through."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from sparring.games.towerfall.maps import Map
from sparring.games.towerfall.remote import NO_MAP
from sparring.live.towerfall.mirror import Arrow, Mirror, Player


class Tracks(Mirror):
    def __init__(self) -> None:
        super().__init__()
        self.map: Map = NO_MAP
        self.of_players: dict[str, list[Player]] = defaultdict(list)
        self.of_arrows: dict[str, list[Arrow]] = defaultdict(list)
        self.keyed: list[tuple[float, float]] = []  # the stamps between which a key took effect
        self.last_seen: dict[str, float] = {}  # the newest stamp while each arrow was in play
        self.full_states = 0
        self.news = asyncio.Event()

    def read(self, text: str, now: float) -> None:
        cells = self.cells
        super().read(text, now)
        self.full_states += self.cells is not cells
        for key, player in self.players.items():
            if not (walk := self.of_players[key]) or player.stamp > walk[-1].stamp:
                walk.append(player)
        for key, arrow in self.arrows.items():
            self.last_seen[key] = self.newest
            if not (flight := self.of_arrows[key]) or arrow.stamp > flight[-1].stamp:
                flight.append(arrow)
        self.news.set()

    def player_steps(self) -> Iterator[tuple[Player, Player]]:
        """Each state of a living player, with its next."""
        for walk in self.of_players.values():
            yield from ((old, new) for old, new in pairwise(walk) if not (old.dead or new.dead))

    def unkeyed_steps(self) -> Iterator[tuple[Player, Player]]:
        for old, new in self.player_steps():
            if not any(new.stamp > start and old.stamp < end for start, end in self.keyed):
                yield old, new

    def arrow_steps(self) -> Iterator[tuple[Arrow, Arrow]]:
        """Each state of a flying arrow, with its next."""
        for flight in self.of_arrows.values():
            yield from ((old, new) for old, new in pairwise(flight) if not old.grounded)

    def free_steps(self) -> Iterator[tuple[Player | Arrow, Player | Arrow]]:
        """Those of every body that nothing but the physics moved."""
        yield from self.unkeyed_steps()
        yield from self.arrow_steps()
