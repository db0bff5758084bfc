"""Compiles rules to LLVM's IR that any processor can take, and keeps that on disk.

A rule becomes `int32_t name(int64_t table)`, which gives 0 unless an index was out of range. The
table has WORDS 64-bit numbers for each buffer: its address, and its shape.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import torch
from numba.core import cgutils, types
from numba.core.types.containers import BaseTuple
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from sparring.core.files import replacing
from sparring.errors import SparringError
from sparring.games.embedding import Buffer, Call
from sparring.kernels.compiling import compiling
from sparring.kernels.faults import explaining
from sparring.kernels.guards import guarding
from sparring.kernels.parameters import numba_type
from sparring.kernels.rule import rule
from sparring.kernels.sources import reached, rule_digest
from sparring.model.export.c.objects import foreign_calls, target_machine

WORDS = 8
# numba lays its arrays out for 64-bit pointers, so rules are optimised as for this target.
_WIDE = "x86_64-unknown-linux-gnu"
_ENTRY = """
define hidden i32 @{name}(i64 %table) nounwind {{
  %result = alloca ptr
  %error = alloca ptr
  %status = call i32 @"{inner}"(ptr %result, ptr %error, i64 %table)
  %failed = icmp sgt i32 %status, 0
  %code = zext i1 %failed to i32
  ret i32 %code
}}
"""
_C_NAMES = {"numba_atan2": "atan2", "_hypot": "hypot", "_hypotf": "hypotf"}


def buffers_in(arguments: Any) -> list[Buffer]:
    if isinstance(arguments, tuple | list):
        return list(dict.fromkeys(found for each in arguments for found in buffers_in(each)))
    return [arguments] if isinstance(arguments, Buffer) else []


def compile_rules(calls: Mapping[str, tuple[Call, Sequence[Buffer]]]) -> dict[str, str]:
    """Each call, with the buffers of its table, becomes a module with one function of its name."""
    paths = {name: _cache_path(name, *each) for name, each in calls.items()}
    with _checking_bounds([call.rule for call, _ in calls.values()]):
        for name, (call, buffers) in calls.items():
            if not paths[name].exists():
                with compiling(f"{call.rule.__name__} for C"):
                    code = _optimised(name, _lowered(name, call, buffers))
                with replacing(paths[name]) as partial:
                    partial.write_text(code, encoding="utf-8")
    return {name: path.read_text(encoding="utf-8") for name, path in paths.items()}


def _cache_path(name: str, call: Call, buffers: Sequence[Buffer]) -> Path:
    facts = name, call.arguments, buffers, version("numba"), version("llvmlite")
    digest = hashlib.sha256(Path(__file__).read_bytes() + repr(facts).encode()).hexdigest()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sparring" / "c"
    return folder / f"{name}_{rule_digest(call.rule, digest)}.ll"


@contextmanager
def _checking_bounds(rules: Sequence[Any]) -> Iterator[None]:
    """Within it, these rules compile anew, and check every index. Kernels keep their own forms."""
    with guarding(list(dict.fromkeys(each for outer in rules for each in reached(outer)))):
        before, numba.config.BOUNDSCHECK = numba.config.BOUNDSCHECK, True
        try:
            yield
        finally:
            numba.config.BOUNDSCHECK = before


def _type_of(value: Any) -> Any:
    if isinstance(value, Buffer):
        shape, dtype = [2] * len(value.shape), getattr(torch, value.dtype)
        return numba_type(torch.empty(shape, dtype=dtype, device="meta"))
    if isinstance(value, tuple):
        return BaseTuple.from_types(list(map(_type_of, value)), type(value))
    return numba_type(value)


def _unpacking(arguments: tuple[Any, ...], buffers: Sequence[Buffer]) -> Any:
    """A compiled function from a table's address to these arguments."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        table = builder.inttoptr(given[0], cgutils.intp_t.as_pointer())

        def word(buffer: Buffer, place: int) -> Any:
            index = cgutils.int32_t(WORDS * buffers.index(buffer) + place)
            return builder.load(builder.gep(table, [index]))

        def build(value: Any, kind: Any) -> Any:
            if isinstance(value, tuple):
                return context.make_tuple(builder, kind, list(map(build, value, kind)))
            if not isinstance(value, Buffer):
                return context.get_constant_generic(builder, kind, value)
            shape = [
                word(value, 1 + axis) if isinstance(size, str) else cgutils.intp_t(size)
                for axis, size in enumerate(value.shape)
            ]
            strides = [cgutils.intp_t(getattr(torch, value.dtype).itemsize)]
            for size in reversed(shape[1:]):
                strides.insert(0, builder.mul(size, strides[0]))
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(word(value, 0), array.data.type)
            populate_array(array, data, shape, strides, strides[-1], meminfo=None)
            return array._getvalue()

        return build(arguments, _type_of(arguments))

    def unpack(_: Any, table: Any) -> Any:
        return _type_of(arguments)(types.int64), generate

    return intrinsic(unpack)


def _lowered(name: str, call: Call, buffers: Sequence[Buffer]) -> str:
    inner, unpack = call.rule, _unpacking(call.arguments, buffers)

    def enter(table: int) -> None:
        inner(0, *unpack(table))

    entry: Any = rule(enter)
    with explaining(inner, "a C library"):
        entry.compile((types.int64,))
    (result,) = entry.overloads.values()
    code = str(result.library._get_module_for_linking())
    # A float that no integer holds would convert to an undefined value, and escape the checks.
    code = re.sub(
        r"= (fpto[su]i) (float|double) (\S+) to (i\d+)",
        lambda m: (
            f"= call {m[4]} @llvm.{m[1]}.sat.{m[4]}.f{32 << (m[2] == 'double')}({m[2]} {m[3]})"
        ),
        code,
    )
    code = re.sub(r"@(\w+)\(", lambda m: f"@{_C_NAMES.get(m[1], m[1])}(", code)
    return code + _ENTRY.format(name=name, inner=result.fndesc.llvm_func_name)


def _optimised(name: str, code: str) -> str:
    machine, module = target_machine(_WIDE, "x86-64-v2"), llvm.parse_assembly(code)
    module.triple, module.data_layout = _WIDE, str(machine.target_data)
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != name:
            each.linkage = llvm.Linkage.internal
    for function in module.functions:
        if function.linkage == llvm.Linkage.internal:
            function.add_function_attribute("alwaysinline")
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    code = str(module)
    alien = foreign_calls(code)
    if alien or "numba.dynamic.globals" in code:
        cause = f"call {alien[0]}" if alien else "read an array of over 1 MB"
        raise SparringError(
            f"the game's rules {cause}, which needs Python: for export.format=c, take out each "
            "print, and keep to numbers, small constant arrays and the math module"
        )
    return code
