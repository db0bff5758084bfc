"""Keeps compiled functions on disk, and loads them without numba's compiler."""

from contextlib import suppress
from typing import Any

from numba.core import caching, event
from numba.core.runtime import rtsys

from sparring.errors import SparringError
from sparring.kernels.notices import Notices

event.register("numba:compile", Notices())


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it compiles with, which takes most of a second."""
        rtsys.initialize(context)
        # Loading imports each rule's module. One of a script run by path has none, so it compiles.
        with self._guard_against_spurious_io_errors(), suppress(ModuleNotFoundError):
            return self._load_overload(signature, context)
        return None


def kept(dispatcher: Any) -> Any:
    """Beside the function's file or, if that is read-only, in the user's cache."""
    try:
        dispatcher._cache = _Cache(dispatcher.py_func)
    except RuntimeError as error:
        raise SparringError(
            "there is no folder to keep compiled kernels in: set NUMBA_CACHE_DIR to one"
        ) from error
    return dispatcher
