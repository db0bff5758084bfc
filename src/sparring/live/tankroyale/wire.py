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
from sparring.games.tankroyale.state import Setup
from sparring.live.event_loop import in_background
from sparring.live.interface import SERVER_BOT, Drift, LiveReport, Wire
from sparring.live.pilot import on_cpu
from sparring.live.tankroyale import link, observer
from sparring.live.tankroyale.directories import Directory, is_directory, read_directory
from sparring.live.tankroyale.drift import DriftCheck
from sparring.live.tankroyale.entrants import ANYBODY, Side
from sparring.live.tankroyale.player import Player
from sparring.live.tankroyale.series import Series
from sparring.model.networks.policy import Policy
from sparring.replays.replay import Keeper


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

    def check_agent(self, agent: Agent | None) -> None:
        """It plays them all."""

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
        seats, named, seeds = environment.max_ships, self.settings.bots, itertools.count(seed)
        ours = 1 if len(named) == seats - 1 else self.game.teams(seats).count(0)
        if len(named) > seats - ours:
            raise SparringError(
                f"live.bots lists {len(named)}, for {seats - ours} seats: "
                "raise environment.max_ships"
            )

        def side(agent: Agent | None, count: int) -> Side:
            if agent and (agent.policy or agent.driver != EXTERNAL):
                return Side([Player(on_cpu(agent), next(seeds)) for _ in range(count)], ours > 1)
            guests = [
                bot
                for name in ([agent.name] if agent else named or [ANYBODY])
                for bot in _guests(name)
            ]
            if len(guests) > count:
                raise SparringError(
                    f"a team of {len(guests)} has no seats here: "
                    "a twin duel is environment.max_ships=4"
                )
            return Side(list(itertools.islice(itertools.cycle(guests), count)), ours > 1)

        with torch_threads(1):
            sides = side(teams[0], ours), side(teams[1], seats - ours)
            setup = Setup(*map(float, environment.world_size))
            series = Series(
                self.game, url, setup, sides, matches, self.settings.turns_a_second, keeper
            )
            return (yield from in_background(series.play, series.progress))

    def drift(self, url: str, with_maps: bool) -> Stage[Drift]:
        if with_maps:
            raise SparringError("game=tankroyale has no maps: leave out live.save_maps")
        self.reach(url)
        check = DriftCheck(url)
        yield from in_background(check.run, check.progress)
        return check.drift()

    def watch(self, url: str, seats: int) -> Generator[tuple[str, Rows] | None, None, None]:
        return observer.watch(self.game, url, seats)

    def bot_files(self, policy: Policy, name: str) -> dict[str, bytes]:
        from sparring.live.tankroyale.export.files import bot_files

        return bot_files(policy, name)


def _guests(name: str) -> list[Directory] | list[str]:
    return read_directory(user_path(name)) if name and is_directory(user_path(name)) else [name]
