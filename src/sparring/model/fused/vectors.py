"""Two types for numba: a pointer to floats, and a vector register of them.

LLVM's own vectoriser leaves loops as short as a layer's width scalar, or wraps them in checks.
Vectors take `+`, `-`, `*` and `/`, with each other or with numbers. Unlike the elements of a game's
rules, they are as wide as the processor's and fuse multiplies with adds, so last bits vary with it.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from sparring.model.fused import processor

Pointer: TypeAlias = Any
Vector: TypeAlias = Any

SUPPORTED, ELEMENTS = processor.SUPPORTED, processor.ELEMENTS
LINE = 16  # floats of a cache line

INT = ir.IntType(32)
FLOATS, INTS = ir.VectorType(ir.FloatType(), ELEMENTS), ir.VectorType(INT, ELEMENTS)
_NO_DENORMALS = 1 << 24 if processor.ARM else 0x8040  # bits of FPCR, or of MXCSR
_ALL_WHOLE = 1.5 * 2**23  # floats near it are whole numbers, so adding it rounds


def padded(width: int) -> int:
    """To whole vectors."""
    return -(-width // ELEMENTS) * ELEMENTS


class _PointerType(types.CPointer):  # type: ignore[misc]
    pass


class _VectorType(types.Type):  # type: ignore[misc]
    pass


POINTER, VECTOR = _PointerType(types.float32), _VectorType("Vector")
register_model(_PointerType)(models.PointerModel)
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)` a function for rules. A number will do for a vector."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], strict=True)
            pairs = zip(given, parameters, strict=True)
            made = emit(builder, *(_cast(context, builder, *each, to) for each, to in pairs))
            return context.get_dummy_value() if result is types.none else made

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


def _cast(context: Any, builder: Any, value: Any, kind: Any, to: Any) -> Any:
    if to == VECTOR and kind != VECTOR:
        return spread(builder, context.cast(builder, value, kind, types.float32))
    return context.cast(builder, value, kind, to)


def spread(builder: Any, value: Any) -> Any:
    kind = ir.VectorType(value.type, ELEMENTS)
    first = builder.insert_element(kind(None), value, INT(0))
    return builder.shuffle_vector(first, first, INTS(None))


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def as_vectors(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, FLOATS.as_pointer())


def _define_operator(operation: Any, name: str) -> None:
    @type_callable(operation)  # type: ignore[untyped-decorator]
    def _typer(_: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            if left == POINTER and name == "fadd" and isinstance(right, types.Integer):
                return POINTER
            return VECTOR if VECTOR in (left, right) else None

        return result

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        sides = (_cast(context, builder, *each, VECTOR) for each in pairs)
        return getattr(builder, name)(*sides, flags=("contract",))

    vector, number = _VectorType, types.Number
    for kinds in ((vector, vector), (vector, number), (number, vector)):
        lower_builtin(operation, *kinds)(generate)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _code)
    _define_operator(getattr(operator, f"i{_name}"), _code)
lower_builtin(operator.add, _PointerType, types.Integer)(
    lambda _context, builder, _signature, values: builder.gep(values[0], [values[1]])
)


def _mask(builder: Any, count: Any) -> Any:
    elements = INTS(list(range(ELEMENTS)))
    return builder.icmp_signed("<", elements, spread(builder, builder.trunc(count, INT)))


@instruction(POINTER, types.int64)
def floats_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@instruction(VECTOR, VECTOR)
def splat(_builder: Any, number: Any) -> Any:
    return number


@instruction(POINTER)
def local_square(builder: Any) -> Any:
    """ELEMENTS vectors on the stack. Nothing else points there, so they may stay in registers."""
    place = cgutils.alloca_once(builder, ir.ArrayType(FLOATS, ELEMENTS))
    return builder.bitcast(place, ir.FloatType().as_pointer())


def _if_whole(builder: Any, count: Any) -> Any:
    return builder.if_else(builder.icmp_signed(">=", count, count.type(ELEMENTS)), likely=True)


def emit_load(builder: Any, pointer: Any, count: Any) -> Any:
    """At most `count` floats, and then zeros."""

    def masked() -> Any:
        values = as_vectors(builder, pointer), INT(4), _mask(builder, count), FLOATS(None)
        return call(builder, f"llvm.masked.load.v{ELEMENTS}f32.p0", FLOATS, *values)

    if not processor.ARM:
        return masked()
    # NEON has no masks, so LLVM would test and load each float in turn.
    found = cgutils.alloca_once(builder, FLOATS)
    with _if_whole(builder, count) as (whole, part):
        with whole:
            builder.store(builder.load(as_vectors(builder, pointer), align=4), found)
        with part:
            builder.store(masked(), found)
    return builder.load(found)


def emit_store(builder: Any, pointer: Any, vector: Any, count: Any) -> None:
    """At most `count` floats."""
    # A masked store takes dozens of cycles on some processors, or holds up the next load of it.
    with _if_whole(builder, count) as (whole, part):
        with whole:
            builder.store(vector, as_vectors(builder, pointer), align=4)
        with part:
            values = vector, as_vectors(builder, pointer), INT(4), _mask(builder, count)
            call(builder, f"llvm.masked.store.v{ELEMENTS}f32.p0", ir.VoidType(), *values)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Asks for a line to be brought to the second cache. Any address will do."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT(0), INT(2), INT(1))


prefetch = instruction(types.none, POINTER)(emit_prefetch)
load = instruction(VECTOR, POINTER, types.int64)(emit_load)
store = instruction(types.none, POINTER, VECTOR, types.int64)(emit_store)


@instruction(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
def if_less(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@instruction(types.float32, VECTOR)
def total(builder: Any, vector: Any) -> Any:
    for shift in reversed(range(ELEMENTS.bit_length() - 1)):
        order = INTS([element | 1 << shift for element in range(ELEMENTS)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, order))
    return builder.extract_element(vector, INT(0))


@instruction(VECTOR, POINTER)
def totals(builder: Any, square: Any) -> Any:
    """The total of each of ELEMENTS vectors, for much less than as many of `total`."""
    first = as_vectors(builder, square)
    vectors = [builder.load(builder.gep(first, [INT(i)]), align=4) for i in range(ELEMENTS)]
    orders = [INTS(list(range(at, 2 * ELEMENTS, 2))) for at in (0, 1)]
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.fadd(*(builder.shuffle_vector(*p, o) for o in orders)) for p in pairs]
    return vectors[0]


@instruction(VECTOR, VECTOR)
def rounded(builder: Any, vector: Any) -> Any:
    """For numbers within four million of zero."""
    shift = FLOATS([_ALL_WHOLE] * ELEMENTS)
    return builder.fsub(builder.fadd(vector, shift, flags=("contract",)), shift)


@instruction(VECTOR, VECTOR)
def power_of_two(builder: Any, whole: Any) -> Any:
    """For whole numbers from -126 to 127."""
    biased = builder.bitcast(builder.fadd(whole, FLOATS([_ALL_WHOLE + 127] * ELEMENTS)), INTS)
    return builder.bitcast(builder.shl(biased, INTS([23] * ELEMENTS)), FLOATS)


@instruction(VECTOR, VECTOR)
def exponent(builder: Any, positive: Any) -> Any:
    """The logarithm to base two, rounded down."""
    biased = builder.lshr(builder.bitcast(positive, INTS), INTS([23] * ELEMENTS))
    return builder.sitofp(builder.sub(biased, INTS([127] * ELEMENTS)), FLOATS)


def _get_mode(builder: Any) -> Any:
    if processor.ARM:
        return builder.trunc(call(builder, "llvm.aarch64.get.fpcr", ir.IntType(64)), INT)
    place = cgutils.alloca_once(builder, INT)
    call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), place)
    return builder.load(place)


def _set_mode(builder: Any, mode: Any) -> None:
    if processor.ARM:
        call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), builder.zext(mode, ir.IntType(64)))
    else:
        place = cgutils.alloca_once_value(builder, mode)
        call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), place)


@instruction(types.int32)
def flush_denormals(builder: Any) -> Any:
    """They take a hundred times as long. Returns this thread's old mode, for `restore_mode`."""
    old = _get_mode(builder)
    _set_mode(builder, builder.or_(old, INT(_NO_DENORMALS)))
    return old


@instruction(types.none, types.int32)
def restore_mode(builder: Any, mode: Any) -> None:
    _set_mode(builder, mode)
