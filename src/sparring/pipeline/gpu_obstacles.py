"""Finds what keeps Sparring from using a GPU, and words it with the way out."""

import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
import warnings
from pathlib import Path

import torch

LEAST_CAPABILITY = (8, 0)  # Triton's
LEAST_DRIVERS = {"12": 525, "13": 580}  # NVIDIA's, for each major version of CUDA


def gpu_obstacle(device: torch.device) -> str | None:
    if sys.platform != "linux":
        way_out = ": on Windows, run it in WSL 2" * (sys.platform == "win32")
        return f"Sparring uses a GPU only on Linux{way_out}"
    with warnings.catch_warnings(action="ignore"):  # of a driver's fault, over several lines
        if not torch.cuda.is_available():
            return _why_no_cuda()
    if device.index >= torch.cuda.device_count():
        return f"there are only {torch.cuda.device_count()} CUDA devices"
    try:
        return _card_obstacle(device) or _compilers_obstacle()
    except Exception as error:  # drivers and compilers raise many kinds, with no common base
        return f"CUDA does not work: {first_line(error)}"


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _why_no_cuda() -> str:
    name = f"torch {torch.__version__}"
    if not torch.version.cuda:
        return f"{name} was built without CUDA: to use an NVIDIA GPU, install its CUDA build"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        if found := re.search(r"too old \(found version (\d+)", str(error)):
            major, minor = divmod(int(found[1]) // 10, 100)
            least = LEAST_DRIVERS.get(torch.version.cuda.partition(".")[0])
            return (
                f"the NVIDIA driver is for CUDA {major}.{minor}, and {name} needs "
                f"{torch.version.cuda}: update the driver" + f" to {least} or later" * bool(least)
            )
        if "no NVIDIA driver" in str(error):
            return "no NVIDIA driver is installed"
        return f"CUDA does not start: {first_line(error)}"
    return "the NVIDIA driver reports no GPU"


def _card_obstacle(device: torch.device) -> str | None:
    with warnings.catch_warnings(action="ignore"):  # torch has its own words for an old card
        capability = torch.cuda.get_device_capability(device)
    if capability < LEAST_CAPABILITY:
        return "{} has compute capability {}.{}, and Triton needs {}.{} or more".format(
            torch.cuda.get_device_name(device), *capability, *LEAST_CAPABILITY
        )
    torch.ones(1, device=device).sum().item()
    return None


def _compilers_obstacle() -> str | None:
    if not all(map(importlib.util.find_spec, ("numba_cuda", "mamba_ssm"))):
        return "CUDA needs Sparring's `gpu` extra, which a checkout has"
    try:
        importlib.import_module("sparring.model.layers.triton_cache").report_compiles()
        # This builds Triton's launcher, with the system's C compiler.
        importlib.import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:
        return f"Triton cannot start: {_why_no_triton(error)}"
    if not importlib.import_module("numba.cuda").is_available():
        return "numba-cuda cannot use this driver"
    return None


def _why_no_triton(error: Exception) -> str:
    if isinstance(error, subprocess.CalledProcessError):
        if Path(sysconfig.get_path("include"), "Python.h").exists():
            return f"{error.cmd[0]} could not build its launcher: set CC to a C compiler that can"
        package = f"python{sysconfig.get_python_version()}-dev"
        return f"it needs Python.h: install Python's headers, which Debian has in {package}"
    if "libcuda" in str(error):
        return "it finds no libcuda.so.1: run ldconfig, or set TRITON_LIBCUDA_PATH to its folder"
    if "C compiler" in str(error):
        return "it needs a C compiler: install gcc"
    return first_line(error)
