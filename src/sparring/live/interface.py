"""What a game's wire code gives the rest of Sparring.

It is registered under the entry point group `sparring.live`, by the game's name. A kit game that
registers none gets the link (docs/link.md).
"""

import pkgutil
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from sparring.agents.agent import Agent
from sparring.core.processes import Child
from sparring.core.progress import Stage
from sparring.core.source import EnvironmentConfig
from sparring.core.vec_env import EXTERNAL
from sparring.data.layout import Rows
from sparring.errors import SparringError, TemporaryError, check_range
from sparring.evaluation.results import MatchResult
from sparring.games.interface import Game
from sparring.games.kit.game import KitGame
from sparring.games.registry import game_names, load_game
from sparring.live.client import Client, Controller, PlainController
from sparring.live.series import LiveSeries, reach
from sparring.live.serve_job import ServeJob
from sparring.model.delay import Delayed
from sparring.model.networks.policy import Policy
from sparring.replays.replay import Keeper

if TYPE_CHECKING:  # every command imports this module, and few need aiohttp
    from aiohttp import web

    from sparring.live.bot_proxy import BotService
    from sparring.live.guard import Guard

SERVER_BOT = "server_bot"  # as team2: the bot that the server's own "add bot" route spawns
START_SECONDS = 300  # a server's first start compiles the rules, perhaps beside a training run
LINK = "sparring.live.link.wire:LinkWire"  # named as an entry point is, since it imports this file


@dataclass
class LiveConfig:
    url: str | None = None  # None starts an embedded server
    rooms: int = 24  # the most matches at once
    save_maps: str | None = None  # a folder, into which mode=verify copies the server's maps
    tolerance: float = 2e-6  # of a field's size, by which mode=verify lets a linked game differ
    # For a server that others' bots connect to, and that is paced by turns.
    bots: list[str] = field(default_factory=list)  # opponents, in place of team2
    turns_a_second: int = -1  # at most; -1 is no limit
    turn_seconds: float = 0.03  # that a bot has to answer in

    def check(self) -> None:
        check_range("live.rooms", self.rooms, 1, 64)
        check_range("live.tolerance", self.tolerance, 1e-6, 0.1)
        check_range("live.turn_seconds", self.turn_seconds, 0.001, 10)
        if self.turns_a_second != -1:
            check_range("live.turns_a_second", self.turns_a_second, 1, 100_000)


@dataclass(frozen=True)
class Lobby:
    app: "web.Application"  # the site adds its own routes
    run: Callable[[], Coroutine[Any, Any, object]]  # plays the rooms, until it is cancelled
    files: Path  # a folder that is served over the site's own, whose `game.js` adds views


@dataclass(frozen=True)
class LiveReport:
    server: str  # the kind of server that was met, in a few words
    results: list[MatchResult]
    voided: int  # matches lost to a dropped connection, and played again
    late_decisions: float = 0.0  # the share that was missed, or sent later than training assumes
    voided_late: int = 0  # matches stopped because decisions were late, and played again
    rooms: int = 0  # the most at once that were on time
    has_winner: bool = True  # if not, a result's `kills` are the score, and the rest means nothing


@dataclass(frozen=True)
class RuleCheck:
    rule: str
    unit: str
    server: float | None  # None if the probes never saw the rule at work
    simulator: float
    tolerance: float
    samples: int
    needs_a_map: bool  # on which it can be seen, so not seeing it is no fault

    @property
    def agrees(self) -> bool:
        return self.server is not None and abs(self.server - self.simulator) <= self.tolerance


@dataclass(frozen=True)
class Drift:
    server: str
    rules: list[RuleCheck]
    ticks: int  # of one player or projectile, replayed from the server's state before each
    ticks_matched: int
    required_share: float
    maps: dict[str, str]  # the text of a map file, by the server's name for the map
    differences: Sequence[str] = ()  # the first few, where a check goes by ticks and not by rules
    rounds: tuple[int, int] | None = None  # that were played whole, and that matched


class Wire:
    """A subclass need only name its `client`. All else is optional."""

    client: type[Client]  # unless it has a `reach` and a `play` of its own
    # Our own server, as a child process. It takes a free loopback port, and replies with its URL.
    server_module: str | None = None
    scripted: tuple[str, ...] = ()  # the scripted players that its `controller` can play
    counts = "match-seconds"  # the unit of the progress of `play`
    has_guests = False  # others' bots, which `live.bots` names
    can_watch = False
    can_train = False  # its rewards are kills and deaths, which its view reads from the states
    export_format: str | None = None  # of `bot_files`

    def __init__(self, game: Game) -> None:
        self.game, self.settings = game, LiveConfig()

    def agent(self, name: str, load: Callable[[str], Agent]) -> Agent | None:
        """None is SERVER_BOT. `load` gives one of Sparring's own."""
        return None if name.lower() == SERVER_BOT else load(name)

    def controller(self, rows: int, seats: int, seed: int) -> Controller:
        return PlainController(self.game, rows, seats)

    def reach(self, url: str) -> str:
        """The kind of server at `url`. Raises SparringError, within seconds, if there is none."""
        return reach(self.client(url))

    def play(
        self,
        url: str,
        environment: EnvironmentConfig,
        teams: tuple[Agent, Agent | None],
        matches: int,
        rooms: int,
        seed: int,
        keeper: Keeper | None = None,
    ) -> Stage[LiveReport]:
        """Play in real time, up to `rooms` matches at once. None is SERVER_BOT.

        No result is of a match whose decisions were late. Progress counts seconds of play, over
        all matches.
        """
        self.game.check(environment)
        LiveConfig(url, rooms).check()
        check_range("matches", matches, 1, 10**9)
        for agent in teams:
            self.check_agent(agent)
        seated, client = (teams[0], teams[1] or Agent(SERVER_BOT, EXTERNAL)), self.client(url)
        series = LiveSeries(
            self.game, self.controller, client, environment, seated, matches, seed, keeper
        )
        threads = torch.get_num_threads()
        # A batch this small gains nothing from a second thread, and would wait for a busy core.
        torch.set_num_threads(1)
        try:
            results = yield from series.play(rooms)
        finally:
            torch.set_num_threads(threads)
        late = series.late_decisions, series.voided_late, series.kept_up
        has_winner = self.game.has_winner(environment.max_ships)
        return LiveReport(series.server, results, series.dropped, *late, has_winner)

    def check_opponent(self, environment: EnvironmentConfig, agent: Agent | None) -> None:
        """Refuse, before any training, what `play` would."""
        self.check_agent(agent)

    def check_agent(self, agent: Agent | None) -> None:
        if agent and agent.policy is None and agent.name not in self.scripted:
            raise SparringError(
                f"game={self.game.spec.name} cannot play the scripted {agent.name} on a live "
                f"server: use a trained bot, or {SERVER_BOT} as the opponent"
            )

    @contextmanager
    def embedded_server(self) -> Iterator[str]:
        """Gives its URL."""
        if self.server_module is None:
            raise SparringError(f"game={self.game.spec.name} has no embedded server: give live.url")
        with Child(self.server_module) as child:
            if (url := child.receive(START_SECONDS)) is None:
                raise TemporaryError(
                    f"the embedded server did not start within {START_SECONDS} s: "
                    "free some CPU, or set live.url"
                )
            yield url

    def drift(self, url: str, with_maps: bool) -> Stage[Drift]:
        """Play probes on a server, and measure its rules. Progress counts rooms."""
        raise SparringError(
            f"game={self.game.spec.name} has no drift check: mode=validate plays on its server"
        )

    def watch(self, url: str, seats: int) -> Generator[tuple[str, Rows] | None, None, None]:
        """With `can_watch`: the map and the rows of each match that others play, without end.

        While it waits it yields None, several times a second.
        """
        raise SparringError(f"game={self.game.spec.name} cannot watch a server")

    def bot_files(self, policy: Policy | Delayed, name: str) -> dict[str, bytes]:
        """With an `export_format`: the files of a bot that plays on the server by itself."""
        raise SparringError(f"game={self.game.spec.name} has no format of its own")

    def lobby(self, job: ServeJob, guard: "Guard", bots: "BotService") -> Lobby | None:
        """A server in this process, on which people play from the site."""
        return None


def has_wire(game: str) -> bool:
    return game in entry_points(group="sparring.live").names


def has_link(game: str) -> bool:
    return not has_wire(game) and game in game_names() and isinstance(load_game(game), KitGame)


def has_server(game: str, url: str | None) -> bool:
    """Whether there is one to play on: that of `live.url`, or else an embedded one."""
    if has_wire(game):
        return bool(url or load_wire(game).server_module)
    return bool(url) and has_link(game)


def load_wire(game: str, settings: LiveConfig | None = None) -> Wire:
    if has_wire(game):
        kind = entry_points(group="sparring.live")[game].load()
    elif has_link(game):
        kind = pkgutil.resolve_name(LINK)
    else:
        raise SparringError(f"game={game} has no live server: use mode=evaluate")
    wire: Wire = kind(load_game(game))
    wire.settings = settings or LiveConfig()
    if wire.settings.bots and not wire.has_guests:
        raise SparringError(f"game={game} has no live.bots: give team2")
    return wire
