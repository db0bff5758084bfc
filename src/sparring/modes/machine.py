"""Chooses the device, tunes the process for it, and refuses work that cannot fit."""

import ctypes
import gc
import importlib.util
import platform
import re

import psutil
import torch

from sparring.errors import SparringError
from sparring.games.interface import GameSpec
from sparring.model.policy import ModelConfig
from sparring.training.ppo_config import PpoConfig

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def choose_device(name: str, index: int = 0) -> tuple[torch.device, str]:
    """The device, and a few words on what was taken and why. `index` is the default GPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name):
        raise SparringError(f"device={name} is unknown: use auto, cpu, cuda or cuda:N")
    cpu = f"cpu, {torch.get_num_threads()} threads"
    if name == "cpu":
        return torch.device("cpu"), cpu
    device = torch.device("cuda", int(name.partition(":")[2] or index))
    if obstacle := _cuda_obstacle(device):
        if name == "auto":
            return torch.device("cpu"), f"{cpu} ({obstacle})"
        raise SparringError(f"device={name} cannot be used: {obstacle}")
    torch.cuda.set_device(device)
    torch.backends.cuda.matmul.allow_tf32 = True  # as in the scan's Triton kernels
    return device, f"{device}, {torch.cuda.get_device_name(device)}"


def _cuda_obstacle(device: torch.device) -> str | None:
    if not torch.cuda.is_available():
        return "torch finds no CUDA device"
    if device.index >= torch.cuda.device_count():
        return f"there are only {torch.cuda.device_count()} CUDA devices"
    if not all(importlib.util.find_spec(name) for name in ("numba_cuda", "mamba_ssm")):
        return "CUDA needs Sparring's `gpu` extra"
    try:
        torch.ones(1, device=device).sum().item()
        # Each compiler has needs of its own: Triton, for one, needs a C compiler.
        importlib.import_module("triton").runtime.driver.active.get_current_target()
        if not importlib.import_module("numba.cuda").is_available():
            return "numba-cuda cannot use this driver"
    except (RuntimeError, ImportError, OSError) as error:
        return f"CUDA does not work: {error}".splitlines()[0]
    return None


def tune_process() -> None:
    gc.freeze()  # every collection would otherwise walk all that torch and numba have imported
    # glibc would hand freed tensors back to the system, only to fault them in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(_M_ARENA_MAX, 1)  # other threads' arenas ignore the trim threshold


def seat_bytes(spec: GameSpec, seats: int, model: ModelConfig | None = None) -> int:
    """About what one seat's decision takes: its observation and, to train on it, activations."""
    edges = seats + spec.seen_projectiles
    floats = len(spec.token_features) + edges * len(spec.edge_features)
    if model is not None:
        floats += edges * 3 * model.edge_width + model.blocks * model.width * (24 + seats)
    return 4 * floats


def ppo_bytes(
    spec: GameSpec, seats: int, model: ModelConfig, ppo: PpoConfig, device: torch.device
) -> int:
    learning = seat_bytes(spec, seats, model) // ppo.minibatches
    each = ppo.segment * (seat_bytes(spec, seats) + learning)
    if device.type == "cuda":
        # A graph keeps activations of its own, and the scan's state is held for every match:
        # now, before the segment, at a time limit, and while the next state is valued.
        each += ppo.segment * learning + 4 * 4 * model.blocks * model.width * model.state_size
    return ppo.matches * seats * each


def check_ppo_fits(
    spec: GameSpec, seats: int, model: ModelConfig, ppo: PpoConfig, device: torch.device
) -> None:
    keys = "train.rl.matches, train.rl.segment and environment.max_ships"
    check_fits(keys, ppo_bytes(spec, seats, model, ppo, device), device)


def memory_bytes(device: torch.device) -> int:
    on_gpu = device.type == "cuda"
    return torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total


def check_fits(keys: str, needed: int, device: torch.device) -> None:
    total = memory_bytes(device)
    if needed > total:
        raise SparringError(
            f"{keys} would need about {needed / 2**30:,.0f} GiB, and {device} has "
            f"{total / 2**30:.0f} GiB: lower them"
        )
