"""One connection to the embedded server."""

import asyncio
import json
import secrets
from contextlib import suppress
from typing import Any

from aiohttp import web

from sparring.games.tankroyale.arena import Message

MOST_UNREAD = 20_000  # messages, after which one that does not read is dropped
LISTED = (
    "name",
    "version",
    "authors",
    "countryCodes",
    "gameTypes",
    "teamId",
    "teamName",
    "teamVersion",
)


class Member:
    def __init__(self, socket: web.WebSocketResponse, transport: asyncio.Transport) -> None:
        self.socket, self._transport, self.session = socket, transport, secrets.token_urlsafe(16)
        self.host, self.port = transport.get_extra_info("peername")[:2]
        self.role, self.handshake = "", dict[str, Any]()
        self._outbox: asyncio.Queue[str] = asyncio.Queue()

    def send(self, kind: str, **fields: Any) -> None:
        """Never waits."""
        if self._outbox.qsize() > MOST_UNREAD:
            self._transport.abort()
        elif not self.socket.closed:
            self._outbox.put_nowait(json.dumps(fields | {"type": kind}))

    async def write(self) -> None:
        with suppress(ConnectionError):
            while text := await self._outbox.get():
                await self.socket.send_str(text)

    def listing(self) -> Message:
        given = {key: self.handshake[key] for key in LISTED if self.handshake.get(key) is not None}
        return {"sessionId": self.session, "countryCodes": [], "gameTypes": []} | given
