"""The lobby's routes. A page in a room is sent pictures of it, on a WebSocket beside the wire's.

Whatever shows more than a player's own room is behind the guard.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import WSCloseCode, web

from sparring.errors import SparringError
from sparring.games.view import to_json
from sparring.live.guard import Guard
from sparring.live.listening import kept
from sparring.live.requests import MAX_MESSAGE_BYTES, Rate, Refusal
from sparring.live.towerfall.lobby.camera import RoomCamera, backdrop_of, save_take
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.arena import TICK, Arena
from sparring.live.towerfall.server.members import Member
from sparring.live.towerfall.server.room import ENCODER, Room
from sparring.replays.storage import new_replay_path

FILES = Path(__file__).parent / "static"
MAX_ROOMS, MAX_SCREENS = 16, 64
TIME_SHARE = 1 / 3  # of the loop's, that drawing may take. Past it, pictures come less often.
AFTER_TICK_SECONDS = 0.003
# For a page to come back before its member exits: after its tab was closed or reloaded, and after
# anything else, such as a cut in the network.
GRACE_SECONDS, AWAY_SECONDS = 15.0, 120.0
LEAVE = "leave"  # what a page says to give up its seat at once
DEAF_SECONDS = 15.0  # for a page to take a picture, before its connection is dropped


@dataclass(eq=False)
class RoomScreen:
    member: Member
    picture: str = ""  # only the newest, so a page that stops reading holds nothing up
    fresh: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Audience:
    """It lasts while a page is in the room or may come back, and so does its camera's film."""

    camera: RoomCamera
    screens: dict[web.WebSocketResponse, RoomScreen] = field(default_factory=dict)
    drawn_until: float = 0.0
    seen_at: float = 0.0  # when a page last went

    @property
    def is_filmed(self) -> bool:
        """Through a reload, but not for so long that a wait pushes out the match."""
        return bool(self.screens) or time.perf_counter() - self.seen_at < GRACE_SECONDS


class Screens:
    def __init__(self, arena: Arena) -> None:
        self._arena, self._wanted = arena, asyncio.Event()
        self.audiences: dict[Room, Audience] = {}
        self._awaited: dict[Member, asyncio.TimerHandle] = {}  # those of whom a page has gone

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self._draw())
        task.add_done_callback(lambda _: task.cancelled() or task.result())  # logs a failure
        yield
        task.cancel()

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(
            max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=1, autoping=False
        )
        await socket.prepare(request)  # first, since a page cannot read a refused handshake
        try:
            # The token is the first message: a browser would log it as part of an address.
            headers = {"X-Player-Token": await socket.receive_str(timeout=GRACE_SECONDS)}
            room, member = self._arena.admit(request.clone(headers=headers))
            self._await(room, member, GRACE_SECONDS)  # in case it is refused
            audience = self._audience(room, member)
        except (TimeoutError, TypeError):  # nothing came, or no text
            return socket
        except Refusal as refusal:
            await socket.send_json({"error": str(refusal)})
            return socket
        screen = audience.screens[socket] = RoomScreen(member)
        sender = asyncio.create_task(_send(socket, request, room, screen))
        self._wanted.set()
        last = None
        try:
            with kept(request):
                last = (await socket.receive()).data  # whatever comes ends it
        finally:
            sender.cancel()
            del audience.screens[socket]
            audience.seen_at = time.perf_counter()
            seconds = GRACE_SECONDS if last == WSCloseCode.GOING_AWAY else AWAY_SECONDS
            self._await(room, member, 0 if last == LEAVE else seconds)
        return socket

    def _await(self, room: Room, member: Member, seconds: float) -> None:
        """Only leaving, with no `seconds`, cuts short a wait: it may be for another page."""
        loop = asyncio.get_running_loop()
        if earlier := self._awaited.get(member):
            if seconds and earlier.when() > loop.time() + seconds:
                return
            earlier.cancel()
        self._awaited[member] = loop.call_later(seconds, self._see_out, room, member)

    def _see_out(self, room: Room, member: Member) -> None:
        """Unless another of its pages is in the room. Or its bots would play on for nobody."""
        del self._awaited[member]
        audience = self.audiences.get(room)
        watching = [screen.member for screen in audience.screens.values()] if audience else []
        if member.present and member not in watching:
            room.exit(member)
        if not watching and self._awaited.keys().isdisjoint(room.members.values()):
            self.audiences.pop(room, None)

    def _audience(self, room: Room, member: Member) -> Audience:
        members = [s.member for each in self.audiences.values() for s in each.screens.values()]
        if members.count(member) >= limits.MAX_CONNECTIONS_EACH:
            raise Refusal(f"A player has at most {limits.MAX_CONNECTIONS_EACH} pages open")
        watched = {other for other, each in self.audiences.items() if each.screens}
        if len(members) >= MAX_SCREENS or len({*watched, room}) > MAX_ROOMS:
            raise Refusal(f"The server draws at most {MAX_ROOMS} rooms, for {MAX_SCREENS} pages")
        if room not in self.audiences:
            if len(self.audiences) >= MAX_ROOMS:
                unwatched = self.audiences.keys() - watched
                del self.audiences[min(unwatched, key=lambda other: self.audiences[other].seen_at)]
            self.audiences[room] = Audience(RoomCamera(room))
        return self.audiences[room]

    async def _draw(self) -> None:
        while True:
            await self._wanted.wait()
            started = time.thread_time()
            for room, audience in list(self.audiences.items()):
                if room.played_until > audience.drawn_until and audience.is_filmed:
                    audience.drawn_until, screens = room.played_until, audience.screens.values()
                    frame = audience.camera.frame([screen.member for screen in screens])
                    picture = ENCODER.encode(frame)
                    for screen in screens:
                        screen.picture = picture
                        screen.fresh.set()
                    await asyncio.sleep(0)  # a tick that is due goes between two rooms
            if not self.audiences:
                self._wanted.clear()
            rest = min((time.thread_time() - started) * (1 / TIME_SHARE - 1), 1)
            await asyncio.sleep(rest + (AFTER_TICK_SECONDS - time.perf_counter() - rest) % TICK)


async def _send(
    socket: web.WebSocketResponse, request: web.Request, room: Room, screen: RoomScreen
) -> None:
    frame, shapes = backdrop_of(room.layout)
    try:
        async with asyncio.timeout(DEAF_SECONDS):
            await socket.send_json({"backdrop": {"frame": frame, "shapes": to_json(shapes)}})
        while screen.member.present:
            with suppress(TimeoutError):  # a room that has closed sends no more
                async with asyncio.timeout(1):
                    await screen.fresh.wait()
            if screen.fresh.is_set():
                screen.fresh.clear()
                async with asyncio.timeout(DEAF_SECONDS):
                    await socket.send_str(screen.picture)
        await socket.close(drain=False)
    except (ConnectionError, TimeoutError):
        if request.transport is not None:
            request.transport.abort()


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

    app.router.add_get("/page/rooms", guard.private(rooms))
    app.router.add_get("/page/rooms/{room}/screen", screens.serve)
    app.router.add_post("/page/rooms/{room}/replay", guard.private(save))
    app.cleanup_ctx.append(screens.running)
