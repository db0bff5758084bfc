"""Where Python calls this package's rules, and when it may."""

import functools
import hashlib
import inspect
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import torch
from torch import Tensor

from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT
from sparring.kernels import compiler, rule
from sparring.kernels.cache import kept
from sparring.kernels.rule import OPTIONS, Function
from sparring.model.fused.vectors import SUPPORTED
from sparring.model.layers.attention import ABSENT

# A wider network is mostly matrix products, which torch spreads better over many threads.
WIDEST = 128
_LINE = 64  # bytes of a cache line
_NOT_COMPILED = ("calls", "lowering", "plan", "program", "routine")  # of this package's files


def takes(tensor: Tensor, width: int = 0) -> bool:
    """Whether a network this wide runs compiled on this. If not, it runs as torch operations."""
    plain = tensor.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return SUPPORTED and tensor.is_cpu and plain and width <= WIDEST


class Floats:
    """Memory for rules to work in. Unlike a tensor, it is made without giving up the GIL."""

    def __init__(self, count: int) -> None:
        self._array = np.empty(count + _LINE // 4, np.float32)
        self._address: int = -(-self._array.__array_interface__["data"][0] // _LINE) * _LINE

    def data_ptr(self) -> int:
        return self._address


def new_tensor(*shape: int) -> Tensor:
    """Unlike `torch.empty`, this keeps the GIL, which can take long to get back."""
    return torch.from_numpy(np.empty(shape, np.float32))


def entry(function: Function) -> Function:
    """Compiled on first use, and kept on disk until a file that it is made from changes."""

    @functools.cache
    def compiled() -> Any:
        function.__qualname__ = f"{function.__name__}_{_digest()}"  # which numba's cache goes by
        options = OPTIONS | {"no_cfunc_wrapper": True, "pipeline_class": compiler.KernelCompiler}
        return kept(numba.njit(function, **options))

    return cast(Function, lambda *arguments: compiled()(*arguments))


@functools.cache
def _digest() -> str:
    paths = sorted(p for p in Path(__file__).parent.glob("*.py") if p.stem not in _NOT_COMPILED)
    paths += [Path(inspect.getfile(each)) for each in (compiler, rule)]
    constants = repr((EDGE_PRESENT, EDGE_DISTANCE, ABSENT)).encode()
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths)) + constants).hexdigest()[:12]
