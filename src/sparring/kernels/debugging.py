"""Two other ways to run a user's rules: as plain Python, and so that a fault names its line."""

import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sparring.errors import SparringError
from sparring.kernels.faults import PYTHON_RULES, at_line, users_function
from sparring.kernels.guards import NotANumber, OutOfRange
from sparring.kernels.launch import Kernel, binding_users_rules, has_binder, map_tensors

Arguments = tuple[Any, ...]
Place = tuple[str, int]  # a file and a line
OPERATIONS = {  # by numpy's names
    "divide by zero": "a division by zero",
    "invalid value": "an invalid operation, such as 0 / 0,",
    "overflow": "an overflow",
}


def as_python() -> AbstractContextManager[None]:
    """Kernels that are bound in this block call a user's rules uncompiled, a match at a time."""
    return binding_users_rules(_bind_python)


def with_guards() -> AbstractContextManager[None]:
    """Kernels that are bound in this block raise SparringError at a user's first mistake."""
    return binding_users_rules(_Watched)


def for_foreign_states() -> AbstractContextManager[None]:
    """Guards, unless the rules already run as Python, which checks an index itself."""
    return nullcontext() if has_binder() else with_guards()


def _bind_python(kernel: Kernel, count: int, arguments: Arguments) -> Callable[[], None]:
    arrays = map_tensors(arguments, Tensor.numpy)

    def launch() -> None:
        for match in range(count):
            kernel.rule(match, *arrays)

    return launch


class _Watched:
    """Compiled guards find a fault, and its match is then played again in Python for the details.

    Python is never the judge, since it is slow, and refuses a few things that compile.
    """

    def __init__(self, kernel: Kernel, count: int, arguments: Arguments) -> None:
        self._kernel, self._count, self._arguments = kernel.guarded, count, arguments
        self._arrays = map_tensors(arguments, Tensor.numpy)
        self._all: list[NDArray[Any]] = []
        map_tensors(arguments, lambda tensor: self._all.append(tensor.numpy()))
        self._finite = [a for a in self._all if a.dtype.kind == "f" and np.isfinite(a).all()]
        self._kernel.run_on_cpu(0, 0, self._arrays)  # which compiles it

    def __call__(self) -> None:
        before = self._saved()
        if not (first := self._fault(0, self._count)):
            return
        self._restore(before)
        for match in range(self._count):
            before = self._saved()
            if fault := self._fault(match, match + 1):
                self._restore(before)
                raise SparringError(self._explained(fault, match)) from fault
        raise SparringError(f"the rules failed once, and not when that was played again: {first!r}")

    def _fault(self, first: int, last: int) -> Exception | None:
        try:
            self._kernel.run_on_cpu(first, last, self._arrays)
        except Exception as error:  # a rule may raise or assert
            return error
        # A rule may hold infinity for a moment, as the start of a search for the least.
        if all(np.isfinite(each).all() for each in self._finite):
            return None
        return FloatingPointError("the rules leave a number that is infinite or NaN")

    def _saved(self) -> list[NDArray[Any]]:
        return [each.copy() for each in self._all]

    def _restore(self, saved: list[NDArray[Any]]) -> None:
        for array, copy in zip(self._all, saved, strict=True):
            np.copyto(array, copy)

    def _explained(self, fault: Exception, match: int) -> str:
        rule, replay = self._kernel.rule, _Replay(self._kernel.rule, match, self._arguments)
        error, raised_at = replay.error, replay.raised_at
        if isinstance(fault, OutOfRange):
            same = isinstance(error, IndexError) and raised_at == fault.args
            return at_line(rule, fault.args, f"indexes out of range{f': {error}' * same}")
        if isinstance(fault, FloatingPointError):
            known = isinstance(fault, NotANumber)
            if place := fault.args if known else replay.stored_at:
                origin = f", after {replay.origin}" if replay.origin else ""
                return at_line(rule, place, f"stores {'NaN' if known else 'infinity'}{origin}")
        if raised_at and isinstance(error, type(fault) | ArithmeticError):
            return at_line(rule, raised_at, f"raises {error!r}")
        return f"{fault}: {PYTHON_RULES} shows where"


class _Replay:
    """What Python makes of one match's launch."""

    def __init__(self, rule: Any, match: int, arguments: Arguments) -> None:
        self._rule, self._latest = rule, ""
        self.error: Exception | None = None
        self.raised_at: Place | None = None
        stores: list[tuple[NDArray[Any], Any, Place | None, str]] = []

        class Watching(np.ndarray[Any, Any]):
            def __setitem__(array, index: Any, value: Any) -> None:
                super().__setitem__(index, value)
                if not np.isfinite(array[index]).all():
                    stores.append((array, index, self._place(), self._latest))

        arrays = map_tensors(arguments, lambda tensor: tensor.numpy().view(Watching))
        try:
            with np.errstate(all="call", under="ignore", call=self._note):
                rule(match, *arrays)
        except Exception as error:
            self.error = error
            self.raised_at = self._place(traceback.extract_tb(error.__traceback__))
        lasting = (s[2:] for s in stores if s[2] and not np.isfinite(s[0][s[1]]).all())
        # Of the first number that stayed infinite or NaN, and the operation that may have made it.
        self.stored_at, self.origin = next(lasting, (None, ""))
        if self.raised_at and isinstance(self.error, ValueError | ZeroDivisionError):
            self.origin = self.origin or f"a {self.error} at line {self.raised_at[1]}"

    def _note(self, what: str, _flags: int) -> None:
        if place := self._place():
            self._latest = f"{OPERATIONS.get(what, what)} at line {place[1]}"

    def _place(self, stack: traceback.StackSummary | None = None) -> Place | None:
        """The innermost that is in a user's rule."""
        frames = reversed(stack or traceback.extract_stack())
        places = ((frame.filename, frame.lineno or 0) for frame in frames)
        return next((place for place in places if users_function(self._rule, *place)), None)
