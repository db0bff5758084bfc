"""Looks at work many times a second: at its threads' stacks, and at the memory that it adds."""

import ctypes
import gc
import inspect
import platform
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from types import FrameType
from typing import Any, Self, TypeAlias

import psutil
import torch

Targets: TypeAlias = Mapping[Callable[..., Any], str]  # functions, and the phase of each
OTHER, WAITING = "other", "waiting"
SAMPLE_SECONDS = 0.004
POLL_SECONDS = 0.02
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_MAPPED, _IN_HEAPS = 4, 7  # hblkhd and uordblks: the bytes in use


@contextmanager
def every(seconds: float, look: Callable[[], None]) -> Iterator[None]:
    """On a thread of its own."""

    def work() -> None:
        while not done.wait(seconds):
            look()

    done, thread = threading.Event(), threading.Thread(target=work, name="sampling", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Phases:
    """Each sample is shared evenly among the threads that are in a phase, so the shares sum to 1.

    A thread is in its innermost phase. The one that made this is in OTHER when in no other.
    """

    def __init__(self, targets: Targets) -> None:
        self.names = [n for n in dict.fromkeys(targets.values()) if n not in (OTHER, WAITING)]
        phases = {**targets, Future.result: WAITING}
        self._by_code = {inspect.unwrap(each).__code__: name for each, name in phases.items()}
        self._owner, self._samples = threading.get_ident(), defaultdict[str, float](float)

    @contextmanager
    def synchronised(self) -> Iterator[None]:
        """Each phase of this thread waits for the GPU before it ends, so its time is seen."""

        def profile(frame: FrameType, event: str, _: object) -> None:
            ends = event == "return" and frame.f_code in self._by_code
            if ends and not torch.cuda.is_current_stream_capturing():
                torch.cuda.current_stream().synchronize()

        sys.setprofile(profile)
        try:
            yield
        finally:
            sys.setprofile(None)

    def sample(self) -> None:
        found = (self._phase_of(*each) for each in sys._current_frames().items())
        busy = [phase for phase in found if phase != WAITING] or [OTHER]
        for phase in busy:
            self._samples[phase] += 1 / len(busy)

    def take(self) -> dict[str, float]:
        """The samples of each phase since the last call."""
        samples, self._samples = self._samples, defaultdict(float)
        return dict(samples)

    def _phase_of(self, thread: int, frame: FrameType | None) -> str:
        """A phase may wait for helpers of its own, so only OTHER can be WAITING."""
        waits = False
        while frame is not None:
            phase, frame = self._by_code.get(frame.f_code), frame.f_back
            if phase == WAITING:
                waits = True
            elif phase == OTHER:
                return WAITING if waits else OTHER
            elif phase:
                return phase
        return OTHER if thread == self._owner and not waits else WAITING


class _MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


class Peak:
    """Resident memory is polled, since a process's own high-water mark never falls.

    `children` adds all that is held by the processes which the work starts. `steady` work keeps
    all that it allocates, so glibc can count that exactly. Pages are only good to a few MiB.
    """

    def __init__(self, device: torch.device, children: bool = False, steady: bool = False) -> None:
        self._device, self._children = device, children
        self._counted = steady and hasattr(_GLIBC, "mallinfo2")
        self.bytes = 0
        self.gpu_bytes: int | None = None

    @contextmanager
    def watching(self) -> Iterator[Self]:
        self._process, on_gpu = psutil.Process(), self._device.type == "cuda" and not self._children
        self._older = self._process.children(recursive=True) if self._children else []
        self._started: list[psutil.Process] = []
        gc.collect()
        if _GLIBC:  # or the work would reuse freed pages unseen
            _GLIBC.malloc_trim(0)
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._device)
            gpu_before = torch.cuda.memory_reserved(self._device)
        self._before = self._held()
        with nullcontext() if self._counted else every(POLL_SECONDS, self._look):
            yield self
        self._look()
        if on_gpu:
            self.gpu_bytes = torch.cuda.max_memory_reserved(self._device) - gpu_before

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
