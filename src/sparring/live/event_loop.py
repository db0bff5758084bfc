"""An event loop whose timers are good to about a millisecond, on Windows too.

There, Python 3.11 and 3.12 give asyncio a clock that moves in steps of 15.6 ms, and the loop runs
a timer up to a whole step early. On every version, the system also rounds each wait up to such a
step, unless the process has asked for finer ones.
"""

import asyncio
import ctypes
import sys
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")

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
