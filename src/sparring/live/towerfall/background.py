"""Runs a coroutine on a thread of its own, as a stage.

Matches then keep time however slowly the stage is read, and Ctrl-C, which Python gives to the
main thread, never lands in the middle of a message.
"""

import asyncio
import atexit
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from sparring.core.progress import Progress, Result, Stage
from sparring.live.event_loop import PreciseLoop

POLL_SECONDS = 0.2


def in_background(
    job: Callable[[], Coroutine[Any, Any, Result]], progress: Callable[[], Progress]
) -> Stage[Result]:
    """Closing the stage cancels the job, and waits for its `finally` blocks."""
    loop, ended = PreciseLoop(), threading.Event()
    task = loop.create_task(job())

    def run() -> None:
        try:
            loop.run_until_complete(asyncio.wait([task]))
            loop.run_until_complete(asyncio.sleep(0))  # closed sockets are freed a turn later
        finally:
            loop.close()
            ended.set()

    def stop() -> None:
        with suppress(RuntimeError):  # the loop has closed already
            loop.call_soon_threadsafe(task.cancel)
        ended.wait()

    threading.Thread(target=run, name="wire", daemon=True).start()
    atexit.register(stop)  # a stage that nobody closes is collected only after threads have died
    try:
        while not ended.wait(POLL_SECONDS):
            yield progress()
    finally:
        stop()
        atexit.unregister(stop)
    result = task.result()
    yield progress()
    return result
