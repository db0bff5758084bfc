"""Places a program's values in memory, and spells out the interpreter's tables for it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sparring.model.fused.interpreter import NOWHERE, OPERANDS, Code, Tables
from sparring.model.fused.precision import BFLOAT16, gradient_precision
from sparring.model.fused.products import Back
from sparring.model.fused.program import (
    SAVED,
    SCRATCH,
    WEIGHT_GRADS,
    WEIGHTS,
    Buffer,
    Operation,
    Program,
    Value,
)
from sparring.model.fused.vectors import LINE, padded

TILE_ROWS = 192  # about: so many rows of the values in use stay in the second cache
_PRODUCTS = Code.LINEAR, Code.RECTIFIED


class Plan:
    """With `learning` every value is saved for the way back. Without, memory is used again."""

    def __init__(self, program: Program, learning: bool) -> None:
        self.tile = max(1, TILE_ROWS // (program.decisions * program.seats))  # matches
        ahead = program.operations
        back = _way_back(ahead) if learning else []
        room = -(-program.room // LINE) * LINE
        self._data, floats = self._place(ahead, reuse=not learning, start=0 if learning else room)
        self._data_region = SAVED if learning else SCRATCH
        self._grads, back_floats = self._place(back, reuse=True, start=room)
        self.saved = padded(-(-floats // self.tile)) if learning else 0  # floats for each match
        self.scratch = back_floats if learning else floats
        self.forward, self._backward = self._tables(ahead), self._tables(back)
        codes, operands, numbers = self._backward
        self._rounded = codes, operands, numbers.copy()
        self._rounded[2][np.isin(codes, _PRODUCTS)] += Back.IN_BFLOAT16

    @property
    def backward(self) -> Tables:
        """At the precision that is in force now."""
        return self._rounded if gradient_precision() == BFLOAT16 else self._backward

    def _place(
        self, operations: Sequence[Operation], reuse: bool, start: int
    ) -> tuple[dict[Buffer, int], int]:
        """Offsets in a tile's region, and that region's size."""
        used = [dict.fromkeys(value.buffer for value in each.operands) for each in operations]
        last = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
        offsets: dict[Buffer, int] = {}
        free: dict[int, list[int]] = defaultdict(list)
        for index, buffers in enumerate(used):
            sizes = {
                b: padded(self.tile * b.height * b.stride) for b in buffers if b.region is None
            }
            for buffer, size in sizes.items():
                if buffer not in offsets and free[size]:
                    offsets[buffer] = free[size].pop()
                elif buffer not in offsets:
                    offsets[buffer], start = start, start + size
            for buffer, size in sizes.items():
                if reuse and last[buffer] == index:
                    free[size].append(offsets[buffer])
        return offsets, start

    def _tables(self, operations: Sequence[Operation]) -> Tables:
        operands = np.zeros((len(operations), OPERANDS, 7), np.int64)
        for row, each in zip(operands, operations, strict=True):
            row[: len(each.operands)] = [self._operand(value) for value in each.operands]
        codes = np.array([each.code for each in operations], np.int64)
        return codes, operands, np.array([each.number for each in operations], np.float32)

    def _operand(self, value: Value) -> tuple[int, ...]:
        buffer, column = value.buffer, value.column
        if buffer.region is None:
            data = self._data_region, self._data[buffer] + column
            grad = SCRATCH, self._grads.get(buffer, 0) + column
        else:
            data = buffer.region, buffer.offset + column
            grad = WEIGHT_GRADS if buffer.region == WEIGHTS else buffer.region + 1, data[1]
        grad = grad if buffer.learns else (NOWHERE, 0)
        return *data, *grad, buffer.height, value.width, buffer.stride


def _way_back(operations: Sequence[Operation]) -> list[Operation]:
    back: list[Operation] = []
    begun: set[Buffer] = set()
    for each in reversed(operations):
        if each.operands[0].buffer.learns:
            buffers = [value.buffer for value in each.operands]
            new = [b for b in buffers if b.region is None and b.learns and b not in begun]
            begun.update(new)
            if each.code in _PRODUCTS:
                _, x, _, start, *_ = each.operands
                for value, bit in ((x, Back.FIRST_TO_X), (start, Back.FIRST_TO_START)):
                    if new.count(value.buffer) == 1 and _fills(value):
                        new.remove(value.buffer)
                        each = each._replace(number=each.number + bit)
            back += [Operation(Code.CLEAR, (Value(b, b.stride),)) for b in dict.fromkeys(new)]
            back.append(each)
    return back


def _fills(value: Value) -> bool:
    return value.column == 0 and padded(value.width) == value.buffer.stride
