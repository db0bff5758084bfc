"""A protocol's client, as the loop that plays its matches sees it.

Shapes: M rooms, S seats, A projectile slots, H action heads, F fields.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from sparring.core.progress import Result
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import TemporaryError
from sparring.games.interface import Game, GameObservation, Snapshot
from sparring.games.view import Fields

RETRY_PAUSES = (1.0, 2.0, 4.0)  # seconds; time for a crashed server to be restarted


class Voided(Exception):
    """A match cannot go on, but another try may work. The message holds no token."""


class Refused(Voided):
    """The server answered, and said no."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class LiveMatch(ABC):
    """In a room of its own on a server. Any method but `leave` may raise Voided."""

    # Once it is open:
    ids: list[str]  # each seat's player
    layout: Any  # its map, as `Controller.begin` takes it
    waits = False  # the server waits for our actions, so `turn` sets the pace, and not the clock
    timed = True  # late decisions void it
    # As of its newest state:
    over = False  # the game's own rules have ended it
    points: list[int] | None = None  # by seat, where the states tell those of a whole match

    @abstractmethod
    async def open(self) -> None:
        """Returns once every seat is taken."""

    @abstractmethod
    def write(self, now: float, *state: Fields) -> float | None:
        """Fill its row of a Snapshot's players, projectiles and private fields.

        Returns the state's age in seconds, or None while the server owes no newer one.
        """

    @abstractmethod
    async def send(self, players_SF: list[list[float]], inputs_SF: list[list[float]]) -> None:
        """For our seats, what `Controller.decide` made of those players."""

    @abstractmethod
    async def scores(self) -> dict[str, int]:
        """By player, strangers included. The team with the most wins."""

    @abstractmethod
    async def leave(self) -> None:
        """It is called whatever has happened."""

    async def turn(self) -> float:
        """With `waits`: the game's time, in seconds, once it is `over` or has a state to answer."""
        raise NotImplementedError

    def map_document(self) -> str:
        """For a replay: one of `Maps.documents()`."""
        return str(self.layout)


class Client(ABC):
    """For one server. Each `async with` block is on an event loop of its own."""

    def __init__(self, url: str) -> None:
        self.url = url

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        return None

    @abstractmethod
    async def reach(self) -> str:
        """As `Wire.reach`. It is called before any match."""

    @abstractmethod
    def match(self, number: int, ours: list[bool]) -> LiveMatch:
        """`ours` says, for each seat, whether we play it or the server's bot does."""


class Controller(Protocol):
    """The game's encoder and controller, without its physics, with a row for each room."""

    snapshot: Snapshot
    drivers: Tensor  # (M, S)

    def begin(self, row: int, layout: Any) -> None: ...

    def observe(self) -> GameObservation: ...

    def decide(self, actions_MSH: Tensor) -> Tensor:
        """Each seat's inputs to the server. Only EXTERNAL seats play `actions_MSH`."""


class PlainController:
    """For any game: a layout is a map's document, and the inputs are the actions themselves."""

    def __init__(self, game: Game, rows: int, seats: int) -> None:
        environment = replace(game.default_environment(), max_ships=seats, generated_maps=1)
        self._game, self._maps = game, game.maps(environment, 0, held_out=True)
        self._documents = self._maps.documents()
        simulator = game.simulator(environment, self._maps, SimulatorConfig(rows, 0))
        self.snapshot = Snapshot(*map(torch.clone, simulator.snapshot))
        self.drivers = simulator.drivers

    def begin(self, row: int, layout: str) -> None:
        if layout not in self._documents:
            self._maps = self._game.read_maps([*self._documents, layout], "the server")
            self._documents.append(layout)
        self.snapshot.map_ids[row] = self._documents.index(layout)

    def observe(self) -> GameObservation:
        return self._game.observe(self.snapshot, self._maps)

    def decide(self, actions_MSH: Tensor) -> Tensor:
        return actions_MSH


async def retried(work: Callable[[], Awaitable[Result]], what: str, way_out: str) -> Result:
    """Work that is Voided is tried again, a few times."""
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            return await work()
        except Voided as error:
            if not pauses:
                tries = len(RETRY_PAUSES) + 1
                raise TemporaryError(f"{what} failed {tries} times ({error}): {way_out}") from None
        await asyncio.sleep(pauses.pop(0))


async def in_time(step: Awaitable[Result], seconds: float) -> Result:
    try:
        async with asyncio.timeout(seconds):
            return await step
    except TimeoutError:
        raise Voided("no answer in time") from None
