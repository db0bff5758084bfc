"""The HTTP routes, with the real server's statuses and field names."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.connection import Connection
from sparring.live.towerfall.server.limits import Fields, Refusal
from sparring.live.towerfall.server.maps import MAPS
from sparring.live.towerfall.server.members import Member
from sparring.live.towerfall.server.room import Json, Room, timestamp

JOIN = "/api/joinGame"


def make_app(arena: Arena) -> web.Application:
    routes = Routes(arena)
    app = web.Application(middlewares=[_refusals], client_max_size=limits.MAX_MESSAGE_BYTES)
    app.add_routes(
        [
            web.get("/health", routes.health),
            web.get("/api/maps", routes.maps),
            web.post("/api/createGame", routes.create),
            web.post(JOIN, routes.join),
            web.get("/api/rooms/{room}/state", routes.state),
            web.get("/api/rooms/{room}/stats", routes.stats),
            web.post("/api/rooms/{room}/bots", routes.add_bot),
            web.get("/ws", routes.websocket),
        ]
    )
    app.on_shutdown.append(routes.drop_connections)
    return app


@asynccontextmanager
async def serving(app: web.Application) -> AsyncIterator[str]:
    """Listen on a free loopback port. Gives the URL."""
    # No access log: a token may stand in a request's query.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@web.middleware
async def _refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPRequestEntityTooLarge:
        reason, status = f"A request holds at most {limits.MAX_MESSAGE_BYTES} bytes", 413
    except Refusal as refusal:
        reason, status = str(refusal), refusal.status
    extra = {"isSpectator": False} if request.path == JOIN else {}
    return web.json_response({"success": False, **extra, "error": reason}, status=status)


class Routes:
    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._connections: set[Connection] = set()

    async def health(self, _: web.Request) -> web.Response:
        now = timestamp(time.monotonic())
        return web.json_response({"status": "ok", "timestamp": now, "server": "sparring"})

    async def maps(self, _: web.Request) -> web.Response:
        maps = [
            {"type": key, "name": each.name, "canvas_size_x": width, "canvas_size_y": height}
            for key, each in sorted(MAPS.items())
            for width, height in [each.size]
        ]
        return web.json_response({"maps": maps})

    async def create(self, request: web.Request) -> web.Response:
        body = Fields.parse(await request.read())
        player, name = body.text("playerName"), body.text("roomName")
        if not player or not name:
            raise Refusal("PlayerName and RoomName are required")
        if (map_type := body.text("mapType")) not in MAPS:
            raise Refusal(f"mapType '{map_type}' is unknown: use one of {', '.join(sorted(MAPS))}")
        room = self._arena.open(name, map_type, _training(body))
        reply = _admission(room, room.join(player, spectator=False))
        return web.json_response({**reply, "roomName": name, "roomPassword": room.password})

    async def join(self, request: web.Request) -> web.Response:
        body = Fields.parse(await request.read())
        player, code, password = map(body.text, ("playerName", "roomCode", "roomPassword"))
        if not (player and code and password):
            raise Refusal("PlayerName, RoomCode and RoomPassword are required")
        if (room := self._arena.find(code.upper())) is None:
            raise Refusal("Room not found", 404)
        if password.upper() != room.password:
            raise Refusal("invalid room password", 500)  # the real server's status
        spectator = body.flag("isSpectator")
        reply = _admission(room, room.join(player, spectator))
        return web.json_response({**reply, "isSpectator": spectator})

    async def state(self, request: web.Request) -> web.Response:
        room = self._room(request)
        fields = {"timestamp": timestamp(time.monotonic()), "objectStates": room.objects()}
        return web.json_response({"success": True, "roomId": room.id, **fields})

    async def stats(self, request: web.Request) -> web.Response:
        room = self._room(request)
        return web.json_response({"success": True, "roomId": room.id, "playerStats": room.stats()})

    async def add_bot(self, request: web.Request) -> web.Response:
        self._room(request)
        raise Refusal("The embedded server has no bot service", 503)

    async def websocket(self, request: web.Request) -> web.WebSocketResponse:
        if len(self._connections) >= limits.MAX_CONNECTIONS:
            raise Refusal(f"The server holds at most {limits.MAX_CONNECTIONS} connections", 503)
        self._connections.add(connection := Connection(self._arena, request))
        try:
            return await connection.serve()
        finally:
            self._connections.discard(connection)

    async def drop_connections(self, _: web.Application) -> None:
        for connection in list(self._connections):
            connection.drop()

    def _room(self, request: web.Request) -> Room:
        """The room in the path, if the request has the token of someone in it."""
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        token = request.query.get("playerToken") or request.headers.get("X-Player-Token")
        if not (token := token or (bearer if scheme == "Bearer" else "")):
            raise Refusal("A token is required: use X-Player-Token, Bearer or ?playerToken=", 401)
        if (room := self._arena.rooms.get(request.match_info["room"])) is None:
            raise Refusal("Room not found", 404)
        if not any(member.has_token(token) for member in room.members.values()):
            raise Refusal("Player token is not authorized for this room", 403)
        room.visited = time.monotonic()
        return room


def _training(body: Fields) -> Json:
    """A training room's options that are set. As on the real server, none speeds up the game."""
    if not body.flag("trainingMode"):
        return {}
    options = {
        "trainingMode": True,
        "tickMultiplier": body.number("tickMultiplier", 1, 20),
        "maxGameDurationSec": body.number("maxGameDurationSec", 0, 3600),
        "disableRespawnTimer": body.flag("disableRespawnTimer"),
        "maxKills": body.number("maxKills", 0),
    }
    return {key: value for key, value in options.items() if value}


def _admission(room: Room, member: Member) -> Json:
    return {
        "success": True,
        "playerId": member.id,
        "playerToken": member.token,
        "roomId": room.id,
        "roomCode": room.code,
        "canvasSizeX": room.layout.size[0],
        "canvasSizeY": room.layout.size[1],
        **room.training,
    }
