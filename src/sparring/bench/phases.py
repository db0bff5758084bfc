"""Where the time goes, by timers that are put round functions from outside."""

import functools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias
from unittest.mock import patch

import torch

# For each phase, its functions: a class or a module, and a name in it.
Targets: TypeAlias = Mapping[str, Sequence[tuple[Any, str]]]
OTHER, WAITING = "other", "waiting"


class Phases:
    """Each moment is shared evenly among the threads that are in a phase, so the shares sum to 1.

    A thread is in its innermost phase. The one that made this is in OTHER when in no other.
    """

    def __init__(self, targets: Targets) -> None:
        self._targets, self._lock = targets, threading.Lock()
        self._current = {threading.get_ident(): OTHER}
        self._seconds: dict[str, float] = defaultdict(float)
        self._since = time.perf_counter()
        self.synchronised = False  # each change of phase waits for the GPU

    @contextmanager
    def installed(self) -> Iterator[None]:
        waits = [(WAITING, [(Future, "result")])] if self._targets else []
        with ExitStack() as stack:
            for phase, targets in (*self._targets.items(), *waits):
                for owner, name in targets:
                    timed = self._timed(phase, getattr(owner, name))
                    stack.enter_context(patch.object(owner, name, timed))
            yield

    def take(self) -> dict[str, float]:
        """The seconds of each phase since the last call."""
        with self._lock:
            self._count()
            seconds, self._seconds = self._seconds, defaultdict(float)
        return seconds

    def shares(self, seconds: Mapping[str, float]) -> dict[str, float]:
        """In the targets' order. A phase that was never entered has none."""
        named = [phase for phase in self._targets if phase in seconds and phase != OTHER]
        total = sum(seconds.values())
        return {phase: seconds.get(phase, 0) / total for phase in (*named, OTHER) if named}

    def _timed(self, phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            before = self._current.get(threading.get_ident())
            if phase == WAITING and before != OTHER:  # a phase may wait for helpers of its own
                return function(*arguments, **keywords)
            self._enter(phase)
            try:
                return function(*arguments, **keywords)
            finally:
                self._enter(before)

        return timed

    def _enter(self, phase: str | None) -> None:
        if self.synchronised and not torch.cuda.is_current_stream_capturing():
            torch.cuda.current_stream().synchronize()
        with self._lock:
            self._count()
            if phase is None:
                del self._current[threading.get_ident()]
            else:
                self._current[threading.get_ident()] = phase

    def _count(self) -> None:
        now = time.perf_counter()
        busy = [phase for phase in self._current.values() if phase != WAITING] or [OTHER]
        for phase in busy:
            self._seconds[phase] += (now - self._since) / len(busy)
        self._since = now
