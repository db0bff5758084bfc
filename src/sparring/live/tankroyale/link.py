"""One connection to a Tank Royale server, from its handshake on."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from typing import Any

import aiohttp
from yarl import URL

from sparring.errors import SparringError, TemporaryError
from sparring.games.tankroyale.arena import Message
from sparring.games.tankroyale.state import RULES_VERSION
from sparring.live.client import Voided

BOT, OBSERVER, CONTROLLER = "Bot", "Observer", "Controller"
BOT_SECRET, CONTROLLER_SECRET = "TANKROYALE_BOT_SECRET", "TANKROYALE_CONTROLLER_SECRET"
PORT, REACH_SECONDS, MOST_BYTES = 7654, 10, 16 << 20
SCHEMES = {"ws": "ws", "wss": "wss", "http": "ws", "https": "wss"}


def address(url: str) -> str:
    """As a WebSocket's. It may lack its scheme, and then its port."""
    try:
        found = URL(url if "://" in url else f"ws://{url}")
        port = found.explicit_port or (None if "://" in url else PORT)
        if found.user or not found.host:
            raise ValueError
        return str(found.with_scheme(SCHEMES[found.scheme]).with_port(port))
    except (KeyError, ValueError):
        raise SparringError(
            f"live.url must be like ws://localhost:{PORT}, with no password"
        ) from None


class Link:
    session: str  # its id, by which the server lists it
    server: str  # its kind, in a few words

    def __init__(self, socket: aiohttp.ClientWebSocketResponse[bool], url: str, role: str) -> None:
        self._socket, self.url = socket, url
        self._secret = BOT_SECRET if role == BOT else CONTROLLER_SECRET

    async def send(self, kind: str, **fields: Any) -> None:
        try:
            await self._socket.send_str(json.dumps({"type": kind, **fields}, allow_nan=False))
        except (aiohttp.ClientError, ConnectionError):
            raise Voided("the connection was lost") from None

    async def receive(self, seconds: float | None = None) -> Message:
        try:
            frame = await self._socket.receive(seconds)
        except TimeoutError:
            raise Voided(f"the server said nothing for {seconds:g} s") from None
        if frame.type == aiohttp.WSMsgType.TEXT:
            with understood(self.url):
                message: Message = json.loads(frame.data)
                return message | {"type": str(message["type"])}
        if (
            frame.type == aiohttp.WSMsgType.CLOSE
            and frame.data == aiohttp.WSCloseCode.POLICY_VIOLATION
        ):
            fault = "refused the secret in" if os.environ.get(self._secret) else "wants a secret in"
            raise SparringError(
                f"live.url={self.url} {fault} {self._secret}: set it to the server's"
            )
        raise Voided("the connection was lost")

    async def shake_hands(self, role: str, fields: Message) -> None:
        hello = await self.receive(REACH_SECONDS)
        with understood(self.url):
            self.session = hello["sessionId"]
            self.server = f"{hello['name']!s:.60} {hello['version']!s:.20}"
        if (behaviour := hello.get("behaviorVersion")) != RULES_VERSION:
            raise SparringError(
                f"live.url={self.url} is {self.server}, of behaviour version {behaviour!s:.20}, "
                f"and Sparring knows only {RULES_VERSION}: use the server of Tank Royale 1.1"
            )
        secret = {"secret": os.environ[self._secret]} if os.environ.get(self._secret) else {}
        own = {"name": "Sparring", "version": version("sparring"), "sessionId": self.session}
        await self.send(f"{role}Handshake", **own | secret | fields)


@asynccontextmanager
async def connected(url: str, role: str, **fields: Any) -> AsyncIterator[Link]:
    """`fields` are those of its handshake."""
    timeout = aiohttp.ClientTimeout(total=REACH_SECONDS)
    async with aiohttp.ClientSession(timeout=timeout) as session:
        try:
            socket = await session.ws_connect(address(url), max_msg_size=MOST_BYTES, heartbeat=60)
        except (aiohttp.ClientError, OSError) as error:
            raise Voided(f"no Tank Royale server answers at {url}") from error
        async with socket:
            await (link := Link(socket, url, role)).shake_hands(role, fields)
            yield link


async def reach(url: str) -> str:
    try:
        async with connected(url, OBSERVER) as link:
            await link.receive(REACH_SECONDS)  # its list of bots, or a refusal
            return link.server
    except Voided as error:
        raise TemporaryError(f"live.url={url}: {error}; start one, or leave live.url out") from None


@contextmanager
def understood(url: str) -> Iterator[None]:
    """Around the reading of a server's messages."""
    try:
        yield
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise SparringError(
            f"live.url={url} sent what Sparring cannot read: {cause:.100}"
        ) from error


@asynccontextmanager
async def beside(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """They run for as long as the block. The first error of any is the block's own."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            yield
            for task in tasks:
                task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
