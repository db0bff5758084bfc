"""One client's WebSocket: what it may say, and how it is written to."""

import struct
import time
from functools import lru_cache

from aiohttp import WSCloseCode, WSMsgType, web

from sparring.live.requests import MAX_MESSAGE_BYTES, Fields, Rate, Refusal
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.members import Member, read_click, read_key
from sparring.live.towerfall.server.room import Room, encode

REJOIN_FIELDS = ("roomName", "roomCode", "roomPassword", "playerName", "playerId")


class Connection:
    def __init__(self, arena: Arena, request: web.Request) -> None:
        self._arena, self._request, self._transport = arena, request, request.transport
        self._socket = web.WebSocketResponse(
            max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=1, autoping=False
        )
        self._place: tuple[Room, Member] | None = None

    @property
    def in_a_room(self) -> bool:
        return self._place is not None and self._place[1].present

    async def serve(self) -> web.WebSocketResponse:
        await self._socket.prepare(self._request)
        rate = Rate()
        try:
            async for frame in self._socket:
                most = (
                    self._place[0].most_messages if self._place else limits.MAX_MESSAGES_PER_SECOND
                )
                if rate.count() > most:
                    await self._socket.close(code=WSCloseCode.POLICY_VIOLATION, drain=False)
                elif frame.type is WSMsgType.PING:
                    await self._socket.pong(frame.data)
                elif frame.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    try:
                        self._handle(Fields.parse(frame.data), time.perf_counter())
                    except Refusal as refusal:
                        self.post(encode("ErrorMessage", {"message": str(refusal)}))
        finally:
            self._detach()
        return self._socket

    def post(self, text: str) -> None:
        """Never waits, so that a client which has stopped reading cannot hold up a tick."""
        transport = self._transport
        if transport is None or transport.is_closing() or self._socket.closed:
            return
        unsent = transport.get_write_buffer_size()
        if unsent > limits.MAX_UNSENT_BYTES and not (
            self._place and unsent < 2 * len(self._place[0].blocks)  # a huge map is on its way
        ):
            self.drop()
        else:
            transport.write(_frame(text))

    def drop(self) -> None:
        self._detach()
        if self._transport is not None:
            self._transport.abort()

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
            member.take(payload.number("dir"))
        else:
            member.take(read_key(payload, now) if kind == "Key" else read_click(payload, now))

    def _rejoin(self, payload: Fields) -> None:
        room = self._arena.rooms.get(payload.text("roomId"))
        member = room.members.get(payload.text("playerId")) if room else None
        if room is None or member is None:
            self._answer_rejoin("Player not found in room" if room else "Room not found")
        elif not member.has_token(payload.text("playerToken")):
            self._answer_rejoin("Invalid player token")
        elif member.rejoins.count() > (most := limits.MAX_REJOINS_PER_SECOND):
            raise Refusal(f"A member rejoins at most {most} times a second")
        else:
            self._detach()
            self._place = room, member
            room.listen(self, member)
            self._answer_rejoin("", (room.name, room.code, room.password, member.name, member.id))
            room.announce()

    def _answer_rejoin(self, error: str, values: tuple[str, ...] = ("",) * 5) -> None:
        fields = dict(zip(REJOIN_FIELDS, values, strict=True))
        self.post(encode("RejoinGameResponse", {"success": not error, "error": error, **fields}))

    def _detach(self) -> None:
        """The player stays in its room, as it does on the real server."""
        if self._place is not None:
            self._place[0].listeners.pop(self, None)
            self._place[1].visited = time.perf_counter()
            self._place = None


@lru_cache(maxsize=1)  # everyone in a room is sent the same text, one after the other
def _frame(text: str) -> bytes:
    """A whole text frame (RFC 6455). aiohttp sends only from a task, one for each client."""
    data = text.encode()
    if (size := len(data)) < 126:
        return struct.pack("!BB", 0x81, size) + data
    if size < 1 << 16:
        return struct.pack("!BBH", 0x81, 126, size) + data
    return struct.pack("!BBQ", 0x81, 127, size) + data
