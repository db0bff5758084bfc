"""One connection to a real game: lines of JSON over TCP, which begin with its hello."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from sparring.errors import SparringError
from sparring.games.kit.game import KitGame
from sparring.live.client import Refused, Voided, in_time
from sparring.live.link.messages import (
    BadMessage,
    Form,
    Message,
    Start,
    State,
    act_message,
    check_hello,
    read_start,
    shown,
)

MAX_MESSAGE_BYTES = 1 << 20
LAST_WORDS_BYTES = 1 << 14  # that a closed connection still sends
HELLO_SECONDS = 3.0


def address_of(url: str) -> tuple[str, int]:
    text = url.strip()
    if set("@?#") & set(text):  # not repeated in the message, since it may hold a secret
        raise SparringError("live.url must have no user, password or query: use HOST:PORT")
    with suppress(ValueError):
        parts = urlsplit(text if "://" in text else f"tcp://{text}")
        plain = parts.scheme == "tcp" and parts.path in ("", "/") and text.isprintable()
        if plain and parts.hostname and parts.port:
            parts.hostname.encode("idna")  # as the resolver will
            return parts.hostname, parts.port
    raise SparringError(f"live.url={url!r:.100} is no address of a link: use HOST:PORT, for TCP")


class Connection:
    """Every failure is a Voided, and one that is the game's own fault is a Refused."""

    # Once `enter` has returned:
    start: Start
    form: Form

    def __init__(
        self, game: KitGame, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.game, self._reader, self._writer = game, reader, writer
        self.state: State | None = None  # the newest of this match
        self.heard = time.perf_counter()
        self.fault: Voided | None = None  # why it has ended
        self._following: asyncio.Task[None] | None = None

    @classmethod
    async def to(cls, game: KitGame, address: tuple[str, int]) -> Self:
        try:
            opening = asyncio.open_connection(*address, limit=MAX_MESSAGE_BYTES)
            connection = cls(game, *await in_time(opening, HELLO_SECONDS))
        except OSError:
            raise Voided("cannot connect") from None
        try:
            async with asyncio.timeout(HELLO_SECONDS):
                check_hello(game, await connection._receive("hello"))
        except BaseException as error:
            connection.close(error)
            if isinstance(error, TimeoutError):
                raise Voided("it sent no hello, ended by a newline") from None
            raise
        return connection

    async def enter(self, request: Message) -> None:
        """Ask for a match, and wait for its `start`."""
        self._send(request | {"decision_ticks": self.game.decision_ticks})
        self._begin(await self._receive("start"))

    def follow(self, on_news: Callable[[], None], with_actions: bool = False) -> None:
        """From now on, `on_news` is called after each message, and once there is a `fault`."""

        async def read() -> None:
            try:
                while not self.fault:
                    message = await self._receive("state", "start")
                    if message["type"] == "start":
                        self._begin(message)
                    else:
                        self._take(self.form.read(message, with_actions))
                    on_news()
            except Voided as error:
                self.close(error)
                on_news()

        self._following = asyncio.create_task(read())

    @property
    def is_due(self) -> bool:
        """Whether the newest state is one that a game which waits has stopped at."""
        return self.state is not None and self.state.tick % self.game.decision_ticks == 0

    def act(self, tick: int, actions: list[list[float]]) -> None:
        self._send(act_message(self.game, tick, actions))

    def close(self, cause: BaseException | None = None) -> None:
        """The game is told what was wrong with its message. Only the first call counts."""
        if self.fault:
            return
        if isinstance(cause, BadMessage):
            with suppress(Voided):
                self._send({"type": "error", "error": str(cause)})
        self.fault = cause if isinstance(cause, Voided) else Voided("the connection is closed")
        if self._following and self._following is not asyncio.current_task():
            self._following.cancel()
        if self._writer.transport.get_write_buffer_size() > LAST_WORDS_BYTES:
            self._writer.transport.abort()  # a peer that reads nothing must not keep it open
        self._writer.close()

    def _begin(self, message: Message) -> None:
        self.start, self.state = read_start(self.game, message), None
        self.form = Form(self.game, self.start.seats)

    def _take(self, state: State) -> None:
        if self.state and state.tick <= self.state.tick:
            raise BadMessage(f"tick {state.tick} came after tick {self.state.tick}, with no start")
        self.state = state

    def _send(self, message: Message) -> None:
        if self._writer.is_closing():
            raise self.fault or Voided("the game closed the connection")
        if self._writer.transport.get_write_buffer_size() > MAX_MESSAGE_BYTES:
            raise Voided("the game reads nothing")
        self._writer.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")

    async def _receive(self, *kinds: str) -> Message:
        try:
            line = await self._reader.readuntil()
        except asyncio.LimitOverrunError:
            raise BadMessage(f"a message is over {MAX_MESSAGE_BYTES:,} bytes") from None
        except (asyncio.IncompleteReadError, OSError):
            raise Voided("the game closed the connection") from None
        self.heard = time.perf_counter()
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as error:
            at = max(getattr(error, "pos", 0) - 30, 0)
            near = line[at : at + 60].decode(errors="replace").strip()
            raise BadMessage(f"a line is not JSON, near {near!a}") from None
        kind = message.get("type") if isinstance(message, dict) else None
        if kind == "error":
            raise Refused(f"the game says {message.get('error')!a:.200}")
        if kind not in kinds:
            raise BadMessage(f"a message's type is {shown(kind)}, where a {kinds[0]} was due")
        assert isinstance(message, dict)
        return message
