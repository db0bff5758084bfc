"""Matrices in bfloat16, for the instruction that adds two products to each float32 sum.

A pair of neighbours along the product's depth takes the place of one float, and is moved as one.
"""

from typing import Any

from llvmlite import ir

from sparring.kernels.rule import rule
from sparring.model.fused.processor import ELEMENTS, HAS_BFLOAT16
from sparring.model.fused.vectors import (
    FLOATS,
    INT,
    VECTOR,
    Pointer,
    call,
    instruction,
    load,
    store,
)

_HALVES = 2 * ELEMENTS


class _BfloatType(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


_BFLOATS = ir.VectorType(_BfloatType(), _HALVES)


def emit_dot(builder: Any, left: Any, right: Any, sums: Any) -> Any:
    pairs = (builder.bitcast(each, _BFLOATS) for each in (left, right))
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, sums, *pairs)


def _emit_rounded(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    if not HAS_BFLOAT16:  # no program asks for it then, but the interpreter must compile
        return first
    both = call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _BFLOATS, second, first)
    halves = builder.bitcast(both, ir.VectorType(ir.IntType(16), _HALVES))
    ordered = builder.shuffle_vector(halves, halves, ir.VectorType(INT, _HALVES)(order))
    return builder.bitcast(ordered, FLOATS)


@instruction(VECTOR, VECTOR, VECTOR)
def _joined(builder: Any, first: Any, second: Any) -> Any:
    return _emit_rounded(builder, first, second, list(range(_HALVES)))


@instruction(VECTOR, VECTOR, VECTOR)
def _interleaved(builder: Any, first: Any, second: Any) -> Any:
    order = [i // 2 + i % 2 * ELEMENTS for i in range(_HALVES)]
    return _emit_rounded(builder, first, second, order)


@rule
def pair_columns(
    to: Pointer, to_stride: int, of: Pointer, stride: int, rows: int, width: int
) -> None:
    """An odd last column is paired with zeros. Rows of `to` have room for whole vectors."""
    for row in range(rows):
        for i in range(0, width, 2 * ELEMENTS):
            at, count = of + (row * stride + i), width - i
            pairs = _joined(load(at, count), load(at + ELEMENTS, count - ELEMENTS))
            store(to + (row * to_stride + (i >> 1)), pairs, ELEMENTS)


@rule
def pair_rows(to: Pointer, to_stride: int, of: Pointer, stride: int, rows: int, width: int) -> None:
    """As `pair_columns`."""
    for row in range(0, rows, 2):
        below = width if row + 1 < rows else 0
        for i in range(0, width, ELEMENTS):
            at = of + (row * stride + i)
            pairs = _interleaved(load(at, width - i), load(at + stride, below - i))
            store(to + ((row >> 1) * to_stride + i), pairs, ELEMENTS)
