"""Puts a web application on a port, with logs that hold no part of a request."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from sparring.errors import SparringError

EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # and where this machine then finds it
CLIENT_FAULTS = (HttpProcessingError, web.RequestPayloadError, ConnectionError)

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
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else "no such host"
            raise SparringError(
                f"cannot listen on serve.host={host}, {key}={port} ({cause}): choose another"
            ) from None
        address, port = runner.addresses[0][:2]
        address = EVERY_ADDRESS.get(address, address)
        yield f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    finally:
        await runner.cleanup()
