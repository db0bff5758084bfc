"""Linear layers, on one matrix product whose sums stay in registers."""

from typing import Any

from numba import types
from numba.core import cgutils

from sparring.kernels.rule import rule
from sparring.model.fused.functions import add_to
from sparring.model.fused.operands import Rows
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
    spread,
    store,
)

# A block of sums takes three quarters of the registers.
BLOCK_ROWS, BLOCK_VECTORS = 6, ELEMENTS // 4
DEPTH = 64  # rows that a weight's gradient takes at a time, which the first cache holds

_WHOLE = types.int64


def _emit_block(builder: Any, vectors: int, out: Any, start: Any, left: Any, right: Any) -> None:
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
                terms = factor, column, builder.load(each)
                builder.store(call(builder, f"llvm.fma.v{ELEMENTS}f32", FLOATS, *terms), each)
    floor = builder.select(rectify, FLOATS(None), FLOATS([float("-inf")] * ELEMENTS))
    for row, row_sums in zip(out_rows, sums, strict=True):
        for place, value in zip(places(row), map(builder.load, row_sums), strict=True):
            below = builder.fcmp_ordered("<", value, floor)
            builder.store(builder.select(below, floor, value), place, align=4)


@instruction(types.none, *[POINTER, _WHOLE] * 4, *[_WHOLE] * 4, types.boolean, POINTER)
def _block(builder: Any, *values: Any) -> None:
    """One block of `multiply`. If rows are too few, the last is done several times over."""
    out, start, left, (right, right_step) = (values[at : at + 2] for at in range(0, 8, 2))
    left_step, rows, vectors, depth, rectify, ahead = values[8:]
    last = builder.sub(rows, rows.type(1))
    numbers = [
        builder.select(builder.icmp_signed("<", number, last), number, last)
        for number in map(rows.type, range(BLOCK_ROWS))
    ]
    outs, starts, lefts = (
        [builder.gep(first, [builder.mul(number, stride)]) for number in numbers]
        for first, stride in (out, start, left)
    )
    for count in range(1, BLOCK_VECTORS + 1):
        with builder.if_then(builder.icmp_signed("==", vectors, vectors.type(count))):
            sides = (lefts, left_step, ahead), (right, right_step, depth)
            _emit_block(builder, count, (outs, rectify), starts, *sides)


@rule
def multiply(
    out: tuple[Pointer, int],
    start: tuple[Pointer, int],
    left: tuple[Pointer, int, int],
    right: tuple[Pointer, int],
    shape: tuple[int, int, int],
    rectify: bool,
    ahead: Pointer,
) -> None:
    """out = start + left @ right, each a pointer and strides. `shape` is rows, depth, columns.

    The rows of all but `left` must have room for whole vectors. Meanwhile, as many floats as
    `left` has are fetched from `ahead`, for whatever needs them next.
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
                right[1], left[2], rows - row, vectors, depth, rectify, ahead + row * depth,
            )  # fmt: skip
        column += vectors * ELEMENTS


@rule
def linear(y: Rows, x: Rows, weight: Rows, start: Rows, rectify: bool) -> None:
    """`start` is a bias, or a residual."""
    left, right = (x.data, x.stride, 1), (weight.data, weight.stride)
    shape = y.height, x.width, y.width
    ahead = x.data + 2 * BLOCK_ROWS * x.stride
    multiply((y.data, y.stride), (start.data, start.stride), left, right, shape, rectify, ahead)


@rule
def linear_back(y: Rows, x: Rows, weight: Rows, start: Rows, upright: Rows, rectify: bool) -> None:
    """`upright` is the weight, not transposed."""
    for row in range(y.height if rectify or start.learns else 0):
        for i in range(0, y.width, ELEMENTS):
            at = row * y.stride + i
            grad = load(y.grad + at, ELEMENTS)
            if rectify:
                grad = if_less(0, load(y.data + at, ELEMENTS), grad, 0)
                store(y.grad + at, grad, ELEMENTS)
            if start.learns:
                add_to(start.grad + (row * start.stride + i), grad, ELEMENTS)
    if x.learns:
        sums, right = (x.grad, x.stride), (upright.data, upright.stride)
        shape = y.height, y.width, x.width
        multiply(sums, sums, (y.grad, y.stride, 1), right, shape, False, x.data)
    sums = weight.grad, weight.stride
    for row in range(0, y.height, DEPTH):
        left, right = (x.data + row * x.stride, 1, x.stride), (y.grad + row * y.stride, y.stride)
        shape = x.width, min(DEPTH, y.height - row), y.width
        multiply(sums, sums, left, right, shape, False, left[0] + DEPTH * x.stride)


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
