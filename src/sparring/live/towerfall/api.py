"""A towerfall server's address and HTTP routes, as a client sees them."""

import asyncio
import json
from contextvars import ContextVar
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp

from sparring.errors import SparringError, TemporaryError
from sparring.live.client import Refused, Voided

REACH_SECONDS = 3.0
REQUEST_SECONDS = 10.0
MAX_REPLY_BYTES = 8 << 20
SCHEMES = {"http": "http", "ws": "http", "https": "https", "wss": "https"}
EMBEDDED, EXTERNAL = "Sparring's embedded server", "an external towerfall server"

# Of the running task's last request. A WebSocket does not give its own, but its handshake does.
_transport: ContextVar[asyncio.Transport | None] = ContextVar("transport")


def base_url(url: str) -> str:
    """`http(s)://host[:port][/prefix]`, from any of the ways that people write it."""
    text = url.strip()
    if set("@?#") & set(text):  # not repeated in the message, since it may hold a secret
        raise SparringError("live.url must have no user, password or query: use http://HOST:PORT")
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        valid = parts.scheme in SCHEMES and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not text.isprintable() or " " in text:
        raise SparringError(f"live.url={url!r:.100} is not an address: use http://HOST:PORT")
    return f"{SCHEMES[parts.scheme]}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/ws')}"


def cause_of(error: BaseException) -> str:
    """A few words for a failed connection. aiohttp's own texts can quote a request's headers."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "cannot connect"
    return f"the connection failed with {type(error).__name__}"


class Api:
    """Every failure is a Voided."""

    def __init__(self, url: str) -> None:
        self.url = base_url(url)
        self.maps: list[str] = []  # their names, once it has been reached

    async def __aenter__(self) -> Self:
        tracing = aiohttp.TraceConfig()
        tracing.on_request_end.append(_note_transport)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # each seat holds a connection for a match
            timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS),
            trace_configs=[tracing],
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        body: dict[str, Any] | None = None,
        token: str | None = None,
        seconds: float = REQUEST_SECONDS,
    ) -> dict[str, Any]:
        try:
            async with self._session.request(
                method,
                self.url + path,
                json=body,
                headers={"X-Player-Token": token} if token else None,
                allow_redirects=False,  # a redirect would carry the token to another host
                timeout=aiohttp.ClientTimeout(total=seconds),
            ) as response:
                data = b""
                while len(data) < MAX_REPLY_BYTES and (part := await response.content.readany()):
                    data += part
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Voided(cause_of(error)) from None
        try:
            reply = json.loads(data)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise Refused(f"status {response.status}, with no JSON object", response.status)
        if response.status != 200 or reply.get("success") is False:
            said = str(reply.get("error", "no reason given"))
            for secret in filter(None, (token, (body or {}).get("roomPassword"))):
                said = said.replace(secret, "[secret]")
            raise Refused(f"status {response.status}, {said!r:.160}", response.status)
        return reply

    async def connect(self) -> tuple[aiohttp.ClientWebSocketResponse, asyncio.Transport]:
        """A WebSocket, and the transport under it, whose reading can be paused."""
        try:
            socket = await self._session.ws_connect(f"{self.url}/ws", max_msg_size=MAX_REPLY_BYTES)
        except (aiohttp.ClientError, OSError) as error:
            raise Voided(cause_of(error)) from None
        if (transport := _transport.get()) is None:
            raise Voided("the connection dropped")
        return socket, transport

    async def reach(self) -> str:
        """Its kind. Raises SparringError unless a towerfall server answers."""
        try:
            health = await self.call("GET", "/health", seconds=REACH_SECONDS)
            listed = (await self.call("GET", "/api/maps", seconds=REACH_SECONDS)).get("maps")
            entries = listed if isinstance(listed, list) else []
            names = [entry.get("type") for entry in entries if isinstance(entry, dict)]
            self.maps = sorted(name for name in names if isinstance(name, str))
            if not self.maps:
                raise Refused("it lists no maps")
        except Voided as error:
            # A proxy answers with a status of 500 or more for a server that is down.
            lasting = isinstance(error, Refused) and (error.status or 0) < 500
            what = "is not a towerfall server" if lasting else "is unreachable"
            raise (SparringError if lasting else TemporaryError)(
                f"live.url={self.url} {what} ({error}): check the address, "
                "or leave live.url out to use the embedded server"
            ) from None
        return EMBEDDED if health.get("server") == "sparring" else EXTERNAL


async def _note_transport(_session: object, _: object, end: aiohttp.TraceRequestEndParams) -> None:
    _transport.set(end.response.connection.transport if end.response.connection else None)
