"""The most memory that one piece of work adds to what the process holds already."""

import ctypes
import gc
import platform
import threading
from contextlib import suppress
from typing import Self

import psutil
import torch

POLL_SECONDS = 0.02
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_MAPPED, _IN_HEAPS = 4, 7  # hblkhd and uordblks: the bytes in use


class _MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


class Peak:
    """Resident memory is polled, since a process's own high-water mark never falls.

    `children` adds all that is held by the processes which the work starts. `steady` work keeps
    all that it allocates, so glibc can count that exactly. Pages are only good to a few MiB.
    """

    def __init__(self, device: torch.device, children: bool = False, steady: bool = False) -> None:
        self._device, self._children = device, children
        self._on_gpu = device.type == "cuda" and not children
        self._counted = steady and hasattr(_GLIBC, "mallinfo2")
        self.bytes = 0
        self.gpu_bytes: int | None = None

    def __enter__(self) -> Self:
        self._process, self._done = psutil.Process(), threading.Event()
        self._older = self._process.children(recursive=True) if self._children else []
        self._started: list[psutil.Process] = []
        gc.collect()
        if _GLIBC:  # or the work would reuse freed pages unseen
            _GLIBC.malloc_trim(0)
        if self._on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._device)
            self._gpu_before = torch.cuda.memory_reserved(self._device)
        self._before = self._held()
        self._thread = threading.Thread(target=self._poll, name="memory", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._look()
        if self._on_gpu:
            self.gpu_bytes = torch.cuda.max_memory_reserved(self._device) - self._gpu_before

    def _poll(self) -> None:
        while not self._counted and not self._done.wait(POLL_SECONDS):
            self._look()

    def _look(self) -> None:
        if self._children and not self._started:
            found = self._process.children(recursive=True)
            self._started = [each for each in found if each not in self._older]
            return  # a child that is just begun still shows its parent's memory
        with suppress(psutil.NoSuchProcess):
            self.bytes = max(self.bytes, self._held() - self._before)

    def _held(self) -> int:
        if _GLIBC and self._counted:
            _GLIBC.mallinfo2.restype = _MallocInfo
            counts = _GLIBC.mallinfo2().counts
            return int(counts[_MAPPED] + counts[_IN_HEAPS])
        return sum(each.memory_info().rss for each in (self._process, *self._started))
