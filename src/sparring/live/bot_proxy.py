"""A server's way to the bot service, to which it passes its members' requests on."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web

from sparring.live.guard import SECRET_HEADER
from sparring.live.requests import Json, Refusal

WAIT_SECONDS = 120.0  # for the service to start, and for its answer; either may compile the rules


class BotService:
    """With no URL, and none on its way, every call is a 503."""

    def __init__(
        self, url: str | None = None, secret: str | None = None, starting: bool = False
    ) -> None:
        self._url, self._headers = url, {SECRET_HEADER: secret} if secret else {}
        self._settled = asyncio.Event()
        if not starting:
            self._settled.set()

    def found_at(self, url: str) -> None:
        self._url = url
        self._settled.set()

    def lost(self) -> None:
        """Calls wait, until it is found again."""
        self._url = None
        self._settled.clear()

    async def connected(self, _: web.Application) -> AsyncIterator[None]:
        timeout = aiohttp.ClientTimeout(total=WAIT_SECONDS)
        async with aiohttp.ClientSession(headers=self._headers, timeout=timeout) as self._session:
            yield

    async def call(self, method: str, path: str, body: Json | None = None) -> Any:
        """The service's reply. Its refusal becomes ours, with the same status."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._settled.wait(), WAIT_SECONDS)
        if not self._url:
            raise Refusal("This server has no bot service", 503)
        try:
            async with self._session.request(
                method, self._url.rstrip("/") + path, json=body, allow_redirects=False
            ) as response:
                reply = json.loads(await response.read())
        except (aiohttp.ClientError, OSError, ValueError):
            raise Refusal("The bot service is unavailable", 503) from None
        if response.status >= 400:
            said = reply.get("error") if isinstance(reply, dict) else None
            raise Refusal(str(said or "The bot service refused"), response.status)
        return reply
