"""Our bots in one room, what they remember of it, and what the service needs of a protocol.

Shapes: S seats, A projectile slots, F fields.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from sparring.agents.agent import Agent
from sparring.games.view import Fields
from sparring.live.client import Client
from sparring.model.networks.policy import Actor, RecurrentState


class BotSeat(Protocol):
    """A player of ours, and its connection."""

    room_id: str

    @property
    def id(self) -> str: ...

    @property
    def heard(self) -> float:
        """When its last message came."""

    @property
    def connected(self) -> bool: ...

    async def act(self, player_F: list[float], inputs_F: list[float], /) -> bool:
        """Send what `Controller.decide` made of that player. Returns whether it could act."""

    async def leave(self) -> None: ...


@dataclass(eq=False)
class RoomBot:
    name: str
    room_code: str
    agent: Agent
    seat: BotSeat
    # Whoever knows the id can remove the bot through the real server, from any room.
    id: str = field(default_factory=lambda: f"bot_{secrets.token_hex(12)}")
    private_F: Fields | None = None  # after its first decision
    decisions: int = 0
    reconnects: int = 0


class Party(ABC):
    """A protocol's subclass follows the room, and calls `on_state` with each newer state."""

    players: dict[str, Any]  # by id
    newest: float  # the last state's time, on the game's clock
    layout: Any = None  # its map, as `Controller.begin` takes it, once that is known
    waits = False  # the server waits for its players, so each state given to `on_state` is due

    def __init__(self, on_state: Callable[["Party", float], None]) -> None:
        self.on_state = on_state
        self.bots: list[RoomBot] = []
        # As of the last `take_seats`:
        self.playing: dict[int, RoomBot] = {}  # by seat
        self.ids: list[str] = []
        self.states: dict[Actor, RecurrentState] = {}  # each of one match

    @abstractmethod
    def seating(self) -> list[str]:
        """Each seat's player. In a game of teams, the seat decides the team."""

    @abstractmethod
    def age(self, now: float) -> float:
        """Of the newest state, in seconds."""

    @abstractmethod
    def write(self, ids: list[str], now: float, players_SF: Fields, shots_AF: Fields, /) -> None:
        """Fill a row of a Snapshot, with these players in its seats."""

    @abstractmethod
    async def connect(self, seat: Any) -> None:
        """For the first time, or again. Raises Voided, or Refused if no other try would work."""

    @abstractmethod
    async def tend(self, seat: Any, now: float) -> str | None:
        """A few times a second, for each seat. Returns the ending, if the bots should all go."""

    def write_private(self, private_SF: Fields) -> None:
        """Where the server tells those fields, and they are not the controller's own."""
        return

    def doze(self, seconds: float) -> None:
        """No state is needed for this long, so they may wait in the socket."""
        return

    def remove(self, bot: RoomBot) -> None:
        self.bots.remove(bot)

    def take_seats(self) -> bool:
        """Seat whoever is in the room now. False if there is nothing to decide."""
        if self.layout is None:
            return False
        ids, ours = self.seating(), {bot.seat.id: bot for bot in self.bots}
        self.playing = {seat: ours[key] for seat, key in enumerate(ids) if key in ours}
        policies = {b.agent.policy for b in self.playing.values() if b.agent.policy is not None}
        if ids != self.ids or policies != self.states.keys():
            self.states = {policy: self._carry_over(policy, ids) for policy in policies}
            self.ids = ids
        return any(bot.seat.connected for bot in self.playing.values())

    def _carry_over(self, policy: Actor, ids: list[str]) -> RecurrentState:
        """What is remembered of a player follows it to its new seat."""
        state = policy.initial_state(1, len(ids))
        if policy in self.states:
            stayed = [key for key in ids if key in self.ids]
            before, after = ([order.index(key) for key in stayed] for order in (self.ids, ids))
            for new_S, old_S in zip(state, self.states[policy], strict=True):
                new_S[after] = old_S[before]
        return state


class BotClient(Client):
    """That of a protocol whose bots can join other people's rooms. Every failure is a Voided."""

    most_bots: int  # in a room
    stall_seconds: float  # of silence, after which a connection is taken for lost

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    async def join(self, code: str, password: str, name: str) -> BotSeat:
        """It is not yet connected. A room that does not exist is Refused with status 404."""

    @abstractmethod
    def party(self, seat: Any, on_state: Callable[[Party, float], None]) -> Party:
        """For the room of that seat."""
