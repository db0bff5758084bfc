"""Copies rows between many tensors that stay where they are, in one call that holds no GIL."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from sparring.kernels.rule import Array
from sparring.model.fused.entry import bound, entry
from sparring.model.fused.vectors import instruction

# A line of the table, in bytes. A row is PIECES of SIZE, which lie STEP apart where they are read.
_TO, _TO_ROW, _TO_TIME, _OF, _OF_ROW, _PIECES, _STEP, _SIZE = range(8)


class Transfer:
    """From the second tensor of each pair to the first, whose rows are contiguous.

    If it is `timed`, the first has one more dimension after the rows, and a call fills one time.
    """

    def __init__(self, pairs: Iterable[tuple[Tensor, Tensor]], timed: bool = False) -> None:
        self._pairs = list(pairs)
        lines = [line for to, of in self._pairs for line in _lines(to, of, timed)]
        self._room = min((len(to) for to, _ in self._pairs), default=0)
        self._rows = min((len(of) for _, of in self._pairs), default=0)
        self._times = min(to.shape[1] for to, _ in self._pairs) if timed else 1
        self._first = np.arange(min(self._room, self._rows), dtype=np.int64)
        table = np.array(lines, np.int64).reshape(-1, 8)
        self._copy = bound(_copy, table, self._rows, then=(self._first, 0))

    def __call__(self, rows: Array = None, time: int = 0) -> None:
        """`rows`, a contiguous array of int64, fill the first ones. By default all are copied."""
        rows = self._first if rows is None else rows
        if len(rows) > self._room or not 0 <= time < self._times or not self._copy(rows, time):
            raise IndexError("a row or a time of a transfer is out of range")


def _lines(to: Tensor, of: Tensor, timed: bool) -> list[tuple[int, ...]]:
    row = to[0, 0] if timed else to[0]
    if (row.shape, row.dtype) != (of.shape[1:], of.dtype) or not row.is_contiguous():
        raise ValueError(f"{of.dtype} {of.shape} cannot be copied to {to.dtype} {to.shape}")
    if of[0].is_contiguous():
        pieces = 1, 0, row.nbytes
    elif of[0, 0].is_contiguous():
        pieces = len(row), of.stride(1) * of.itemsize, row[0].nbytes
    else:
        pairs = zip(to.unbind(1 + timed), of.unbind(1), strict=True)
        return [line for pair in pairs for line in _lines(*pair, timed)]
    strides = to.stride(0) * to.itemsize, to.stride(1) * to.itemsize if timed else 0
    return [(to.data_ptr(), *strides, of.data_ptr(), of.stride(0) * of.itemsize, *pieces)]


@instruction(types.none, types.int64, types.int64, types.int64)
def _move(builder: Any, to: Any, of: Any, size: Any) -> None:
    places = (builder.inttoptr(each, ir.IntType(8).as_pointer()) for each in (to, of))
    cgutils.raw_memcpy(builder, *places, size, 1)


@entry
def _copy(table: Array, bound: int, rows: Array, time: int) -> bool:
    for at in range(len(rows)):
        if not 0 <= rows[at] < bound:
            return False
    for number in range(len(table)):
        line = table[number]
        pieces, step, size = line[_PIECES], line[_STEP], line[_SIZE]
        for at in range(len(rows)):
            to = line[_TO] + at * line[_TO_ROW] + time * line[_TO_TIME]
            of = line[_OF] + rows[at] * line[_OF_ROW]
            for piece in range(pieces):
                _move(to + piece * size, of + piece * step, size)
    return True
