"""Threads that each take a share of every batch.

A small network's operations are too short for torch's own threads: they gain little from a
second core, and stall when another process, such as the live validator, takes one. Workers that
each run the whole network on their share meet only once an update.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import torch

from sparring.training.ranks import ALONE, Ranks

Result = TypeVar("Result")

# Fixed, so that a seed means the same run on any number of cores. More would queue for the GIL.
CPU_WORKERS = 2


class WorkerPool:
    def __init__(self, device: torch.device, most: int, ranks: Ranks = ALONE) -> None:
        """`most` is how many shares the work can be split into. Each of several ranks is one."""
        self.size = min(CPU_WORKERS, most) if device.type == "cpu" and ranks.size == 1 else 1

    def __enter__(self) -> Self:
        self._threads = torch.get_num_threads()
        share = max(1, self._threads // self.size)
        torch.set_num_threads(share)
        self._pool = ThreadPoolExecutor(
            max(1, self.size - 1), "worker", torch.set_num_threads, (share,)
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads)

    def map(self, work: Callable[..., Result], *items: Iterable[object]) -> list[Result]:
        """This thread is the first worker. It holds the CUDA device and stream, and is awake."""
        jobs = list(zip(*items, strict=False))
        if self.size == 1 or not jobs:
            return [work(*job) for job in jobs]
        others = {
            at: self._pool.submit(work, *job) for at, job in enumerate(jobs) if at % self.size
        }
        own = {at: work(*jobs[at]) for at in range(0, len(jobs), self.size)}
        return [own[at] if at in own else others[at].result() for at in range(len(jobs))]
