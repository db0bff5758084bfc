"""What a game's wire code gives the rest of Sparring.

It is registered under the entry point group `sparring.live`, by the game's name.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import entry_points

from sparring.agents.agent import Agent
from sparring.errors import SparringError, check_range
from sparring.evaluation.results import MatchResult
from sparring.games.interface import EnvironmentConfig
from sparring.progress import Stage

SERVER_BOT = "server_bot"  # as team2: the bot that the server's own "add bot" route spawns


@dataclass
class LiveConfig:
    url: str | None = None  # None starts an embedded server
    rooms: int = 24  # matches at once

    def check(self) -> None:
        check_range("live.rooms", self.rooms, 1, 64)


@dataclass(frozen=True)
class LiveReport:
    server: str  # the kind of server that was met, in a few words
    results: list[MatchResult]
    voided: int  # matches lost to a dropped connection, and played again
    late_decisions: float = 0.0  # the share that was missed, or sent later than training assumes


class Wire(ABC):
    @abstractmethod
    def embedded_server(self) -> AbstractContextManager[str]:
        """Run our own server in another process, on a free loopback port. Gives its URL."""

    @abstractmethod
    def reach(self, url: str) -> str:
        """The kind of server at `url`. Raises SparringError, within seconds, if there is none."""

    @abstractmethod
    def play(
        self,
        url: str,
        environment: EnvironmentConfig,
        teams: tuple[Agent, Agent | None],
        matches: int,
        rooms: int,
        seed: int,
    ) -> Stage[LiveReport]:
        """Play in real time, `rooms` matches at once. None is SERVER_BOT.

        Progress counts seconds of play, over all matches.
        """


def has_wire(game: str) -> bool:
    return game in entry_points(group="sparring.live").names


def load_wire(game: str) -> Wire:
    if not has_wire(game):
        raise SparringError(f"game={game} has no live server: use mode=evaluate")
    wire: Wire = entry_points(group="sparring.live")[game].load()()
    return wire
