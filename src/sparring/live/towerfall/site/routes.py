"""The page's files and routes. Whatever shows more than a player's own room is behind the guard."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from sparring.errors import SparringError
from sparring.live.guard import Guard
from sparring.live.towerfall.server.access import admit
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.limits import Rate, Refusal
from sparring.live.towerfall.site.camera import save_take
from sparring.live.towerfall.site.screens import Screens
from sparring.live.towerfall.site.studio import Studio
from sparring.replays.storage import new_replay_path

FILES = Path(__file__).parent / "static"
# Not left to the system: Windows may call a script plain text, which no browser runs as a module.
TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_site(
    app: web.Application, arena: Arena, guard: Guard, out: Path, studio_command: Sequence[str]
) -> None:
    screens, studio, saves = Screens(arena), Studio(studio_command), Rate()

    def asking(question: str) -> Handler:
        async def ask(request: web.Request) -> web.Response:
            return await studio.ask(question, {**request.query, **request.match_info})

        return guard.private(ask)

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
        audience = screens.audiences.get(admit(arena, request)[0])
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
            web.get("/", _file(FILES / "index.html")),
            *(
                web.get(f"/page/static/{path.name}", _file(path))
                for path in FILES.iterdir()
                if path.suffix in TYPES
            ),
            web.get("/page/rooms", guard.private(rooms)),
            web.get("/page/rooms/{room}/screen", screens.serve),
            web.post("/page/rooms/{room}/replay", guard.private(save)),
            web.get("/page/agents", asking("agents")),
            web.get("/page/replays", asking("replays")),
            web.get("/page/runs", asking("runs")),
            web.get("/page/runs/{name:[^/]+}", asking("run")),
            web.post("/page/shows", asking("open")),
            web.get("/page/shows/{id}/{second:[0-9]{1,7}}", asking("frames")),
            web.delete("/page/shows/{id}", asking("close")),
        ]
    )
    app.cleanup_ctx.append(screens.running)
    app.on_shutdown.append(studio.close)


def _file(path: Path) -> Handler:
    text = path.read_text(encoding="utf-8")

    async def send(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=TYPES[path.suffix], headers=HEADERS)

    return send
