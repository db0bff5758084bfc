"""Where the time goes, by looking at the threads' stacks many times a second."""

import inspect
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeAlias

import torch

Targets: TypeAlias = Mapping[Callable[..., Any], str]  # functions, and the phase of each
OTHER, WAITING = "other", "waiting"
SAMPLE_SECONDS = 0.004


class Phases:
    """Each sample is shared evenly among the threads that are in a phase, so the shares sum to 1.

    A thread is in its innermost phase. The one that made this is in OTHER when in no other.
    """

    def __init__(self, targets: Targets) -> None:
        self.names = [
            name for name in dict.fromkeys(targets.values()) if name not in (OTHER, WAITING)
        ]
        every = {**targets, Future.result: WAITING}
        self._by_code = {inspect.unwrap(each).__code__: name for each, name in every.items()}
        self._owner, self._samples = threading.get_ident(), defaultdict[str, float](float)

    @contextmanager
    def sampling(self) -> Iterator[None]:
        def work() -> None:
            while self.names and not done.wait(SAMPLE_SECONDS):
                self.sample()

        done, thread = threading.Event(), threading.Thread(target=work, name="phases", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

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
