"""Copies between the host and a GPU that leave both free to work meanwhile.

Shapes: K steps of a block.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from sparring.data.layout import Rows

BLOCK_STEPS = 8  # that are copied at once


def uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain copy to a GPU would first wait for all the work that is queued there."""
    if device.type != "cuda":
        return tensor
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def moments(tensors: Mapping[str, Tensor], step: Callable[[], None]) -> Iterator[Rows]:
    """The tensors as they are now, and then after each `step`. Each lasts until the next is taken.

    A GPU runs up to two blocks of steps ahead of the reader.
    """
    if not next(iter(tensors.values())).is_cuda:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        while True:
            yield arrays
            step()
    stream = torch.cuda.Stream()
    blocks = [_Block(tensors, stream) for _ in range(2)]
    try:
        for block in blocks:
            block.fill(step)
        for block in itertools.cycle(blocks):
            yield from block.read()
            block.fill(step)
    finally:
        stream.synchronize()  # the blocks' memory is about to be given to others


class _Block:
    """Moments that are gathered on the GPU, and copied to pinned memory on a stream of its own."""

    def __init__(self, tensors: Mapping[str, Tensor], stream: torch.cuda.Stream) -> None:
        self._tensors, self._stream, self._copied = tensors, stream, torch.cuda.Event()
        self._gathered_K = {
            name: like.new_empty(BLOCK_STEPS, *like.shape) for name, like in tensors.items()
        }
        self._pinned_K = {
            name: torch.empty(like.shape, dtype=like.dtype, pin_memory=True)
            for name, like in self._gathered_K.items()
        }

    def fill(self, step: Callable[[], None]) -> None:
        """Only queues the work. The last copy must have been read."""
        for k in range(BLOCK_STEPS):
            for name, tensor in self._tensors.items():
                self._gathered_K[name][k].copy_(tensor)
            step()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for name, pinned_K in self._pinned_K.items():
                pinned_K.copy_(self._gathered_K[name], non_blocking=True)
            self._copied.record()

    def read(self) -> Iterator[Rows]:
        self._copied.synchronize()
        arrays_K = {name: pinned_K.numpy() for name, pinned_K in self._pinned_K.items()}
        for k in range(BLOCK_STEPS):
            yield {name: array_K[k] for name, array_K in arrays_K.items()}
