"""Godot RL Agents' messages: a length, and then JSON. The trainer listens, and the game dials."""

import errno
import functools
import json
import socket
import struct
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sparring.errors import SparringError
from sparring.sources.copies import CLOSED, Lost

HOST, DEFAULT_PORT = "127.0.0.1", 11008  # the plug-in dials no other host
MOST_BYTES = 64 << 20  # of a message
LENGTH = struct.Struct("<I")
LOOK_SECONDS = 0.1  # of one wait, since Ctrl-C does not end a wait on Windows

Message = dict[str, Any]


def listen(port: int) -> socket.socket:
    """Before the game starts, or it would play on by itself. Port 0 is any that is free."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = "is taken" if error.errno == errno.EADDRINUSE else f"cannot be used ({error})"
        raise SparringError(
            f"port {port} {cause}: stop the other trainer, or set environment.options.port and "
            "give the game the same as --port=N"
        ) from error


class Connection:
    def __init__(self, server: socket.socket, seconds: float, check: Callable[[], None]) -> None:
        """Waits for the game, and shakes hands. `check` raises if there is no use in waiting."""
        self.seconds, self._check = seconds, check
        self.awake: Callable[[], AbstractContextManager[None]] = nullcontext  # round each answer
        server.settimeout(LOOK_SECONDS)
        self._socket: socket.socket = self._patiently(server.accept, "connect", self._deadline())[0]
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.send({"type": "handshake", "major_version": "0", "minor_version": "7"})
            self.info = self.ask({"type": "env_info"}, "env_info")
        except BaseException:
            self._socket.close()
            raise
        self.has_played = False

    def send(self, message: Message) -> None:
        body = json.dumps(message, separators=(",", ":")).encode()
        try:
            self._socket.settimeout(self.seconds)
            self._socket.sendall(LENGTH.pack(len(body)) + body)
        except OSError as error:
            raise Lost(f"the connection to it broke ({error})") from error

    def ask(self, message: Message, kind: str) -> Message:
        """The answer must be of this kind."""
        self.send(message)
        self._socket.settimeout(LOOK_SECONDS)
        with self.awake():
            [length] = LENGTH.unpack(self._read(LENGTH.size, deadline := self._deadline()))
            if length > MOST_BYTES:
                raise SparringError(
                    f"the game announced a message of {length:,} bytes, and the limit is "
                    f"{MOST_BYTES >> 20} MiB: give it fewer agents or smaller cameras"
                )
            body = self._read(length, deadline)
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise SparringError(f"the game sent a message that is not JSON ({error})") from error
        if not isinstance(answer, dict) or answer.get("type") != kind:
            raise SparringError(f"the game sent {answer!r:.60} where `{kind}` was due")
        return answer

    def close(self) -> None:
        """The game ends by itself when its connection does."""
        self._socket.close()

    def _deadline(self) -> float:
        return time.perf_counter() + self.seconds

    def _read(self, count: int, deadline: float) -> bytearray:
        found = bytearray()
        while len(found) < count:
            receive = functools.partial(self._socket.recv, count - len(found))
            chunk = self._patiently(receive, "answer", deadline)
            if not chunk:
                self._check()
                raise Lost(CLOSED)
            found += chunk
        return found

    def _patiently(self, call: Callable[[], Any], what: str, deadline: float) -> Any:
        while time.perf_counter() < deadline:
            try:
                return call()
            except TimeoutError:
                self._check()
            except OSError as error:
                raise Lost(f"the connection to it broke ({error})") from error
        raise Lost(f"it did not {what} within {self.seconds:g} s")
