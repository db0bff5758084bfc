"""Where a game's tensors live, and how many threads work on them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Backend:
    """Where tensors live and which compiler runs on them.

    `cuda` with a CPU device means numba's CUDA simulator (NUMBA_ENABLE_CUDASIM=1).
    """

    device: torch.device
    cuda: bool

    @classmethod
    def on(cls, device: torch.device | str) -> "Backend":
        device = torch.device(device)
        return cls(device, device.type == "cuda")

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """State indexed by match first. On CUDA, matches lie side by side so reads coalesce."""
        if not self.cuda:
            return torch.zeros(shape, dtype=dtype)
        return torch.zeros((*shape[1:], shape[0]), dtype=dtype, device=self.device).movedim(-1, 0)


CPU = Backend.on("cpu")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def torch_threads(most: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(min(most, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)
