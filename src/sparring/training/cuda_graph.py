"""Replays a function's launches as one CUDA graph, so that the GPU need not wait for Python."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

_capturing = ContextVar("capturing", default=True)


@contextmanager
def without_graphs() -> Iterator[None]:
    """A `Graphed` that is made in this block only calls its function, as a reference."""
    before = _capturing.set(False)
    try:
        yield
    finally:
        _capturing.reset(before)


class Graphed(Generic[Result]):
    """On a CPU, or unless it is `capturable`, this only calls the function.

    On CUDA the function must not wait for the device, and any tensor that it finds other than in
    its arguments must stay where it is. Arguments that are not tensors select a graph, as shapes
    do. The next call overwrites the results.
    """

    def __init__(
        self, function: Callable[..., Result], device: torch.device, capturable: bool = True
    ) -> None:
        self._function = function
        captures = capturable and device.type == "cuda" and _capturing.get()
        self._stream = torch.cuda.Stream(device) if captures else None
        self._warm: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Any], Result]] = {}

    def __call__(self, *arguments: Any) -> Result:
        if self._stream is None:
            return self._function(*arguments)
        key = tuple(each.shape if isinstance(each, Tensor) else each for each in arguments)
        if key not in self._warm:
            self._warm.add(key)
            return self._warm_up(self._stream, arguments)
        if key not in self._graphs:
            self._graphs[key] = self._capture(arguments)
        graph, inputs, result = self._graphs[key]
        for kept, given in zip(inputs, arguments, strict=True):
            if isinstance(kept, Tensor):
                kept.copy_(given)
        graph.replay()
        return result

    def _warm_up(self, stream: torch.cuda.Stream, arguments: tuple[Any, ...]) -> Result:
        """A real call, since kernels cannot be compiled and loaded during a capture."""
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            result = self._function(*arguments)
        torch.cuda.current_stream().wait_stream(stream)
        return result

    def _capture(
        self, arguments: tuple[Any, ...]
    ) -> tuple[torch.cuda.CUDAGraph, list[Any], Result]:
        gc.collect()  # an old graph that was freed in the midst of a capture would spoil it
        inputs = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
        graph = torch.cuda.CUDAGraph()
        # These graphs run one at a time, so they share their scratch memory.
        pool = next((other.pool() for other, _, _ in self._graphs.values()), None)
        with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
            result = self._function(*inputs)
        return graph, inputs, result
