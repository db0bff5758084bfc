"""The precision of the products on the way back. The way forward is always float32.

So playing, learning, evaluation and exports see the same outputs, and only gradients are rounded.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sparring.errors import SparringError
from sparring.model.fused.processor import HAS_BFLOAT16, IS_AMD

FLOAT32, BFLOAT16 = "float32", "bfloat16"
CPU_PRECISIONS = "auto", BFLOAT16, FLOAT32

_precision = FLOAT32  # of all threads
_exact = ContextVar("exact", default=False)


def settled_precision(name: str) -> str:
    """Of `cpu.precision`. Intel's instruction is not known to beat float32, so `auto` leaves it."""
    if name == BFLOAT16 and not HAS_BFLOAT16:
        raise SparringError(
            "cpu.precision=bfloat16 needs a processor with AVX-512 BF16: set it to float32"
        )
    return name if name != "auto" else BFLOAT16 if HAS_BFLOAT16 and IS_AMD else FLOAT32


def gradient_precision() -> str:
    return FLOAT32 if _exact.get() else _precision


@contextmanager
def gradients_in(name: str) -> Iterator[None]:
    global _precision
    before, _precision = _precision, settled_precision(name)
    try:
        yield
    finally:
        _precision = before


@contextmanager
def exact_gradients() -> Iterator[None]:
    """For a comparison with torch, on this thread alone."""
    before = _exact.set(True)
    try:
        yield
    finally:
        _exact.reset(before)
