"""Towerfall behind the Wire interface."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from sparring.agents.agent import Agent
from sparring.core.processes import Child
from sparring.core.progress import Progress, Stage, finish
from sparring.core.source import EnvironmentConfig
from sparring.errors import TemporaryError, check_range
from sparring.games.towerfall.game import Towerfall
from sparring.live.interface import Drift, Hosting, LiveConfig, LiveReport, Wire
from sparring.live.towerfall.api import Api, Server
from sparring.live.towerfall.background import in_background
from sparring.live.towerfall.drift.check import DriftCheck
from sparring.live.towerfall.hosting import host
from sparring.live.towerfall.series import Series
from sparring.replays.replay import Keeper

SERVER_MODULE = "sparring.live.towerfall.server"
START_SECONDS = 300  # a first start compiles the rules, perhaps beside a training run


class TowerfallWire(Wire):
    @contextmanager
    def embedded_server(self) -> Iterator[str]:
        with Child(SERVER_MODULE) as child:
            if (url := child.receive(START_SECONDS)) is None:
                raise TemporaryError(
                    f"the embedded server did not start within {START_SECONDS} s: "
                    "free some CPU, or set live.url"
                )
            yield url

    def reach(self, url: str) -> str:
        return _reach(url).kind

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
        Towerfall().check(environment)
        LiveConfig(url, rooms).check()
        check_range("matches", matches, 1, 10**9)
        server, threads = _reach(url), torch.get_num_threads()
        # A batch this small gains nothing from a second thread, and would wait for a busy core.
        torch.set_num_threads(1)
        try:
            series = Series(url, server, environment, teams, matches, seed, keeper)
            return (yield from series.play(rooms))
        finally:
            torch.set_num_threads(threads)

    def drift(self, url: str, with_maps: bool) -> Stage[Drift]:
        check = DriftCheck(url, _reach(url), with_maps)
        return in_background(check.run, check.progress)

    def serve(self, hosting: Hosting, say: Callable[[str], None]) -> None:
        torch.set_num_threads(1)  # the other core is the bot service's
        finish(in_background(lambda: host(hosting, say), lambda: Progress(0, 1)))


def _reach(url: str) -> Server:
    async def ask() -> Server:
        async with Api(url) as api:
            return await api.reach()

    return finish(in_background(ask, lambda: Progress(0, 1)))
