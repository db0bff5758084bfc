"""Compiles a kernel to a GPU's machine code, and keeps that on disk. It needs no GPU."""

import functools
import hashlib
import importlib.metadata
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from sparring.core.files import replacing
from sparring.errors import SparringError
from sparring.kernels.compiling import compiling
from sparring.kernels.faults import explaining
from sparring.kernels.notices import title
from sparring.kernels.parameters import kinds, numba_type

Capability = tuple[int, int]

# More would leave fewer warps resident, and fewer would spill to memory.
MAX_REGISTERS = 128

_making = threading.Lock()  # so that threads that want the same kernel compile it once


def machine_code(
    name: str, make_loop: Callable[[], Any], arguments: tuple[Any, ...], capability: Capability
) -> bytes:
    """`name` must change with the sources, this file's too. It also names the compiled kernel."""
    versions = [importlib.metadata.version(package) for package in ("numba", "numba-cuda")]
    digest = hashlib.sha256(repr((kinds(arguments), capability, versions)).encode()).hexdigest()
    path = _cache_folder() / f"{name}_{digest[:12]}.cubin"
    with _making:
        if not path.exists():
            loop = make_loop()
            with compiling(f"{title(loop)} for CUDA"):
                code = assemble(compile_ptx(loop, arguments, capability), capability)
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
        # The patches are global, so one thread would undo them in the midst of another's compile.
        importlib.import_module("numba.cuda.core.compiler_lock").global_compiler_lock,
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
