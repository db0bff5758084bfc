"""Spares a new process two costs that it would pay before its first step."""

import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def importing() -> Iterator[None]:
    """Imports make little garbage, and the collector would walk all of them many times over."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def load_kernels_without_compiler() -> None:
    """numba imports its whole compiler, and SciPy with it, before it looks in its cache.

    Compiled code needs only the symbols that it calls. A compile still imports the rest.
    """
    import numba.cpython.hashing  # noqa: F401  (the one part with symbols of its own)
    from numba.core.caching import Cache
    from numba.core.runtime import rtsys

    original = getattr(Cache.load_overload, "__wrapped__", Cache.load_overload)

    @functools.wraps(original)
    def load_overload(cache: Any, signature: Any, context: Any) -> Any:
        if not cache._py_func.__module__.startswith("sparring."):  # another's may need more
            return original(cache, signature, context)
        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)

    Cache.load_overload = load_overload
