"""Where Python calls this package's rules, and when it may."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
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
# Of this package's files.
_NOT_COMPILED = ("calls", "lowering", "passes", "plan", "program", "routine", "transfers")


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


class _Entry:
    def __init__(self, function: Any) -> None:
        self._function = function

    @functools.cached_property
    def compiled(self) -> Any:
        function = self._function
        # numba's cache goes by this name, and by the function's own file.
        function.__qualname__ = f"{function.__name__}_{_digest(function.__module__)}"
        options = OPTIONS | {"no_cfunc_wrapper": True, "pipeline_class": compiler.KernelCompiler}
        return kept(numba.njit(function, **options))

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)


def entry(function: Function) -> Function:
    """Compiled on first use, and kept on disk until a file that it is made from changes."""
    return cast(Function, _Entry(function))


def bound(
    function: Callable[..., Any], *first: Any, then: Sequence[Any] = ()
) -> Callable[..., Any]:
    """An entry, compiled now, with its first arguments. The rest must have the types of `then`.

    Nothing checks that, since finding a named tuple's type takes longer than many a call.
    """
    signature = tuple(map(numba.typeof, (*first, *then)))
    return functools.partial(cast(_Entry, function).compiled.compile(signature), *first)


@functools.cache
def _digest(module: str) -> str:
    """Of the rules that its entries may call: this package's, and its own package's.

    Their modules may have imported constants from anywhere.
    """
    own = sys.modules[module]
    folders = Path(__file__).parent, Path(inspect.getfile(own)).parent
    found = {path for folder in folders for path in folder.glob("*.py")}
    paths = sorted(path for path in found if path.stem not in _NOT_COMPILED)
    paths += [Path(inspect.getfile(each)) for each in (compiler, rule)]
    constants = repr((EDGE_PRESENT, EDGE_DISTANCE, ABSENT, _constants(own))).encode()
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths)) + constants).hexdigest()[:12]


def _constants(module: ModuleType) -> list[tuple[str, Any]]:
    return [(name, each) for name, each in vars(module).items() if isinstance(each, int | float)]
