"""A CUDA kernel's arguments: their types for the compiler, and their bytes for the driver."""

from typing import Any

import numba
import numpy as np
import torch


def kinds(value: Any) -> Any:
    """All that the compiled code depends on. Unlike numba's types, it is cheap to make and hash."""
    if isinstance(value, torch.Tensor):
        return str(value.dtype).removeprefix("torch."), value.ndim, _layout(value)
    if isinstance(value, tuple):
        return tuple(map(kinds, value))
    return np.asarray(value).dtype.name


def numba_type(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        dtype, dimensions, layout = kinds(value)
        return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, layout)
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types([numba_type(item) for item in value], type(value))
    return numba.typeof(value)


def words(value: Any) -> list[int]:
    """Each of the kernel's parameters, as numba lays them out, in the low bytes of a word."""
    if isinstance(value, torch.Tensor):
        size, unowned = value.element_size(), (0, 0)
        strides = [stride * size for stride in value.stride()]
        return [*unowned, value.numel(), size, value.data_ptr(), *value.shape, *strides]
    if isinstance(value, tuple):
        return [word for item in value for word in words(item)]
    return [int.from_bytes(np.asarray(value).tobytes(), "little")]


def _layout(tensor: torch.Tensor) -> str:
    # Stricter than `is_contiguous`, by which a batch of one match would be a new type to compile.
    expected = 1
    for size, stride in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
        if stride != expected:
            return "A"
        expected *= size
    return "C"
