"""Chooses the device, tunes the process for it, and refuses work that cannot fit."""

import bisect
import ctypes
import gc
import math
import platform
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from sparring.core.memory import SUGGESTED_SHARE, host_bytes
from sparring.core.spaces import EntitySet, EnvSpec, Image
from sparring.data.layout import row_bytes
from sparring.errors import SparringError
from sparring.games.interface import GameSpec
from sparring.model.networks.policy import ModelConfig
from sparring.pipeline.gpu_obstacles import gpu_obstacle
from sparring.training.collect.collection import Waves
from sparring.training.collect.outbox import BLOCK_BYTES, OBSERVED_BYTES, OBSERVERS, WAITING_BLOCKS
from sparring.training.ppo.config import PpoConfig
from sparring.training.transfer import BLOCK_STEPS

_GPU_FIXED_BYTES = 256 << 20  # maps, and the libraries' workspaces
_FLOATS_A_PIXEL = 16  # of an image's encoder, whose first layers hold the most
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def check_device(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name):
        raise SparringError(f"device={name} is unknown: use auto, cpu, cuda or cuda:N")


def choose_device(name: str, index: int = 0) -> tuple[torch.device, str]:
    """The device, and a few words on what was taken and why. `index` is the default GPU."""
    check_device(name)
    cpu = f"cpu, {torch.get_num_threads()} threads"
    if name == "cpu":
        return torch.device("cpu"), cpu
    device = torch.device("cuda", int(name.partition(":")[2] or index))
    if obstacle := gpu_obstacle(device):
        if name == "auto":
            return torch.device("cpu"), f"{cpu} ({obstacle})"
        raise SparringError(f"device={name} cannot be used: {obstacle}; or set device=cpu")
    torch.cuda.set_device(device)
    torch.backends.cuda.matmul.allow_tf32 = True  # as in the scan's Triton kernels
    return device, f"{device}, {torch.cuda.get_device_name(device)}"


def tune_process() -> None:
    """For good, so only for a process that is Sparring's own."""
    gc.freeze()  # every collection would otherwise walk all that torch and numba have imported
    # glibc would hand freed tensors back to the system, only to fault them in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(_M_ARENA_MAX, 1)  # other threads' arenas ignore the trim threshold


def seat_bytes(spec: EnvSpec, seats: int, model: ModelConfig | None = None) -> int:
    """About what one seat's decision takes: its observation and, to train on it, activations."""
    if isinstance(spec, GameSpec):
        entities, pixels = seats + spec.seen_projectiles, 0
        held = 4 * (len(spec.token_features) + entities * len(spec.edge_features))
    else:
        parts = spec.parts.values()
        entities = sum(part.rows for part in parts if isinstance(part, EntitySet))
        pixels = sum(part.height * part.width for part in parts if isinstance(part, Image))
        held = sum(math.prod(part.shape) * part.dtype.itemsize for part in parts)
    if model is None:
        return held
    floats = entities * 3 * model.edge_width + model.blocks * model.width * (24 + seats)
    return held + 4 * (floats + pixels * _FLOATS_A_PIXEL)


def collection_bytes(spec: EnvSpec, waves: Waves, device: torch.device, copies: int) -> int:
    """A GPU holds the simulator, and the host the matches under way. A CPU holds both."""
    # A match has two observations, and state that is smaller than two more.
    each = 4 * waves.seats * seat_bytes(spec, waves.seats)
    if device.type == "cuda":
        each += 2 * BLOCK_STEPS * row_bytes(waves.played)
        return copies * each + OBSERVERS * OBSERVED_BYTES["cuda"]
    return copies * (each + waves.copy_bytes) + WAITING_BLOCKS * BLOCK_BYTES


def pretraining_bytes(
    spec: EnvSpec, seats: int, model: ModelConfig, segment: int, lanes: int
) -> int:
    heads = 4 * 12 * model.width  # those of the next state, for a seat and a projectile
    return _weight_bytes(model) + lanes * segment * seats * (seat_bytes(spec, seats, model) + heads)


def ppo_bytes(
    spec: EnvSpec, seats: int, model: ModelConfig, ppo: PpoConfig, device: torch.device
) -> int:
    learning = seat_bytes(spec, seats, model) // ppo.minibatches
    # The pretrained policy reads a whole rollout, but keeps less than one block's activations.
    anchor = seat_bytes(spec, seats, replace(model, blocks=1)) * 2 // 3 * (ppo.anchor_weight > 0)
    if device.type != "cuda":
        each = ppo.segment * (seat_bytes(spec, seats) + max(learning, anchor))
        return _weight_bytes(model) + ppo.matches * seats * each
    # A graph keeps activations of its own, and the scan's state is held for every match:
    # now, before the segment, at a time limit, and while the next state is valued.
    each = ppo.segment * (seat_bytes(spec, seats) + 2 * learning + anchor)
    each += 4 * 4 * model.blocks * model.width * model.state_size
    return _GPU_FIXED_BYTES + _weight_bytes(model) + ppo.matches * seats * each


def _weight_bytes(model: ModelConfig) -> int:
    """Six copies: with gradients, the optimiser's, and an average or a pretrained policy."""
    return 6 * 4 * (5 * model.blocks + 20) * model.width**2


def memory_bytes(device: torch.device) -> int:
    """What this process could still allocate."""
    if device.type != "cuda":
        return host_bytes()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


@dataclass(frozen=True)
class Demand:
    """What a batch of the size that a setting has would take of a device's memory."""

    key: str
    size: int
    needed: Callable[[int], int]  # bytes, for any size from `least` up
    device: torch.device
    others: str  # the other settings that decide them
    least: int = 1

    def largest(self, room: float) -> int:
        """Up to `size`, and at least `least`, which may not fit."""
        above = range(self.least + 1, self.size + 1)
        return self.least + bisect.bisect(above, room, key=self.needed)


def check_fits(*demands: Demand) -> None:
    """The tightest is the one that is refused, so the size that it names suits the others too."""
    free = {device: memory_bytes(device) for device in {each.device for each in demands}}
    if refused := [each for each in demands if each.needed(each.size) > free[each.device]]:
        worst = min(refused, key=lambda each: each.largest(free[each.device]))
        key, room, least = worst.key, free[worst.device], worst.needed(worst.least)
        way_out = f"{key}={worst.largest(SUGGESTED_SHARE * room)} would fit"
        if least > room:
            way_out = f"even {key}={worst.least} would need {gib(least)}, so lower {worst.others}"
        raise SparringError(
            f"{key}={worst.size} would need about {gib(worst.needed(worst.size))}, and "
            f"{worst.device} has {gib(room)} free: {way_out}"
        )


def gib(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >> 30 else f"{count >> 20} MiB"
