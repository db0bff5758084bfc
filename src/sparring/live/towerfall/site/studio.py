"""The way to the child process that reads runs and replays, and simulates matches."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from aiohttp import web

from sparring.core.processes import Child
from sparring.errors import SparringError
from sparring.live.towerfall.server.limits import Refusal

MAX_WAITING = 32  # questions


class Studio:
    """The process starts at the first question, and again if it has died."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command, self._stack = command, ExitStack()
        self._child: Child | None = None
        self._thread = ThreadPoolExecutor(1)  # one, so that answers keep to their questions
        self._waiting, self._closed = 0, False

    async def ask(self, question: str, arguments: Mapping[str, str]) -> web.Response:
        if self._waiting >= MAX_WAITING:
            raise Refusal(f"{MAX_WAITING} requests are waiting already: try again", 429)
        self._waiting += 1
        try:
            job = self._thread.submit(self._exchange, [question, dict(arguments)])
            status, text = await asyncio.wrap_future(job)
        finally:
            self._waiting -= 1
        if status != 200:
            raise Refusal(text, status)
        return web.json_response(text=text)

    async def close(self, _: web.Application) -> None:
        self._closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self._stack.close)

    def _exchange(self, message: list[object]) -> tuple[int, str]:
        was_running = self._child is not None
        try:
            self._child = self._child or self._stack.enter_context(Child(*self._command))
            self._child.send(message)
            status, text = self._child.receive(None)
        except SparringError as error:
            self._child = None
            self._stack.close()
            if was_running and not self._closed:  # it may have died long before this question
                return self._exchange(message)
            return 500, f"The server cannot show matches, replays or runs: {error}"
        return status, text
