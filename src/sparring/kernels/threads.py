"""The threads that compiled loops run on."""

import functools
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import torch


def together(work: Callable[[int], None], threads: int) -> None:
    """Call `work` with each thread's number. This thread is the first."""
    running = [workers().submit(work, number) for number in range(1, threads)]
    try:
        work(0)
    except BaseException:
        wait(running)  # they write to memory that the caller is about to let go
        raise
    for future in running:
        future.result()


@functools.cache
def workers() -> ThreadPoolExecutor:
    # Compiled loops release the GIL. Plain threads, unlike numba's own pool, bring no second
    # OpenMP beside torch's, and may be entered from a loader thread too.
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="kernel")


def _after_fork() -> None:
    """A child has none of its parent's threads, and torch's OpenMP would wait for them for ever."""
    workers.cache_clear()
    torch.set_num_threads(1)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
if multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True) == "fork":
    _after_fork()  # of a parent that had torch, perhaps, but not Sparring
