"""Compiles a kernel to a GPU's machine code, and keeps that on disk. It needs no GPU."""

import functools
import hashlib
import importlib.metadata
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from sparring.errors import SparringError
from sparring.files import replacing
from sparring.kernels.faults import explaining
from sparring.kernels.parameters import kinds, numba_type

Capability = tuple[int, int]

# More would leave fewer warps resident, and fewer would spill to memory.
MAX_REGISTERS = 128


def machine_code(
    name: str, make_loop: Callable[[], Any], arguments: tuple[Any, ...], capability: Capability
) -> bytes:
    """`name` must change with the sources. It also names the kernel within the code."""
    versions = [importlib.metadata.version(package) for package in ("numba", "numba-cuda")]
    digest = hashlib.sha256(repr((kinds(arguments), capability, versions)).encode()).hexdigest()
    path = _cache_folder() / f"{name}_{digest[:12]}.cubin"
    if not path.exists():
        logging.getLogger(__name__).warning(
            "compiling %s for this GPU: up to a minute or two, once", name.rpartition("_")[0]
        )
        code = assemble(compile_ptx(make_loop(), arguments, capability), capability)
        with replacing(path) as partial:
            partial.write_bytes(code)
    return path.read_bytes()


def compile_ptx(loop: Any, arguments: tuple[Any, ...], capability: Capability) -> str:
    """The kernel keeps the name of `loop`."""
    cuda = import_cuda()
    # numba-cuda compiles called functions for the current device, whatever `cc` says.
    target = SimpleNamespace(compute_capability=capability)
    # Unfused, multiplies and adds round as on a CPU, and a match goes the same way on both.
    nvvm = importlib.import_module("numba.cuda.cudadrv.nvvm")
    with (
        explaining(loop.__globals__["_rule"], "CUDA"),
        mock.patch.object(cuda.dispatcher, "get_current_device", return_value=target),
        mock.patch.object(nvvm, "compile_ir", functools.partial(nvvm.compile_ir, fma=False)),
    ):
        ptx: str = cuda.compile_ptx(loop, tuple(map(numba_type, arguments)), cc=capability)[0]
    (mangled,) = re.findall(r"\.entry (\w+)", ptx)
    return ptx.replace(mangled, loop.__name__)


def assemble(ptx: str, capability: Capability) -> bytes:
    from cuda.bindings import nvjitlink

    options = ["-arch=sm_{}{}".format(*capability), f"-maxrregcount={MAX_REGISTERS}"]
    linker, source = nvjitlink.create(len(options), options), ptx.encode()
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        code = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, code)
    finally:
        nvjitlink.destroy(linker)
    return bytes(code)


def import_cuda() -> Any:
    try:
        import numba_cuda  # noqa: F401
        from numba import cuda
    except ImportError as error:
        raise SparringError("CUDA needs numba-cuda: install Sparring's `gpu` extra") from error
    return cuda


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sparring" / "cuda"
