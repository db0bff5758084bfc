"""Loads machine code onto a GPU and launches it.

numba's own launch inspects every array each time, which takes longer than the kernel runs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from sparring.errors import SparringError
from sparring.kernels.parameters import words

BLOCK = 64  # threads


def load(code: bytes, name: str, device: torch.device) -> Any:
    from cuda.bindings import driver

    with torch.cuda.device(device):
        torch.cuda.synchronize()  # makes the device's context current on this thread
        (module,) = _checked(name, driver.cuModuleLoadData(code))
        (function,) = _checked(name, driver.cuModuleGetFunction(module, name.encode()))
    return function


def launcher(
    function: Any, device: torch.device, threads: int, arguments: tuple[Any, ...]
) -> Callable[[], None]:
    from cuda.bindings import driver

    values = np.array(words(arguments), np.uint64)
    addresses = values.ctypes.data + values.itemsize * np.arange(len(values), dtype=np.uint64)
    shape, table = (-(-threads // BLOCK), 1, 1, BLOCK, 1, 1), addresses.ctypes.data

    def launch(_kept_alive: object = (arguments, values, addresses)) -> None:
        # On any other stream, the kernel would race with the model, and no graph would capture it.
        stream = driver.CUstream(torch.cuda.current_stream(device).cuda_stream)
        _checked("a launch", driver.cuLaunchKernel(function, *shape, 0, stream, table, 0))

    return launch


def _checked(what: str, returned: tuple[Any, ...]) -> list[Any]:
    status, *results = returned
    if status != 0:
        raise SparringError(f"CUDA refused {what} ({status.name}): set device=cpu to do without it")
    return results
