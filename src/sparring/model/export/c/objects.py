"""Turns a compiled rule's IR into an object file for any processor."""

import re
from typing import Any

import llvmlite.binding as llvm

from sparring.errors import SparringError

# C's mathematics, which a kit game's rules may call. Sparring's own rules need none of it.
_MATHS = re.compile(
    r"(llvm\.)?(a?(sin|cos|tan)h?|sincos|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|hypot|cbrt|erfc?"
    r"|fmod|ldexp|round)(f|\.\w+)?"
)


def foreign_calls(code: str) -> list[str]:
    """Those that neither LLVM nor a C library provides."""
    return [f for f in _declared(code) if not f.startswith("llvm.") and not _MATHS.fullmatch(f)]


def needs_maths(code: str) -> bool:
    return " frem " in code or any(map(_MATHS.fullmatch, _declared(code)))


def machine_code(code: str, triple: str, cpu: str, features: str) -> bytes:
    """An object file."""
    if triple.startswith("wasm32"):
        code = _with_wide_slots(code)
    machine, module = target_machine(triple, cpu, features), llvm.parse_assembly(code)
    module.triple, module.data_layout = triple, str(machine.target_data)
    return bytes(machine.emit_object(module))


def target_machine(triple: str, cpu: str, features: str = "") -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    placing = "static" if triple.startswith("wasm") else "pic"
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, 2, placing, codemodel="small")


def _declared(code: str) -> list[str]:
    return re.findall(r'^declare [^@]*@"?([^("]+)', code, re.MULTILINE)


def _with_wide_slots(code: str) -> str:
    """Offsets were worked out with 8 bytes to a pointer, so one in memory must keep that room."""
    if re.search(r"\b(load|store) [\[{][^%=\n]*\bptr\b[^%=\n]*[\]}]", code):
        raise SparringError("a rule calls itself with arrays, which WebAssembly cannot take")
    typed = r"\b(?:alloca|getelementptr(?: inbounds| nuw| nusw)*) (?:[\[{][^%@\n]*[\]}]|ptr)(?=,)"
    return re.sub(typed, lambda m: re.sub(r"\bptr\b", "i64", m[0]), code)
