"""Puts a web application on a port, with logs that hold no part of a request."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sparring.errors import SparringError

EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # and where this machine then finds it
CLIENT_FAULTS = (HttpProcessingError, web.RequestPayloadError, ConnectionError)
MAX_PLAIN_CONNECTIONS = 1024  # those that are not `kept`
OPEN_FILES = 4096  # for all kinds of connection; a process often starts with 1,024, or 256
SEND_BUFFER_BYTES = 64 << 10  # or the system would hide megabytes that a client has not read

_kept: set[asyncio.Transport] = set()

# aiohttp would log a malformed request's own bytes, and so perhaps a token.
_log = logging.getLogger(__name__)
_log.addFilter(lambda record: not isinstance((record.exc_info or (0, 0))[1], CLIENT_FAULTS))
logging.getLogger("aiohttp.websocket").setLevel(logging.ERROR)  # it quotes a header


@asynccontextmanager
async def serving(
    app: web.Application, host: str = "127.0.0.1", port: int = 0, key: str = "serve.port"
) -> AsyncIterator[str]:
    """Gives the URL at which this machine reaches it. Port 0 is any that is free.

    `key` is the port's setting, for an error to name.
    """
    # No access log: a token may stand in a request's query.
    runner = web.AppRunner(app, access_log=None, logger=_log, shutdown_timeout=0.5)
    await runner.setup()
    _allow_open_files()
    try:
        try:
            loop = asyncio.get_running_loop()
            listener = await loop.create_server(lambda: _accept(runner), host, port, backlog=128)
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else "no such host"
            raise SparringError(
                f"cannot listen on serve.host={host}, {key}={port} ({cause}): choose another"
            ) from None
        address, port = listener.sockets[0].getsockname()[:2]
        address = EVERY_ADDRESS.get(address, address)
        with closing(listener):
            yield f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    finally:
        await runner.cleanup()


@contextmanager
def kept(request: web.Request) -> Iterator[None]:
    """For a WebSocket that has a limit of its own: meanwhile, it gives way to no other."""
    if (transport := request.transport) is None:
        raise ConnectionResetError
    raw = transport.get_extra_info("socket")
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
    _kept.add(transport)
    try:
        yield
    finally:
        _kept.discard(transport)


def _accept(runner: web.AppRunner) -> web.RequestHandler:
    """Past the limit the oldest go, so that one who holds many open locks nobody out."""
    assert runner.server is not None
    transports = (each.transport for each in runner.server.connections)
    plain = [each for each in transports if each is not None and each not in _kept]
    for oldest in plain[: max(len(plain) + 1 - MAX_PLAIN_CONNECTIONS, 0)]:
        oldest.abort()
    return runner.server()


def _allow_open_files() -> None:
    """As far as the system lets this process."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if allowed < OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, most), most))
