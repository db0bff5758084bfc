"""Links C sources and compiled rules into a library for any system, with Zig's compiler."""

import platform
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sparring.errors import SparringError
from sparring.model.export.c.objects import machine_code, needs_maths

WASM = "wasm"
WASM_FEATURES = "+simd128+bulk_memory+nontrapping_fptoint+sign_ext"
WASM_STACK = 1 << 20  # bytes
C_FLAGS = (
    *("-std=c23", "-ffreestanding", "-fvisibility=hidden", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-stack-protector"),
)


class Target(NamedTuple):
    file: str  # of a library, from its name
    triple: str  # LLVM's
    bare: str  # Zig's, with no C library
    hosted: str  # and with one
    cpu: str = "generic"


_X64 = "x86_64_v2"  # every processor that Windows 11 takes; it rounds floats without a C library
_WINDOWS, _MAC_X64 = "x86_64-windows-gnu", "x86_64-macos.11.0"
TARGETS = {
    "linux-x64": Target(
        "lib{}.so", "x86_64-unknown-linux-gnu", "x86_64-linux-none", "x86_64-linux-gnu.2.17", _X64
    ),
    "linux-arm64": Target(
        "lib{}.so", "aarch64-unknown-linux-gnu", "aarch64-linux-none", "aarch64-linux-gnu.2.17"
    ),
    "windows-x64": Target("{}.dll", "x86_64-w64-windows-gnu", _WINDOWS, _WINDOWS, _X64),
    "macos-x64": Target("lib{}.dylib", "x86_64-apple-macos11", _MAC_X64, _MAC_X64, _X64),
    "macos-arm64": Target("lib{}.dylib", "arm64-apple-macos11", *["aarch64-macos.11.0"] * 2),
    WASM: Target(
        "{}.wasm",
        "wasm32-unknown-unknown",
        "wasm32-freestanding",
        "wasm32-wasi",
        f"generic{WASM_FEATURES}",
    ),
}


def host_target() -> str:
    system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)
    machine = platform.machine().lower()
    name = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}.get(machine, machine)
    if f"{system}-{name}" not in TARGETS:
        raise SparringError(
            f"export.format=c tests the library before it writes it, and has none for {system} on "
            f"{machine}: export on one of {', '.join(each for each in TARGETS if each != WASM)}"
        )
    return f"{system}-{name}"


def build(
    name: str, sources: Mapping[str, bytes], rules: Mapping[str, str], target_name: str
) -> dict[str, bytes]:
    """By file name: the library and, for Windows, the import library."""
    target, hosted = TARGETS[target_name], any(map(needs_maths, rules.values()))
    cpu, *features = target.cpu.replace("_", "-").split("+")
    objects = {
        f"{rule}.o": machine_code(code, target.triple, cpu, ",".join(f"+{f}" for f in features))
        for rule, code in rules.items()
    }
    made = [target.file.format(name), *[f"{name}.lib"] * target.file.endswith(".dll")]
    kind = ["build-lib", "-dynamic"]
    if target_name == WASM:
        kind = ["build-exe", "-fno-entry", "-rdynamic", "--stack", str(WASM_STACK)]
        kind += ["-mexec-model=reactor"] * hosted
    elif target.file.endswith(".so"):
        kind += ["-z", "defs"]
    command = [
        *(sys.executable, "-m", "ziglang", *kind, "--name", name, "-OReleaseFast", "-fstrip"),
        *("-target", target.hosted if hosted else target.bare, "-mcpu", target.cpu),
        *(["-lc"] if hosted else ["-fno-compiler-rt"]),
        *("--cache-dir", "cache", *objects, "-cflags", *C_FLAGS, f"-DWITH_LIBC={hosted:d}", "--"),
        *(file for file in sources if file.endswith(".c")),
    ]
    with tempfile.TemporaryDirectory(prefix="sparring-c-") as folder:
        for file, content in {**sources, **objects}.items():
            Path(folder, file).write_bytes(content)
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines() or ["it gave no cause"]
            cause = next((line for line in lines if "error" in line), lines[-1])
            raise SparringError(f"ziglang could not build the library for {target_name}: {cause}")
        return {file: Path(folder, file).read_bytes() for file in made}
