"""Tank Royale behind the Wire interface. Sparring is the controller, and plays bots of its own."""

import itertools
from collections.abc import Callable, Generator

from sparring.agents.agent import Agent, is_agent
from sparring.core.devices import torch_threads
from sparring.core.files import user_path
from sparring.core.progress import Stage, finish
from sparring.core.source import EnvironmentConfig
from sparring.core.vec_env import EXTERNAL
from sparring.data.layout import Rows
from sparring.errors import SparringError, check_range
from sparring.games.tankroyale.spec import SPEC
from sparring.games.tankroyale.state import TWIN_DUEL, Setup
from sparring.live.event_loop import in_background
from sparring.live.interface import SERVER_BOT, Drift, LiveReport, Wire
from sparring.live.pilot import on_cpu
from sparring.live.tankroyale import link, observer
from sparring.live.tankroyale.directories import Directory, is_directory, read_directory
from sparring.live.tankroyale.drift import DriftCheck
from sparring.live.tankroyale.entrants import ANYBODY
from sparring.live.tankroyale.player import Player
from sparring.live.tankroyale.series import Series
from sparring.model.delay import Delayed
from sparring.model.networks.policy import Policy
from sparring.replays.replay import Keeper

Entry = list[Agent | Directory | str]  # a lone bot, or a team


class TankWire(Wire):
    scripted, export_format, counts = SPEC.scripted, "tankroyale", "rounds"
    server_module = "sparring.live.tankroyale.server"
    has_guests = can_watch = True

    def reach(self, url: str) -> str:
        return finish(in_background(lambda: link.reach(url)))

    def agent(self, name: str, load: Callable[[str], Agent]) -> Agent | None:
        """A bot directory, one of Sparring's agents, or else the name of a connected bot."""
        if is_directory(user_path(name)):
            read_directory(user_path(name))
        elif is_agent(name, SPEC) or name.lower() == SERVER_BOT or not self.settings.url:
            return super().agent(name, load)
        return Agent(name, EXTERNAL)

    def check_opponent(self, environment: EnvironmentConfig, agent: Agent | None) -> None:
        self._opponents(environment.max_ships, agent)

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
        """A match is a round, and a server plays one at a time."""
        self.game.check(environment)
        check_range("matches", matches, 1, 10**9)
        (ours, others), seeds = (
            self._opponents(environment.max_ships, teams[1]),
            itertools.count(seed),
        )
        entries = [*_fill([_entry(teams[0])], ours, together=ours > 1), *others]
        usual = self.game.teams(environment.max_ships)
        if keeper and sorted(map(len, entries)) != sorted(map(usual.count, set(usual))):
            raise SparringError("a replay cannot hold these teams: leave out replay.save")
        with torch_threads(1):
            sides = [
                [
                    Player(on_cpu(bot), next(seeds)) if isinstance(bot, Agent) else bot
                    for bot in entry
                ]
                for entry in entries
            ]
            setup = Setup(*map(float, environment.world_size))
            series = Series(self.game, url, setup, sides, matches, self.settings, keeper)
            return (yield from in_background(series.play, series.progress))

    def drift(self, url: str, with_maps: bool) -> Stage[Drift]:
        if with_maps:
            raise SparringError("game=tankroyale has no maps: leave out live.save_maps")
        self.reach(url)
        check = DriftCheck(url, self.settings.turns_a_second)
        yield from in_background(check.run, check.progress)
        return check.drift()

    def watch(self, url: str, seats: int) -> Generator[tuple[str, Rows] | None, None, None]:
        return observer.watch(self.game, url, seats)

    def bot_files(self, policy: Policy | Delayed, name: str) -> dict[str, bytes]:
        from sparring.live.tankroyale.export.files import bot_files

        return bot_files(policy, name)

    def _opponents(self, seats: int, agent: Agent | None) -> tuple[int, list[Entry]]:
        """How many seats team1 has, and the teams or lone bots that take the others."""
        named = [agent] if agent else [Agent(n, EXTERNAL) for n in self.settings.bots or [ANYBODY]]
        entries = list(map(_entry, named))
        ours = 2 if seats == TWIN_DUEL and sum(map(len, entries)) <= 2 else 1
        return ours, _fill(entries, seats - ours, together=ours > 1)


def _entry(agent: Agent) -> Entry:
    if agent.policy or agent.driver != EXTERNAL:
        return [agent]
    path = user_path(agent.name)
    return [*read_directory(path)] if agent.name and is_directory(path) else [agent.name]


def _fill(entries: list[Entry], seats: int, together: bool) -> list[Entry]:
    """All of them, and again in turn while seats are left."""
    found, more = list(entries), itertools.cycle(entries)
    while (count := sum(map(len, found))) < seats:
        found.append(next(more))
    if count > seats:
        raise SparringError(
            f"{count} bots do not fit the {seats} seats that they have: set environment.max_ships, "
            f"which is {TWIN_DUEL} for a twin duel"
        )
    return [list(itertools.chain(*found))] if together else found
