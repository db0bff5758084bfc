"""The HTTP routes, with the real server's statuses and field names."""

import time

from aiohttp import web
from aiohttp.typedefs import Handler

from sparring.live.bot_proxy import BotService
from sparring.live.guard import SECRET_HEADER, Guard
from sparring.live.listening import kept
from sparring.live.requests import Fields, Json, Refusal, new_app
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.bots import BotRoutes
from sparring.live.towerfall.server.connection import Connection
from sparring.live.towerfall.server.members import Member, read_action
from sparring.live.towerfall.server.room import Room
from sparring.live.towerfall.server.spelling import EPOCH, timestamp

JOIN, ROOM = "/api/joinGame", "/api/rooms/{room}"
OPEN_TO_ALL = ("/health", "/api/maps")  # they take nothing up, and tell of no room
ALLOWED = {
    "Access-Control-Allow-Methods": "GET, POST, PATCH, DELETE, OPTIONS",
    "Access-Control-Allow-Headers": f"Content-Type, Authorization, X-Player-Token, {SECRET_HEADER}",
}


def make_app(
    arena: Arena, guard: Guard | None = None, service: BotService | None = None
) -> web.Application:
    """A route that is added later is closed to other web pages, and its Refusal becomes JSON."""
    guard, service = guard or Guard(), service or BotService()
    routes, bots = GameRoutes(arena), BotRoutes(arena, service)
    public = [
        web.get("/health", routes.health),
        web.get("/api/maps", routes.maps),
        web.get("/api/training/sessions", routes.sessions),
        web.post("/api/createGame", routes.create),
        web.post(JOIN, routes.join),
        web.get(f"{ROOM}/state", routes.state),
        web.get(f"{ROOM}/stats", routes.stats),
        web.post(f"{ROOM}/reset", routes.reset),
        web.post(f"{ROOM}/speed", routes.speed),
        web.post(f"{ROOM}/players/{{player}}/action", routes.action),
    ]
    private = [
        web.get("/api/bots/models", guard.private(bots.models)),
        web.get(f"{ROOM}/bots", guard.private(bots.listed)),
        web.post(f"{ROOM}/bots", guard.private(bots.add)),
        web.patch(f"{ROOM}/bots/{{bot}}", guard.private(bots.change)),
        web.delete(f"{ROOM}/bots/{{bot}}", guard.private(bots.remove)),
    ]
    is_public = {route.path: route in public for route in public + private}

    @web.middleware
    async def check_page(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in OPEN_TO_ALL:
            guard.check_page(request)
        return await handler(request)

    async def add_cors(request: web.Request, response: web.StreamResponse) -> None:
        path = getattr(request.match_info.route.resource, "canonical", "")
        if path not in is_public or not (origin := request.headers.get("Origin")):
            return
        trusted = guard.may_play(request) if is_public[path] else origin.lower() in guard.origins
        if trusted or path in OPEN_TO_ALL:
            response.headers.update({"Access-Control-Allow-Origin": origin, "Vary": "Origin"})
            if request.method == "OPTIONS":
                response.headers.update(ALLOWED)

    app = new_app({JOIN: {"isSpectator": False}})
    app.middlewares.insert(0, check_page)
    app.add_routes([*public, *private, web.get("/ws", routes.websocket)])
    app.add_routes([web.options(path, _preflight) for path in is_public])
    app.on_response_prepare.append(add_cors)
    app.on_shutdown.append(routes.drop_connections)
    app.cleanup_ctx.append(service.connected)
    return app


async def _preflight(_: web.Request) -> web.Response:
    return web.Response()


class GameRoutes:
    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._connections: set[Connection] = set()

    async def health(self, _: web.Request) -> web.Response:
        now = timestamp(time.perf_counter())
        return web.json_response({"status": "ok", "timestamp": now, "server": "sparring"})

    async def maps(self, _: web.Request) -> web.Response:
        maps = [
            {"type": key, "name": each.name, "canvas_size_x": width, "canvas_size_y": height}
            for key, each in sorted(self._arena.maps.items())
            for width, height in [each.size]
        ]
        return web.json_response({"maps": maps})

    async def sessions(self, _: web.Request) -> web.Response:
        sessions = [
            {
                "roomId": room.id,
                "roomCode": room.code,
                "tickMultiplier": room.speed,
                "playerCount": room.player_count,
                "spectatorCount": len(room.members) - room.player_count,
                "duration": _duration(time.perf_counter() - room.opened),
            }
            for room in self._arena.rooms.values()
            if room.training
        ]
        return web.json_response({"sessions": sessions})

    async def create(self, request: web.Request) -> web.Response:
        body = Fields.parse(await request.read())
        player, name = body.text("playerName"), body.text("roomName")
        if not player or not name:
            raise Refusal("PlayerName and RoomName are required")
        if (map_type := body.text("mapType")) not in self._arena.maps:
            known = ", ".join(sorted(self._arena.maps))
            raise Refusal(f"invalid mapType '{map_type}': use one of {known}")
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
        wrong = password.upper() != room.password
        if room.wrong_passwords.count(wrong) > limits.MAX_WRONG_PASSWORDS_PER_SECOND:
            raise Refusal("Too many wrong passwords for this room: wait a second", 429)
        if wrong:
            raise Refusal("invalid room password", 500)  # the real server's status
        spectator = body.flag("isSpectator")
        reply = _admission(room, room.join(player, spectator))
        return web.json_response({**reply, "isSpectator": spectator})

    async def state(self, request: web.Request) -> web.Response:
        room, _ = self._arena.admit(request)
        fields = f'"success":true,"roomId":"{room.id}","timestamp":"{timestamp(room.clock)}"'
        return web.json_response(text=f'{{{fields},"objectStates":{room.objects()}}}')

    async def stats(self, request: web.Request) -> web.Response:
        room, _ = self._arena.admit(request)
        return web.json_response({"success": True, "roomId": room.id, "playerStats": room.stats()})

    async def reset(self, request: web.Request) -> web.Response:
        data = await request.read()  # first, or the room could be gone by the end of it
        room, _ = self._arena.admit(request)
        if Fields.parse(data or "{}").text("roomPassword").upper() not in ("", room.password):
            raise Refusal("Invalid room password", 401)
        room.reset()
        return web.json_response({"success": True})

    async def speed(self, request: web.Request) -> web.Response:
        room, _ = self._arena.admit(request)
        body = Fields.parse(await request.read())
        if not (speed := body.number("tickMultiplier", limits.MIN_SPEED, limits.MAX_SPEED)):
            raise Refusal(f"tickMultiplier is required: {limits.MIN_SPEED} to {limits.MAX_SPEED}")
        room.speed = speed
        return web.json_response({"success": True, "tickMultiplier": speed})

    async def action(self, request: web.Request) -> web.Response:
        _, member = self._arena.admit(request)
        actions, now = Fields.parse(await request.read()).parts("actions"), time.perf_counter()
        for action in actions:  # as on the real server, those before a bad one count
            member.take(read_action(action, now))
        fields = {"actionsProcessed": len(actions), "timestamp": round(1000 * (EPOCH + now))}
        return web.json_response({"success": True, **fields})

    async def websocket(self, request: web.Request) -> web.WebSocketResponse:
        if len(self._connections) >= limits.MAX_CONNECTIONS:
            idle = next((each for each in self._connections if not each.in_a_room), None)
            if idle is None:
                raise Refusal(f"The server holds at most {limits.MAX_CONNECTIONS} connections", 503)
            idle.drop()
            self._connections.remove(idle)  # now, or the next to come would drop the same one
        self._connections.add(connection := Connection(self._arena, request))
        try:
            with kept(request):
                return await connection.serve()
        finally:
            self._connections.discard(connection)

    async def drop_connections(self, _: web.Application) -> None:
        for connection in list(self._connections):
            connection.drop()


def _duration(seconds: float) -> str:
    """As Go prints one: 6s, 3m57s, 1h0m2s."""
    minutes, rest = divmod(round(seconds), 60)
    hours = f"{minutes // 60}h" if minutes >= 60 else ""
    return f"{hours}{minutes % 60}m{rest}s" if minutes else f"{rest}s"


def _training(body: Fields) -> Json:
    """A training room's options that are set."""
    if not body.flag("trainingMode"):
        return {}
    options = {
        "trainingMode": True,
        "tickMultiplier": body.number("tickMultiplier", 1, limits.MAX_SPEED) or 1,
        "maxGameDurationSec": body.whole("maxGameDurationSec", 3600),
        "disableRespawnTimer": body.flag("disableRespawnTimer"),
        "maxKills": body.whole("maxKills"),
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
        **({"tickMultiplier": room.speed} if room.training else {}),
    }
