"""An event loop whose timers are good to about a millisecond, on Windows too.

There, Python 3.11 and 3.12 give asyncio a clock that moves in steps of 15.6 ms, and the loop runs
a timer up to a whole step early. On every version, the system also rounds each wait up to such a
step, unless the process has asked for finer ones.
"""

import asyncio
import atexit
import ctypes
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from sparring.core.progress import Progress, Result, Stage

POLL_SECONDS = 0.2

if sys.platform == "win32":
    SystemLoop = asyncio.ProactorEventLoop
else:
    SystemLoop = asyncio.SelectorEventLoop


class PreciseLoop(SystemLoop):
    def __init__(self) -> None:
        super().__init__()
        # How early a timer may run. Python 3.13 needs neither this nor `time`.
        self._clock_resolution = time.get_clock_info("perf_counter").resolution
        if sys.platform == "win32":
            ctypes.windll.winmm.timeBeginPeriod(1)  # in milliseconds, until the process ends

    def time(self) -> float:
        return time.perf_counter()


def run(job: Coroutine[Any, Any, Result]) -> Result:
    """As `asyncio.run`."""
    with asyncio.Runner(loop_factory=PreciseLoop) as runner:
        return runner.run(job)


def in_background(
    job: Callable[[], Coroutine[Any, Any, Result]],
    progress: Callable[[], Progress] = lambda: Progress(0, 1),
) -> Stage[Result]:
    """On a thread of its own. Closing the stage cancels it, and waits for its `finally` blocks.

    Matches then keep time however slowly the stage is read, and Ctrl-C, which Python gives to the
    main thread, never lands in the middle of a message.
    """
    loop, ended = PreciseLoop(), threading.Event()
    task = loop.create_task(job())

    def work() -> None:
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

    threading.Thread(target=work, name="wire", daemon=True).start()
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
