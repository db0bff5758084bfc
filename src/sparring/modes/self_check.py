"""Compares a GPU with the CPU, on a few matches and a small network, before a run trusts it.

Shapes: M matches, T decisions, S seats, D width.
"""

import copy
import itertools
from dataclasses import replace
from types import SimpleNamespace
from typing import cast

import torch
from torch import Tensor

from sparring.errors import SparringError
from sparring.games.interface import Batch, Game, Observation
from sparring.kernels.launch import CPU, Backend
from sparring.model.mamba2 import Mamba2
from sparring.model.policy import Policy
from sparring.model.world_model import WorldModel
from sparring.modes.schema import SIZES
from sparring.training.graph import Graphed
from sparring.training.rollout import Rollout, advantages
from sparring.training.transfer import moments

MATCHES, DECISIONS = 64, 32
# Of the whole. A GPU's matrix products keep 10 bits of mantissa, and bfloat16 has 7.
TOLERANCES = {
    "simulator": 0.01,
    "world model": 0.01,
    "Mamba2 scan": 0.05,
    "Mamba2 scan's gradient": 0.05,
    "advantage scan": 0.001,
}


def checked_backend(game: Game, device: torch.device) -> Backend:
    backend = Backend.on(device)
    if backend.cuda:
        check_against_cpu(game, backend)
    return backend


def check_against_cpu(game: Game, backend: Backend) -> None:
    seen, expected = _play(game, backend), _play(game, CPU)
    with torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(0)
        model = WorldModel(game.spec, SIZES["tiny"])
    theirs = seen.tokens, *_compute(copy.deepcopy(model).to(backend.device), expected)
    ours = expected.tokens, *_compute(model, expected)
    for (name, tolerance), found, right in zip(TOLERANCES.items(), theirs, ours, strict=True):
        difference = float((found.cpu() - right).norm() / right.norm())
        if not difference <= tolerance:
            raise SparringError(
                f"the {name} on {backend.device} differs from the CPU's by {difference:.1%}: "
                "check the GPU and its driver, or set device=cpu"
            )


def _play(game: Game, backend: Backend) -> Observation:
    """What experts see, by match and decision: played by a graph, and copied as in collection."""
    environment = replace(game.default_environment(), generated_maps=2)
    maps = game.maps(environment, seed=0, held_out=False)
    simulator = game.simulator(environment, maps, Batch(MATCHES, 0, backend=backend))
    simulator.drivers.fill_(game.spec.scripted.index("expert"))
    played = moments(simulator.observation._asdict(), Graphed(simulator.step, backend.device))
    seen = [list(map(torch.tensor, now.values())) for now in itertools.islice(played, DECISIONS)]
    return Observation._make(torch.stack(parts, dim=1) for parts in zip(*seen, strict=True))


def _compute(model: WorldModel, observation_MT: Observation) -> tuple[Tensor, ...]:
    """On the model's device, from inputs that are the same on any."""
    chance = torch.Generator().manual_seed(0)
    x_MTD = torch.randn(MATCHES, DECISIONS, model.config.width, generator=chance).to(model.device)
    marks_MT = (torch.rand(MATCHES, DECISIONS, generator=chance) < 0.05).to(model.device)
    rewards_MTS, values_MTS, next_values_MTS = x_MTD[..., :6].chunk(3, dim=2)
    rollout = SimpleNamespace(rewards=rewards_MTS, values=values_MTS, ended=marks_MT.int())
    return (
        _latents(model, observation_MT),
        *_scan(copy.deepcopy(model.layers[0].time), x_MTD, marks_MT),
        advantages(cast(Rollout, rollout), next_values_MTS, 0.99, 0.9),
    )


@torch.no_grad()
def _latents(model: Policy, observation_MT: Observation) -> Tensor:
    """Of the last decision, in a single step from the memory of one pass over the others."""
    observation_MT = observation_MT.map(lambda part: part.to(model.device))
    first_MT = torch.zeros(MATCHES, DECISIONS, dtype=torch.bool, device=model.device)
    memory = model.initial_memory(MATCHES, observation_MT.tokens.shape[2])
    earlier_MT = observation_MT.map(lambda part: part[:, :-1])
    _, memory = model(earlier_MT, first_MT[:, :-1], memory, remember=True)
    memory = tuple(part.contiguous() for part in memory)
    return model.step(observation_MT.map(lambda part: part[:, -1]), first_MT[:, -1], memory)


@torch.enable_grad()
def _scan(layer: Mamba2, x_MTD: Tensor, first_MT: Tensor) -> tuple[Tensor, Tensor]:
    """The layer's output and a gradient, without the skip, behind which a fault could hide."""
    layer.D.detach().zero_()
    out_MTD, _ = layer(x_MTD, first_MT, layer.initial_state(len(x_MTD)), return_state=False)
    (gradient,) = torch.autograd.grad((out_MTD * x_MTD).sum(), layer.in_proj.weight)
    return out_MTD.detach(), gradient
