"""Compares a GPU with the CPU, on a few matches and a small network, before a run trusts it."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from sparring.errors import SparringError
from sparring.games.interface import Batch, Game, Observation
from sparring.kernels.launch import CPU, Backend
from sparring.model.policy import Policy
from sparring.model.world_model import WorldModel
from sparring.modes.schema import SIZES

MATCHES, DECISIONS = 64, 32
TOLERANCE = 1e-2  # of the whole; a GPU's matrix products keep 10 bits of mantissa


def checked_backend(game: Game, device: torch.device) -> Backend:
    backend = Backend.on(device)
    if backend.cuda:
        check_against_cpu(game, backend)
    return backend


def check_against_cpu(game: Game, backend: Backend) -> None:
    seen, expected = _play(game, backend), _play(game, CPU)
    with torch.random.fork_rng(devices=()):
        model = WorldModel(game.spec, SIZES["tiny"])
    latents = _latents(copy.deepcopy(model).to(backend.device), expected)
    pairs = {
        "simulator": (seen.tokens, expected.tokens),
        "world model": (latents, _latents(model, expected)),
    }
    for name, (theirs, ours) in pairs.items():
        difference = float((theirs.cpu() - ours).norm() / ours.norm())
        if not difference <= TOLERANCE:
            raise SparringError(
                f"the {name} on {backend.device} differs from the CPU's by {difference:.1%}: "
                "check the GPU and its driver, or set device=cpu"
            )


def _play(game: Game, backend: Backend) -> Observation:
    """What experts see, by match and decision."""
    environment = replace(game.default_environment(), generated_maps=2)
    maps = game.maps(environment, seed=0, held_out=False)
    simulator = game.simulator(environment, maps, Batch(MATCHES, 0, backend=backend))
    simulator.drivers.fill_(game.spec.scripted.index("expert"))
    seen = []
    for _ in range(DECISIONS):
        simulator.step()
        seen.append(simulator.observation.map(torch.clone))
    return Observation._make(torch.stack(parts, dim=1) for parts in zip(*seen, strict=True))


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
