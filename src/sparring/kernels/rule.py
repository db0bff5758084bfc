"""The decorators, types and loops that per-match functions are written with."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from sparring.kernels.compiler import Rule

Function = TypeVar("Function", bound=Callable[..., Any])

# A torch tensor on the host, and an array over the same memory inside a kernel.
Array: TypeAlias = Any

# numba widens to 64 bits whatever meets a Python float or an integer, and GPUs are slow at 64
# bits. So every number that enters float arithmetic goes through this.
f32 = cast(Callable[[Any], float], np.float32)
# `int` keeps an int32 narrow, and tuples that differ only in that cannot share a variable.
i64 = cast(Callable[[Any], int], np.int64)

# Rules never allocate, so they need no reference counts, which would cost more than they do.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "nogil": True}
COMPILED = OPTIONS | {"nopython": True, "no_cfunc_wrapper": True}
_CALLED_BY_KERNELS = COMPILED | {"no_cpython_wrapper": True}


def rule(function: Function) -> Function:
    """Mark a function that kernels call, on either device."""
    return cast(Function, Rule(function, _CALLED_BY_KERNELS))


def inline_rule(function: Function) -> Function:
    """A rule that is small or has one caller, where passing its arrays would cost the most."""
    return cast(Function, Rule(function, _CALLED_BY_KERNELS | {"forceinline": True}))


def with_cpu_form(on_cpu: Function) -> Callable[[Function], Function]:
    """An inline rule, in whose place a CPU runs `on_cpu`. Both must give the same results."""
    options = _CALLED_BY_KERNELS | {"forceinline": True}
    return lambda function: cast(Function, Rule(function, options, on_cpu))


def python_form(of: Function) -> Callable[[Function], Function]:
    """What Python runs in place of a rule, where numpy's numbers would not do as numba's do."""

    def attach(function: Function) -> Function:
        cast(Rule, of).in_python = function
        return function

    return attach


@inline_rule
def fill(values: Array, value: int) -> None:
    for index in range(values.shape[0]):
        values[index] = value


@inline_rule
def clear(rows: Array) -> None:
    for row in range(rows.shape[0]):
        fill(rows[row], 0)
