"""Lays a program's parameters out as its operations read them, and their gradients back.

Each call packs them anew, which takes microseconds and can never use stale weights.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.model.fused.entry import Floats, entry, new_tensor
from sparring.model.fused.products import transpose
from sparring.model.fused.vectors import floats_at, padded

_OFFSET, _STRIDE, _ROWS, _COLUMNS, _UPRIGHT, _UPRIGHT_STRIDE = range(6)


class Packing:
    """A matrix is packed transposed, with rows of whole vectors. Anything else is one row."""

    def __init__(self) -> None:
        self.floats = 0
        self._owners: list[tuple[dict[str, Any], str]] = []
        self._shapes: list[torch.Size] = []
        self._table = np.empty((0, 6), np.int64)

    def add(self, modules: Sequence[nn.Module], name: str, columns: int | None) -> tuple[int, int]:
        """One parameter of each module, stacked. Returns their offset and their rows."""
        shapes = [module.get_parameter(name).shape for module in modules]
        rows = [shape.numel() // (columns or 1) for shape in shapes]
        offset, stride, upright_stride = self.floats, padded(sum(rows)), padded(columns or 0)
        for index, count in enumerate(rows):
            above = sum(rows[:index])
            upright = offset + above * upright_stride, upright_stride
            row = offset + above, stride, count, columns or 1, *upright
            self._table = np.vstack((self._table, row))
        self._owners += [(module._parameters, name) for module in modules]
        self._shapes += shapes
        self.floats += stride * (upright_stride or 1)  # a matrix has room to lie either way up
        return offset, sum(rows)

    def parameters(self) -> list[Tensor]:
        found = [owner[name] for owner, name in self._owners]
        if [each.shape for each in found] != self._shapes:
            raise ValueError("a parameter has changed its shape")
        return found

    def pack(self, parameters: Sequence[Tensor]) -> Floats:
        packed, parameters = Floats(self.floats), [each.contiguous() for each in parameters]
        _pack(self._table, packed.data_ptr(), _addresses(parameters), False)
        return packed

    def upright(self, packed: Floats) -> Floats:
        """The matrices transposed back, at the same offsets."""
        _raise(self._table, packed.data_ptr(), (upright := Floats(self.floats)).data_ptr())
        return upright

    def unpack(self, packed: Tensor, into: Sequence[Tensor] = ()) -> list[Tensor]:
        tensors = list(into) or [new_tensor(*shape) for shape in self._shapes]
        _pack(self._table, packed.data_ptr(), _addresses(tensors), True)
        return tensors


def _addresses(tensors: Sequence[Tensor]) -> Any:
    return np.array([each.data_ptr() for each in tensors], np.int64)


@entry
def _pack(table: Any, packed: int, addresses: Any, back: bool) -> None:
    for index, each in enumerate(table):
        place, own = floats_at(packed) + each[_OFFSET], floats_at(addresses[index])
        stride, rows, columns = each[_STRIDE], each[_ROWS], each[_COLUMNS]
        if back:
            transpose(own, columns, place, stride, columns, rows)
        else:
            transpose(place, stride, own, columns, rows, columns)


@entry
def _raise(table: Any, packed: int, upright: int) -> None:
    for each in table:
        to, of = floats_at(upright) + each[_UPRIGHT], floats_at(packed) + each[_OFFSET]
        if each[_UPRIGHT_STRIDE]:
            transpose(to, each[_UPRIGHT_STRIDE], of, each[_STRIDE], each[_COLUMNS], each[_ROWS])
