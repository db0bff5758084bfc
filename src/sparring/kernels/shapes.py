"""Compiles arrays' shapes into a CPU kernel: offsets become constants, and short loops unroll."""

from typing import Any, TypeAlias

import torch
from numba.core import cgutils, types
from numba.extending import intrinsic

# For a tensor, its dimensions after the first. For a tuple, those of its items. Or else empty.
Shapes: TypeAlias = tuple[Any, ...]


def shapes_of(value: Any) -> Shapes:
    if isinstance(value, torch.Tensor):
        return tuple(value.shape[1:])
    return tuple(map(shapes_of, value)) if isinstance(value, tuple) else ()


def fixing(shapes: Shapes) -> Any:
    """A compiled function that returns a tuple of arguments, with these shapes in the first."""

    def fix(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return _fixed(context, builder, arguments, values[0], (shapes,))

        return arguments(arguments), generate

    return intrinsic(fix)


def _fixed(context: Any, builder: Any, kind: Any, value: Any, shapes: Shapes) -> Any:
    if shapes and isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        first = builder.extract_value(array.shape, 0)
        array.shape = cgutils.pack_array(builder, [first, *map(first.type, shapes)])
        return array._getvalue()
    for index, inner in enumerate(shapes):
        item = _fixed(context, builder, kind[index], builder.extract_value(value, index), inner)
        value = builder.insert_value(value, item, index)
    return value
