"""Names the machine, and holds the process to some of its cores."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
import torch

from sparring.core.devices import usable_cores

CAN_PIN = sys.platform == "linux"


def describe_machine(device: torch.device) -> dict[str, Any]:
    packages, gpu = ["sparring", "torch", "numba", "numpy"], None
    if device.type == "cuda":
        packages += ["triton", "numba-cuda", "mamba-ssm"]
        found = torch.cuda.get_device_properties(device)
        gpu = {"name": found.name, "memory_bytes": found.total_memory, "cuda": torch.version.cuda}
    return {
        "processor": _processor(),
        "vector_instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": usable_cores(),
        "physical_cores": psutil.cpu_count(logical=False),
        "memory_bytes": psutil.virtual_memory().total,
        "system": platform.platform(),
        "load": psutil.getloadavg()[0],
        "versions": {"python": platform.python_version()} | {n: version(n) for n in packages},
        "gpu": gpu,
    }


def fewer_threads() -> list[int]:
    """The counts that every default sweep has, besides torch's own."""
    return [1, 2][: usable_cores()]


@contextmanager
def pinned(cores: int) -> Iterator[None]:
    """Every thread of the process, and any that they start, shares this many cores."""
    allowed = os.sched_getaffinity(0)
    _allow(sorted(allowed)[:cores])
    try:
        yield
    finally:
        _allow(allowed)


def _allow(cores: Collection[int]) -> None:
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):  # it has ended since
            os.sched_setaffinity(thread.id, cores)


def _processor() -> str:
    """Python's own name for it is only the architecture, but on Windows."""
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    listing = Path("/proc/cpuinfo")
    named = listing.is_file() and re.search(r"^model name\s*: (.+)", listing.read_text(), re.M)
    return named[1] if named else platform.processor() or platform.machine()
