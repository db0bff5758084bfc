"""The bot service as a server sees it: a process to keep, and to pass requests on to."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

import aiohttp
from aiohttp import web

from sparring.core.processes import Child
from sparring.errors import SparringError
from sparring.live.guard import SECRET_HEADER
from sparring.live.requests import Json, Refusal
from sparring.live.serve_job import ServeJob

BOTS_MODULE, POLL_SECONDS = "sparring.live.bots", 0.1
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

    async def keep(self, job: ServeJob, say: Callable[[str], None]) -> None:
        """Run it. One that cannot start is an error. One that dies later is started again."""
        while True:
            stack = ExitStack()
            try:
                child = stack.enter_context(Child(BOTS_MODULE))
                child.send(asdict(job))
                self._url = await _next_reply(child)
                self._settled.set()
                say(f"the bot service is at {self._url}, for the server at {job.url}")
                try:
                    while True:
                        say(await _next_reply(child))
                except SparringError as error:
                    self._url = None
                    self._settled.clear()  # calls wait, until it is back
                    say(f"the bot service stopped, and is being started again: {error}")
            finally:
                await asyncio.to_thread(stack.close)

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


async def _next_reply(child: Child) -> str:
    while True:
        if (text := child.receive(0)) is not None:
            return str(text)
        await asyncio.sleep(POLL_SECONDS)
