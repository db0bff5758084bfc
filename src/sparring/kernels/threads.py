"""Shares compiled work among threads, each of which takes more as soon as it is free.

Even shares would wait for the thread that woke last, or whose core another program is using.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from sparring.kernels.instructions import CACHE_LINE
from sparring.kernels.rule import Array

NEXT, END = range(2)  # a span's columns


def together(work: Callable[[int], None], threads: int) -> None:
    """Call `work` with each thread's number. This thread is the first."""
    running = [_workers().submit(work, number) for number in range(1, threads)]
    try:
        work(0)
    except BaseException:
        wait(running)  # they write to memory that the caller is about to let go
        raise
    for future in running:
        future.result()


def spans(first: int, last: int, count: int) -> Array:
    """Even ones, each on cache lines of its own."""
    table = np.zeros((count, 2 * CACHE_LINE // 8), np.int64)
    bounds = [first + (last - first) * part // count for part in range(count + 1)]
    table[:, NEXT], table[:, END] = bounds[:-1], bounds[1:]
    return table


@intrinsic  # type: ignore[untyped-decorator]
def claim(_: Any, span: Any, count: Any) -> Any:
    """Take the next `count` of a span, which may lie past its end. Returns the first of them."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        place = context.make_array(span)(context, builder, values[0]).data
        return builder.atomic_rmw("add", place, values[1], "monotonic")

    return types.int64(span, types.int64), generate


@functools.cache
def _workers() -> ThreadPoolExecutor:
    # Compiled loops release the GIL. Plain threads, unlike numba's own pool, bring no second
    # OpenMP beside torch's, and may be entered from a loader thread too.
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="kernel")
