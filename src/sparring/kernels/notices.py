"""Reports numba's compiles to the display."""

from contextlib import ExitStack
from typing import Any

from numba.core import event

from sparring.kernels.compiling import compiling


def title(function: Any) -> str:
    """As in `towerfall.step_match`. A kernel's loop goes by its rule."""
    if function.__module__ == "sparring.kernels.launch":
        function = function.__globals__["_rule"]
    module = str(function.__module__).removeprefix("sparring.").removeprefix("games.")
    return f"{module.partition('.')[0]}.{function.__name__.lstrip('_')}"


class Notices(event.Listener):  # type: ignore[misc]
    """numba calls it under its compiler's lock, and not for what it finds in a cache."""

    def __init__(self) -> None:
        self._depth, self._outermost = 0, ExitStack()

    def on_start(self, started: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            # It hears of other packages' code too, and a lifted loop has no function.
            function = getattr(started.data["dispatcher"], "py_func", None)
            self._outermost.enter_context(compiling(title(function) if function else "a loop"))

    def on_end(self, _ended: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._outermost.close()
