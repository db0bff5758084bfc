"""Linear layers, on one matrix product whose sums stay in registers."""

from enum import IntEnum
from typing import Any

from numba import types
from numba.core import cgutils

from sparring.kernels.rule import inline_rule, rule
from sparring.model.fused.bfloat16 import emit_dot, pair_columns, pair_rows
from sparring.model.fused.copies import clear
from sparring.model.fused.functions import add_to
from sparring.model.fused.operands import Rows
from sparring.model.fused.processor import HAS_BFLOAT16, REGISTERS
from sparring.model.fused.vectors import (
    ELEMENTS,
    FLOATS,
    INTS,
    POINTER,
    Pointer,
    as_vectors,
    call,
    emit_load,
    emit_prefetch,
    emit_store,
    if_less,
    instruction,
    load,
    padded,
    spread,
    store,
)

# A block of sums takes three quarters of the registers.
BLOCK_ROWS, BLOCK_VECTORS = 6, REGISTERS // 8
DEPTH = 64  # rows that a weight's gradient takes at a time, which the first cache holds
PAIRED_ROWS = 96  # that are rounded to bfloat16 at a time

_WHOLE = types.int64


class Back(IntEnum):
    """The bits of a product's number, on the way back."""

    FIRST_TO_X = 1  # it writes this gradient, which has not been cleared
    FIRST_TO_START = 2
    IN_BFLOAT16 = 4


def _emit_fma(builder: Any, *terms: Any) -> Any:
    return call(builder, f"llvm.fma.v{ELEMENTS}f32", FLOATS, *terms)


def _emit_block(
    builder: Any, add: Any, vectors: int, out: Any, start: Any, left: Any, right: Any
) -> None:
    (out_rows, rectify), (left_rows, left_step, ahead) = out, left
    right, right_step, depth = right

    def places(row: Any) -> list[Any]:
        offsets = (depth.type(index * ELEMENTS) for index in range(vectors))
        return [as_vectors(builder, builder.gep(row, [offset])) for offset in offsets]

    def loaded(row: Any) -> list[Any]:
        return [builder.load(place, align=4) for place in places(row)]

    sums = [[cgutils.alloca_once_value(builder, each) for each in loaded(row)] for row in start]
    with cgutils.for_range(builder, depth) as loop:
        columns = loaded(builder.gep(right, [builder.mul(loop.index, right_step)]))
        offset = builder.mul(loop.index, left_step)
        emit_prefetch(
            builder, builder.gep(ahead, [builder.mul(loop.index, depth.type(BLOCK_ROWS))])
        )
        for row, row_sums in zip(left_rows, sums, strict=True):
            factor = spread(builder, builder.load(builder.gep(row, [offset])))
            for column, each in zip(columns, row_sums, strict=True):
                builder.store(add(builder, factor, column, builder.load(each)), each)
    floor = builder.select(rectify, FLOATS(None), FLOATS([float("-inf")] * ELEMENTS))
    for row, row_sums in zip(out_rows, sums, strict=True):
        for place, value in zip(places(row), map(builder.load, row_sums), strict=True):
            below = builder.fcmp_ordered("<", value, floor)
            builder.store(builder.select(below, floor, value), place, align=4)


@instruction(types.none, *[POINTER, _WHOLE] * 4, *[_WHOLE] * 4, *[types.boolean] * 2, POINTER)
def _block(builder: Any, *values: Any) -> None:
    """One block of `multiply`. If rows are too few, the last is done several times over."""
    out, start, left, (right, right_step) = (values[at : at + 2] for at in range(0, 8, 2))
    left_step, rows, vectors, depth, rectify, paired, ahead = values[8:]
    last = builder.sub(rows, rows.type(1))
    numbers = [
        builder.select(builder.icmp_signed("<", number, last), number, last)
        for number in map(rows.type, range(BLOCK_ROWS))
    ]
    outs, starts, lefts = (
        [builder.gep(first, [builder.mul(number, stride)]) for number in numbers]
        for first, stride in (out, start, left)
    )
    sides = (outs, rectify), starts, (lefts, left_step, ahead), (right, right_step, depth)
    for is_paired, add in enumerate((_emit_fma, emit_dot)[: 1 + HAS_BFLOAT16]):
        chosen = builder.icmp_unsigned("==", paired, paired.type(is_paired))
        for count in range(1, BLOCK_VECTORS + 1):
            fits = builder.icmp_signed("==", vectors, vectors.type(count))
            with builder.if_then(builder.and_(chosen, fits)):
                _emit_block(builder, add, count, *sides)


@rule
def multiply(
    out: tuple[Pointer, int],
    start: tuple[Pointer, int],
    left: tuple[Pointer, int, int],
    right: tuple[Pointer, int],
    shape: tuple[int, int, int],
    rectify: bool,
    ahead: Pointer,
    paired: bool = False,
) -> None:
    """out = start + left @ right, each a pointer and strides. `shape` is rows, depth, columns.

    The rows of all but `left` must have room for whole vectors. Meanwhile, as many floats as
    `left` has are fetched from `ahead`, for whatever needs them next. With `paired`, each float
    of `left` and `right` is two of bfloat16.
    """
    rows, depth, columns = shape
    column = 0
    while column < columns:
        remaining = (columns - column + ELEMENTS - 1) // ELEMENTS
        vectors = remaining // ((remaining + BLOCK_VECTORS - 1) // BLOCK_VECTORS)
        for row in range(0, rows, BLOCK_ROWS):
            to, first = out[0] + (row * out[1] + column), start[0] + (row * start[1] + column)
            _block(
                to, out[1], first, start[1], left[0] + row * left[1], left[1], right[0] + column,
                right[1], left[2], rows - row, vectors, depth, rectify, paired,
                ahead + row * depth,
            )  # fmt: skip
        column += vectors * ELEMENTS


@rule
def linear(y: Rows, x: Rows, weight: Rows, start: Rows, rectify: bool) -> None:
    """`start` is a bias, or a residual."""
    left, right = (x.data, x.stride, 1), (weight.data, weight.stride)
    shape = y.height, x.width, y.width
    ahead = x.data + 2 * BLOCK_ROWS * x.stride
    out = y.data, y.stride
    multiply(out, (start.data, start.stride), left, right, shape, rectify, ahead, False)


def linear_room(inputs: int, outputs: int) -> int:
    """The floats that `linear_back` works in."""
    return padded(inputs) * (2 + (outputs + PAIRED_ROWS) // 2) + PAIRED_ROWS * padded(outputs)


@rule
def linear_back(
    y: Rows, x: Rows, weight: Rows, start: Rows, upright: Rows, room: Rows, rectify: bool, how: int
) -> None:
    """`upright` is the weight, not transposed. `how` has the bits of `Back`."""
    for row in range(y.height if rectify or start.learns else 0):
        for i in range(0, y.width, ELEMENTS):
            at = row * y.stride + i
            grad = load(y.grad + at, ELEMENTS)
            if rectify:
                grad = if_less(0, load(y.data + at, ELEMENTS), grad, 0)
                store(y.grad + at, grad, ELEMENTS)
            if how & Back.FIRST_TO_START:
                store(start.grad + (row * start.stride + i), grad, ELEMENTS)
            elif start.learns:
                add_to(start.grad + (row * start.stride + i), grad, ELEMENTS)
    clear(room.data, upright.stride)
    before = (room.data, 0) if how & Back.FIRST_TO_X else (x.grad, x.stride)
    if HAS_BFLOAT16 and how & Back.IN_BFLOAT16:
        _paired_back(y, x, weight, upright, before, room.data + upright.stride)
        return
    if x.learns:
        left, right = (y.grad, y.stride, 1), (upright.data, upright.stride)
        shape = y.height, y.width, x.width
        multiply((x.grad, x.stride), before, left, right, shape, False, x.data, False)
    sums = weight.grad, weight.stride
    for row in range(0, y.height, DEPTH):
        left, right = (x.data + row * x.stride, 1, x.stride), (y.grad + row * y.stride, y.stride)
        shape = x.width, min(DEPTH, y.height - row), y.width
        multiply(sums, sums, left, right, shape, False, left[0] + DEPTH * x.stride, False)


@inline_rule
def _paired_back(
    y: Rows, x: Rows, weight: Rows, upright: Rows, before: tuple[Pointer, int], room: Pointer
) -> None:
    """The two products of `linear_back`, with their factors rounded to bfloat16."""
    x_stride, y_stride, depth = upright.stride, weight.stride, (y.width + 1) >> 1
    inputs = room + depth * x_stride
    grads, sums = inputs + (PAIRED_ROWS >> 1) * x_stride, (weight.grad, y_stride)
    half = (depth + ELEMENTS - 1) & -ELEMENTS
    if x.learns:
        pair_rows(room, x_stride, upright.data, x_stride, y.width, x.width)
    for row in range(0, y.height, PAIRED_ROWS):
        rows = min(PAIRED_ROWS, y.height - row)
        x_data, y_grad = x.data + row * x.stride, y.grad + row * y.stride
        if x.learns:
            pair_columns(grads, half, y_grad, y.stride, rows, y.width)
            out = x.grad + row * x.stride, x.stride
            start, shape = (before[0] + row * before[1], before[1]), (rows, depth, x.width)
            multiply(out, start, (grads, half, 1), (room, x_stride), shape, False, x_data, True)
        pair_rows(inputs, x_stride, x_data, x.stride, rows, x.width)
        pair_rows(grads, y_stride, y_grad, y.stride, rows, y.width)
        shape, ahead = (x.width, (rows + 1) >> 1, y.width), x_data + rows * x.stride
        multiply(sums, sums, (inputs, 1, x_stride), (grads, y_stride), shape, False, ahead, True)


@instruction(types.none, POINTER, _WHOLE, POINTER, _WHOLE, _WHOLE, _WHOLE)
def _transpose_square(builder: Any, *values: Any) -> None:
    to, to_stride, of, stride, rows, width = values
    none = rows.type(0)

    def line(first: Any, step: Any, number: int, lines: Any, length: Any) -> tuple[Any, Any]:
        exists = builder.icmp_signed("<", lines.type(number), lines)
        place = builder.gep(first, [builder.mul(step, step.type(number))])
        return place, builder.select(exists, length, none)

    vectors = [emit_load(builder, *line(of, stride, row, rows, width)) for row in range(ELEMENTS)]
    half = ELEMENTS // 2
    # Shuffling the two halves together, as with cards, does it in log2(ELEMENTS) rounds.
    orders = [INTS([i // 2 + i % 2 * ELEMENTS + at for i in range(ELEMENTS)]) for at in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in orders]
    for column, vector in enumerate(vectors):
        place, count = line(to, to_stride, column, width, rows)
        emit_store(builder, place, vector, count)


@rule
def transpose(to: Pointer, to_stride: int, of: Pointer, stride: int, rows: int, width: int) -> None:
    for row in range(0, rows, ELEMENTS):
        for column in range(0, width, ELEMENTS):
            place, source = to + (column * to_stride + row), of + (row * stride + column)
            _transpose_square(place, to_stride, source, stride, rows - row, width - column)
