"""Compiles a kernel to a GPU's machine code, and keeps that on disk. It needs no GPU."""

import hashlib
import importlib.metadata
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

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
    import_cuda()
    from numba.cuda import compiler
    from numba.cuda.core.compiler_lock import global_compiler_lock

    # Unfused, multiplies and adds round as on a CPU, and a match goes the same way on both.
    # `cuda.compile_ptx` has no such option, so these are its own steps.
    options, types = {"opt": 3, "fma": False}, tuple(map(numba_type, arguments))
    with global_compiler_lock, explaining(loop.__globals__["_rule"], "CUDA"), _target(capability):
        compiled = compiler.compile_cuda(loop, None, types, nvvm_options=options, cc=capability)
        kernel = compiled.library.get_function(compiled.fndesc.llvm_func_name)
        compiler.kernel_fixup(kernel, debug=False)
        ptx: str = compiled.library.get_asm_str(capability)
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    return ptx.replace(entry, loop.__name__)


@contextmanager
def _target(capability: Capability) -> Iterator[None]:
    """numba-cuda compiles called functions, its own too, for the context of the calling thread.

    A capability is all that it asks of one, so with this one attached it opens no GPU.
    """
    from numba.cuda.cudadrv.devices import _runtime as runtime

    before, device = runtime._get_attached_context(), SimpleNamespace(compute_capability=capability)
    runtime._set_attached_context(SimpleNamespace(device=device))
    try:
        yield
    finally:
        runtime._set_attached_context(before)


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
