"""Our bots in one room, and what they remember of it.

Shapes: S seats.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sparring.agents.agent import Agent
from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import Map
from sparring.live.towerfall.bots.lookout import Lookout
from sparring.live.towerfall.room import Seat
from sparring.model.networks.policy import Actor, RecurrentState


def _new_private() -> NDArray[np.float32]:
    private_F = np.zeros(len(s.PRIVATE_FIELDS), np.float32)
    private_F[s.SINCE_SHOT] = s.RESPAWN_SECONDS
    return private_F


@dataclass(eq=False)
class Bot:
    name: str
    room_code: str
    agent: Agent
    seat: Seat
    # Whoever knows the id can remove the bot through the real server, from any room.
    id: str = field(default_factory=lambda: f"bot_{secrets.token_hex(12)}")
    private_F: NDArray[np.float32] = field(default_factory=_new_private)
    decisions: int = 0
    reconnects: int = 0


class Party:
    def __init__(self, size: tuple[int, int], on_state: Callable[["Party", float], None]) -> None:
        self.lookout = Lookout(lambda now: on_state(self, now), time.perf_counter())
        self.bots: list[Bot] = []
        self.layout: Map | None = None
        # As of the last `take_seats`:
        self.playing: list[Bot] = []  # in the first seats
        self.ids: list[str] = []
        self.memories: dict[Actor, RecurrentState] = {}  # each of one match
        self._size = size

    def choose_reader(self) -> None:
        """All are sent the same states, so only one connection is parsed."""
        connected = [bot.seat for bot in self.bots if bot.seat.connected]
        if connected and not any(seat.mirror for seat in connected):
            for bot in self.bots:
                bot.seat.mirror = self.lookout if bot.seat is connected[0] else None

    def take_seats(self) -> bool:
        """Seat whoever is in the room now. False if there is nothing to decide."""
        players = self.lookout.players
        if self.lookout.cells is None:
            return False
        self.layout = self.layout or self.lookout.layout("live", self._size)
        self.playing = [bot for bot in self.bots if bot.seat.id in players]
        # The real server admits any number of players. Past the limit, the last to come go unseen.
        ids = list(dict.fromkeys([*(b.seat.id for b in self.playing), *players]))[: s.MAX_PLAYERS]
        policies = {bot.agent.policy for bot in self.playing if bot.agent.policy is not None}
        if ids != self.ids or policies != self.memories.keys():
            self.memories = {policy: self._carry_over(policy, ids) for policy in policies}
            self.ids = ids
        return any(bot.seat.connected for bot in self.playing)

    def _carry_over(self, policy: Actor, ids: list[str]) -> RecurrentState:
        """What is remembered of a player follows it to its new seat."""
        memory = policy.initial_state(1, len(ids))
        if policy in self.memories:
            stayed = [key for key in ids if key in self.ids]
            before, after = ([order.index(key) for key in stayed] for order in (self.ids, ids))
            for new_S, old_S in zip(memory, self.memories[policy], strict=True):
                new_S[after] = old_S[before]
        return memory
