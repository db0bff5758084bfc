"""The threads that compiled loops run on."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait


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
