"""What this processor's vector instructions can do, as numba is told of them."""

import platform

from numba import config
from numba.core.codegen import get_host_cpu_features

_NAMED = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_FEATURES = set(_NAMED.split(","))

# Every 64-bit ARM has NEON, and on macOS LLVM names no features at all.
ARM = platform.machine().lower() in ("arm64", "aarch64")
SUPPORTED = ARM or {"+avx2", "+fma"} <= _FEATURES
# Floats in a vector register, and how many of those there are.
ELEMENTS, REGISTERS = (4, 32) if ARM else (16, 32) if "+avx512f" in _FEATURES else (8, 16)
HAS_BFLOAT16 = not ARM and {"+avx512bf16", "+avx512bw"} <= _FEATURES
IS_AMD = "+sse4a" in _FEATURES
