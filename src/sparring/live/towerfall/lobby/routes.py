"""The lobby's routes. Whatever shows more than a player's own room is behind the guard."""

import asyncio
from pathlib import Path

from aiohttp import web

from sparring.errors import SparringError
from sparring.live.guard import Guard
from sparring.live.requests import Rate, Refusal
from sparring.live.towerfall.lobby.camera import save_take
from sparring.live.towerfall.lobby.screens import Screens
from sparring.live.towerfall.server.arena import Arena
from sparring.replays.storage import new_replay_path

FILES = Path(__file__).parent / "static"


def add_lobby(app: web.Application, arena: Arena, guard: Guard, out: Path) -> None:
    screens, saves = Screens(arena), Rate()

    async def rooms(_: web.Request) -> web.Response:
        listing = [
            {
                "name": room.name,
                "code": room.code,
                "password": room.password,
                "map": room.layout.name,
                "players": [each.name for each in room.members.values() if each.seat is not None],
            }
            for room in arena.rooms.values()
        ]
        return web.json_response({"rooms": listing})

    async def save(request: web.Request) -> web.Response:
        audience = screens.audiences.get(arena.admit(request)[0])
        if not (takes := audience.camera.footage() if audience else []):
            raise Refusal(
                "Nothing has been filmed: a room is, while it has players and a page", 409
            )
        if saves.count() > 1:
            raise Refusal("Replays are saved once a second: try again", 429)
        saved = []
        for take in takes:
            path = new_replay_path(out, take.game.spec.name)
            try:
                await asyncio.to_thread(save_take, take, path)
            except SparringError as error:
                raise Refusal(str(error), 500) from None
            saved.append({"name": path.stem, "seconds": take.end - take.start, "names": take.names})
        return web.json_response({"replays": saved})

    app.add_routes(
        [
            web.get("/page/rooms", guard.private(rooms)),
            web.get("/page/rooms/{room}/screen", screens.serve),
            web.post("/page/rooms/{room}/replay", guard.private(save)),
        ]
    )
    app.cleanup_ctx.append(screens.running)
