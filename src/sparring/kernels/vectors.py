"""Teaches numba a vector of numbers, and the arithmetic that rules do with one.

Each operation rounds as it does on a single number, so both give the same bits.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

WIDTH = 8  # LLVM splits a vector that is wider than the processor's
INT = ir.IntType(32)


class Simd(types.Type):  # type: ignore[misc]
    """A vector's type. A single number of its kind converts to one, by filling every element."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector of {dtype}")

    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.safe if common(self, other) else None

    def unify(self, _: Any, other: Any) -> Any:
        return common(self, other)


FLOATS, INTS, MASK = map(Simd, (types.float32, types.int32, types.boolean))


def common(*kinds: Any) -> Simd | None:
    """The vector type among these, if all are of its kind. Nothing is widened or rounded."""
    vector = next((kind for kind in kinds if isinstance(kind, Simd)), None)
    plain = {INTS if isinstance(kind, types.Integer) else types.unliteral(kind) for kind in kinds}
    return vector if vector and plain <= {vector, vector.dtype} else None


@register_model(Simd)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Simd) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, WIDTH))


def pack(builder: Any, values: Sequence[Any]) -> Any:
    vector = ir.VectorType(values[0].type, len(values))(ir.Undefined)
    for element, value in enumerate(values):
        vector = builder.insert_element(vector, value, INT(element))
    return vector


def shuffle(builder: Any, first: Any, second: Any, elements: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(elements))(list(elements)))


def call_llvm(name: str, builder: Any, value: Any) -> Any:
    """One of LLVM's functions of a float, or of a vector of them."""
    suffix = f"v{WIDTH}f32" if isinstance(value.type, ir.VectorType) else value.type.intrinsic_name
    kind = ir.FunctionType(value.type, [value.type])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, [value])


def typed(function: Any, typer: Callable[..., Any]) -> None:
    """`typer` takes numba's typing context and the arguments' types, and gives a signature."""

    def generic(self: Any, arguments: Any, keywords: Any) -> Any:
        return None if keywords else typer(self.context, *arguments)

    members = {"generic": generic, "__module__": __name__}
    infer_global(function)(type("Template", (AbstractTemplate,), members))


@lower_cast(types.Number, Simd)  # type: ignore[untyped-decorator]
@lower_cast(types.Boolean, Simd)  # type: ignore[untyped-decorator]
def _spread(context: Any, builder: Any, kind: Any, vector: Simd, value: Any) -> Any:
    one = pack(builder, [context.cast(builder, value, kind, vector.dtype)])
    return shuffle(builder, one, one, [0] * WIDTH)


def _operation(
    function: Any, arity: int, codes: dict[Simd, Any], result: Simd | None = None
) -> None:
    """`codes` has what emits it for each type of vector, given a builder and the operands."""

    def typer(_: Any, *kinds: Any) -> Any:
        vector = common(*kinds)
        if vector is None or vector not in codes or len(kinds) != arity:
            return None
        return (result or vector)(*[vector] * arity)

    def emit(_: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return codes[signature.args[0]](builder, *operands)

    typed(function, typer)
    lower_builtin(function, *[Simd] * arity)(emit)


def _comparison(sign: str) -> dict[Simd, Any]:
    floats = ir.IRBuilder.fcmp_unordered if sign == "!=" else ir.IRBuilder.fcmp_ordered
    return {
        FLOATS: lambda builder, a, b: floats(builder, sign, a, b),
        INTS: lambda builder, a, b: builder.icmp_signed(sign, a, b),
    }


def _extreme(beats: Any, builder: Any, first: Any, second: Any) -> Any:
    """As in Python, the first wins a tie, which tells 0 from -0."""
    return builder.select(beats(builder, second, first), second, first)


def _define_operations() -> None:
    build = ir.IRBuilder
    for name, codes in {
        "add": {FLOATS: build.fadd, INTS: build.add},
        "sub": {FLOATS: build.fsub, INTS: build.sub},
        "mul": {FLOATS: build.fmul, INTS: build.mul},
        "truediv": {FLOATS: build.fdiv},
        "and": {MASK: build.and_},
        "or": {MASK: build.or_},
    }.items():
        _operation(getattr(operator, f"__{name}__"), 2, codes)
        _operation(getattr(operator, f"__i{name}__"), 2, codes)
    signs = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
    for name, sign in signs.items():
        _operation(getattr(operator, name), 2, _comparison(sign), MASK)
    for function, sign in ((min, "<"), (max, ">")):
        tests = _comparison(sign).items()
        _operation(function, 2, {kind: functools.partial(_extreme, test) for kind, test in tests})
    _operation(operator.neg, 1, {FLOATS: build.fneg})
    _operation(abs, 1, {FLOATS: functools.partial(call_llvm, "fabs")})
    _operation(math.sqrt, 1, {FLOATS: functools.partial(call_llvm, "sqrt")})


def _type_look_up(_: Any, table: Any, index: Any) -> Any:
    fits = index == INTS and isinstance(table, types.UniTuple) and common(FLOATS, table.dtype)
    return FLOATS(types.UniTuple(FLOATS, len(table)), INTS) if fits else None


def _look_up(_: Any, builder: Any, __: Any, operands: Any) -> Any:
    """In a short tuple of floats."""
    table, index = operands
    found, *others = cgutils.unpack_tuple(builder, table)
    for place, entry in enumerate(others, 1):
        here = builder.icmp_signed("==", index, index.type([place] * WIDTH))
        found = builder.select(here, entry, found)
    return found


_define_operations()
typed(operator.getitem, _type_look_up)
lower_builtin(operator.getitem, types.UniTuple, Simd)(_look_up)
