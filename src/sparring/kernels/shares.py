"""Shares a launch's matches among threads, each of which takes more as soon as it is free.

Even shares would wait for the thread that woke last, or whose core another program is using.
Waking a thread takes as long as a hundred matches do, so short waits are spent awake: the caller
watches for the last match to end, and while launches follow closely, helpers watch for the next.
"""

import functools
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from sparring.kernels.cache import kept
from sparring.kernels.instructions import CACHE_LINE
from sparring.kernels.rule import Array, inline_rule
from sparring.kernels.threads import workers

# The table has a row for each thread's span of the matches, and a last one for them all.
NEXT, FIRST, END, AWAKE = range(4)
DONE, TOTAL, PATIENCE = range(3)

LOOKS = 1 << 19  # after which a thread stops watching: about 0.2 ms
SOON = 150e-6  # seconds between two launches, within which helpers stay awake

# Given the table and a thread's number, it takes turns until `stays` says no more.
Loop = Callable[[Array, int], None]


class Shares:
    """Matches `first` to `last` - 1, which each launch runs once."""

    def __init__(self, loop: Loop, first: int, last: int, threads: int) -> None:
        self._loop, self._threads, self._ended = loop, threads, -np.inf
        self._helping: list[Future[None]] = []
        self._table = np.zeros((threads + 1, 2 * CACHE_LINE // 8), np.int64)  # no lines in common
        bounds = [first + (last - first) * part // threads for part in range(threads + 1)]
        self._table[:-1, FIRST], self._table[:-1, END] = bounds[:-1], bounds[1:]
        self._table[-1, TOTAL] = last - first

    def launch(self) -> None:
        """No match is still being run when this returns, or raises."""
        table = self._table
        self._helping = [each for each in self._helping if not each.done()]
        try:
            _opener()(table, LOOKS if time.perf_counter() - self._ended < SOON else 0)
            for own in range(1, self._threads):
                if not table[own, AWAKE]:
                    table[own, AWAKE] = 1
                    self._helping.append(workers().submit(self._loop, table, own))
            self._loop(table, 0)
        except BaseException:
            self._rest()
            raise
        if table[-1, DONE] != table[-1, TOTAL]:  # a helper is slow, or has failed
            for future in self._rest():
                future.result()
        self._ended = time.perf_counter()

    def _rest(self) -> list[Future[None]]:
        self._table[-1, PATIENCE] = 0
        wait(self._helping)
        self._table[:-1, AWAKE] = 0
        return self._helping


def _atomic(operation: str) -> Any:
    """Returns what was there. What a thread wrote before one is seen by all after their next."""

    def typed(_: Any, row: Any, column: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            data = context.make_array(row)(context, builder, values[0]).data
            place = builder.gep(data, [values[1]])
            if operation == "load":
                return builder.load_atomic(place, "acquire", 8)
            return builder.atomic_rmw(operation, place, values[2], "acq_rel")

        return types.int64(row, types.int64, types.int64), generate

    return intrinsic(typed)


_add, _swap, _load = map(_atomic, ("add", "xchg", "load"))


@inline_rule
def claim(span: Array, count: int) -> tuple[int, int]:
    """The bounds of up to `count` matches, which are now this thread's to run."""
    first = _add(span, NEXT, count)
    return first, min(first + count, span[END])


@inline_rule
def stays(table: Array, own: int, done: int) -> bool:
    """Counts the matches that a thread has run, and waits. Returns whether there are more."""
    span, whole = table[own], table[len(table) - 1]
    _add(whole, DONE, done)
    if own == 0:
        for _ in range(LOOKS):
            if _load(whole, DONE, 0) == whole[TOTAL]:
                break
        return False
    for _ in range(_load(whole, PATIENCE, 0)):
        if _load(span, NEXT, 0) < span[END]:
            return True
    _swap(span, AWAKE, 0)
    return False


def _open(table: Array, patience: int) -> None:
    _swap(table[-1], DONE, 0)
    _swap(table[-1], PATIENCE, patience)
    for own in range(len(table) - 1):
        _swap(table[own], NEXT, table[own, FIRST])


@functools.cache
def _opener() -> Callable[[Array, int], None]:
    opener: Callable[[Array, int], None] = kept(numba.njit(_open, _nrt=False))
    return opener
