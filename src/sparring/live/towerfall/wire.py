"""Towerfall behind the Wire interface, with every capability."""

from collections.abc import Callable
from pathlib import Path

from sparring.core.progress import Stage
from sparring.games.towerfall import state as s
from sparring.games.towerfall.remote import Remote
from sparring.games.towerfall.spec import SPEC
from sparring.live.bot_proxy import BotService
from sparring.live.bots.party import BotClient, Party
from sparring.live.event_loop import in_background
from sparring.live.guard import Guard
from sparring.live.interface import Drift, Lobby, Wire
from sparring.live.series import reach
from sparring.live.serve_job import ServeJob
from sparring.live.towerfall.api import REACH_SECONDS, Api
from sparring.live.towerfall.bots.lookout import Lookout
from sparring.live.towerfall.drift.check import DriftCheck
from sparring.live.towerfall.lobby.screens import FILES, add_lobby
from sparring.live.towerfall.match import STALL_SECONDS, Seat, TowerfallMatch
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.maps import served_maps
from sparring.live.towerfall.server.routes import make_app


class TowerfallClient(Api, BotClient):
    most_bots, stall_seconds = s.MAX_PLAYERS - 1, STALL_SECONDS

    def match(self, number: int, ours: list[bool]) -> TowerfallMatch:
        return TowerfallMatch(self, self.maps[number % len(self.maps)], ours)

    async def ping(self) -> None:
        await self.call("GET", "/health", seconds=REACH_SECONDS)

    async def join(self, code: str, password: str, name: str) -> Seat:
        body = {"playerName": name, "roomCode": code, "roomPassword": password}
        return Seat(self, await self.call("POST", "/api/joinGame", body))

    def party(self, seat: Seat, on_state: Callable[[Party, float], None]) -> Lookout:
        return Lookout(seat.view_size(), on_state)


class TowerfallWire(Wire):
    client, scripted = TowerfallClient, SPEC.scripted
    can_train = True
    server_module = "sparring.live.towerfall.server"

    def controller(self, rows: int, seats: int, seed: int) -> Remote:
        return Remote(rows, seats, seed)

    def drift(self, url: str, with_maps: bool) -> Stage[Drift]:
        client = TowerfallClient(url)
        check = DriftCheck(client, reach(client), with_maps)
        return in_background(check.run, check.progress)

    def lobby(self, job: ServeJob, guard: Guard, bots: BotService) -> Lobby:
        arena = Arena(served_maps(job.environment["maps"]))
        add_lobby(app := make_app(arena, guard, bots), arena, guard, Path(job.out))
        return Lobby(app, arena.run, FILES)
