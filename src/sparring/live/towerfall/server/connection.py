"""One client's WebSocket: what it may say, and what is waiting to go to it."""

import asyncio
import socket
import time
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web

from sparring.games.towerfall import state as s
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.limits import Fields, Refusal
from sparring.live.towerfall.server.members import Input, Member
from sparring.live.towerfall.server.room import Room, encode

KEYS = {
    ("A", True): (s.MOVE, s.PRESS_A),
    ("D", True): (s.MOVE, s.PRESS_D),
    ("A", False): (s.MOVE, s.RELEASE_A),
    ("D", False): (s.MOVE, s.RELEASE_D),
    ("W", True): (s.VERTICAL, s.PRESS_W),
    ("S", True): (s.VERTICAL, s.PRESS_S),
    ("W", False): (s.VERTICAL, s.RELEASE_W),
    ("S", False): (s.VERTICAL, s.RELEASE_W),
}
DRAW_BOUND = 800  # on both axes, whatever the view's size
SEND_BUFFER_BYTES = 64 << 10  # or the system would hide megabytes that a client has not read
REJOIN_FIELDS = ("roomName", "roomCode", "roomPassword", "playerName", "playerId")


class Connection:
    def __init__(self, arena: Arena, request: web.Request) -> None:
        self._arena, self._request = arena, request
        self._socket = web.WebSocketResponse(
            max_msg_size=limits.MAX_MESSAGE_BYTES, compress=False, timeout=1
        )
        self._outbox: asyncio.Queue[str] = asyncio.Queue()
        self._unsent = 0
        self._place: tuple[Room, Member] | None = None

    async def serve(self) -> web.WebSocketResponse:
        await self._socket.prepare(self._request)
        if (transport := self._request.transport) is not None:
            raw = transport.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        writer = asyncio.create_task(self._write())
        second, count = 0, 0
        try:
            async for frame in self._socket:
                now = time.monotonic()
                second, count = int(now), count + 1 if int(now) == second else 1
                if count > limits.MAX_MESSAGES_PER_SECOND:
                    await self._socket.close(code=WSCloseCode.POLICY_VIOLATION, drain=False)
                elif frame.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    try:
                        self._handle(Fields.parse(frame.data), now)
                    except Refusal as refusal:
                        self.post(encode("ErrorMessage", {"message": str(refusal)}))
        finally:
            self._detach()
            writer.cancel()
        return self._socket

    def post(self, text: str) -> None:
        """Never waits, so that a client which has stopped reading cannot hold up a tick."""
        self._unsent += len(text)
        if self._unsent > limits.MAX_UNSENT_BYTES:
            self.drop()
        else:
            self._outbox.put_nowait(text)

    def drop(self) -> None:
        self._detach()
        if self._request.transport is not None:
            self._request.transport.abort()

    async def _write(self) -> None:
        with suppress(ConnectionError):
            while True:
                text = await self._outbox.get()
                await self._socket.send_str(text)
                self._unsent -= len(text)

    def _handle(self, message: Fields, now: float) -> None:
        kind, payload = message.text("type"), message.part("payload")
        if kind == "RejoinGame":
            self._rejoin(payload)
            return
        if kind not in ("Key", "Click", "ClientState", "ExitGame"):
            raise Refusal("Unknown message type")
        if self._place is None or not self._place[1].present:
            raise Refusal("Room not found")
        room, member = self._place
        if kind == "ExitGame":
            self._detach()
            room.exit(member)
            self.post(encode("ExitGameResponse", {"success": True, "error": ""}))
        elif kind == "ClientState":
            direction = payload.number("dir")
            if member.hears():
                member.direction = direction
        else:
            item = _key(payload, now) if kind == "Key" else _click(payload, now)
            if member.hears() and item is not None:
                member.queue(item)

    def _rejoin(self, payload: Fields) -> None:
        room = self._arena.rooms.get(payload.text("roomId"))
        member = room.members.get(payload.text("playerId")) if room else None
        if room is None or member is None:
            self._answer_rejoin("Player not found in room" if room else "Room not found")
        elif not member.has_token(payload.text("playerToken")):
            self._answer_rejoin("Invalid player token")
        else:
            self._detach()
            self._place, room.listeners[self] = (room, member), member
            self._answer_rejoin("", (room.name, room.code, room.password, member.name, member.id))
            room.announce()

    def _answer_rejoin(self, error: str, values: tuple[str, ...] = ("",) * 5) -> None:
        fields = dict(zip(REJOIN_FIELDS, values, strict=True))
        self.post(encode("RejoinGameResponse", {"success": not error, "error": error, **fields}))

    def _detach(self) -> None:
        """The player stays in its room, as it does on the real server."""
        if self._place is not None:
            self._place[0].listeners.pop(self, None)
            self._place = None


def _key(payload: Fields, now: float) -> Input:
    if (key := (payload.text("key").upper(), payload.flag("isDown"))) not in KEYS:
        raise Refusal("key must be W, A, S or D")
    return Input(now, *KEYS[key])


def _click(payload: Fields, now: float) -> Input | None:
    x, y = payload.number("x"), payload.number("y")
    down, button = payload.flag("isDown"), payload.number("button", 0, 4)
    if button == 2:
        return Input(now, s.BOW, s.CANCEL)
    if button == 0 and not down:
        return Input(now, s.BOW, s.RELEASE, (x, y))
    if button == 0 and 0 <= x <= DRAW_BOUND and 0 <= y <= DRAW_BOUND:
        return Input(now, s.BOW, s.DRAW)
    return None
