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


class Peak:
    """Resident memory is polled, since a process's own high-water mark never falls.

    `children` adds all that is held by the processes which the work starts.
    """

    def __init__(self, device: torch.device, children: bool = False) -> None:
        self._device, self._children = device, children
        self._on_gpu = device.type == "cuda" and not children
        self.bytes = 0
        self.gpu_bytes: int | None = None

    def __enter__(self) -> Self:
        self._process, self._done = psutil.Process(), threading.Event()
        self._older = self._process.children(recursive=True) if self._children else []
        self._started: list[psutil.Process] = []
        gc.collect()
        if platform.libc_ver()[0] == "glibc":  # or the work would reuse freed pages unseen
            ctypes.CDLL(None).malloc_trim(0)
        if self._on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._device)
            self._gpu_before = torch.cuda.memory_reserved(self._device)
        self._before = self._process.memory_info().rss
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
        while not self._done.wait(POLL_SECONDS):
            self._look()

    def _look(self) -> None:
        if self._children and not self._started:
            found = self._process.children(recursive=True)
            self._started = [each for each in found if each not in self._older]
            return  # a child that is just begun still shows its parent's memory
        with suppress(psutil.NoSuchProcess):
            held = sum(each.memory_info().rss for each in (self._process, *self._started))
            self.bytes = max(self.bytes, held - self._before)
