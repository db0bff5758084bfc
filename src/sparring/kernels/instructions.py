"""Rules for which a CPU has an instruction that numba does not offer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from sparring.kernels.rule import Array, i64, with_cpu_form

CACHE_LINE = 64  # bytes


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_byte(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [values[1]])
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, to_keep, as_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, to_read, to_keep, as_data])

    return types.void(array, types.intp), generate


def _prefetch(values: Array) -> None:
    last = values.size * values.itemsize - 1
    for offset in range(0, last, CACHE_LINE):
        _prefetch_byte(values, offset)
    _prefetch_byte(values, last)


@with_cpu_form(_prefetch)
def prefetch(values: Array) -> None:
    """Start to bring adjacent values into the cache. A GPU runs other threads while it waits."""


def _lowest_bit(bits: int) -> int:
    return i64(trailing_zeros(i64(bits)))


@with_cpu_form(_lowest_bit)
def lowest_bit(bits: int) -> int:
    """The place of the lowest bit that is set. One must be."""
    place, rest = 0, i64(bits)
    for width in (32, 16, 8, 4, 2, 1):
        if rest & ((1 << width) - 1) == 0:
            place, rest = place + width, rest >> width
    return place
