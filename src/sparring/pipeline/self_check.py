"""Tests a GPU, on a few matches and a small network, before a run trusts it.

Shapes: M matches, T decisions, S seats, D width.
"""

import copy
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from sparring.config.stages import SIZES, RlSettings
from sparring.core.devices import CPU, Backend
from sparring.core.progress import finish
from sparring.core.source import EnvFactory, Source
from sparring.core.spaces import Observation
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.games.interface import Game, GameObservation
from sparring.model.layers.mamba2 import Mamba2, StateUse, state_use
from sparring.model.networks.policy import Policy
from sparring.model.networks.registry import new_policy
from sparring.model.networks.world_model import WorldModel
from sparring.model.probe import random_segment
from sparring.pipeline.gpu_obstacles import first_line
from sparring.training.cuda_graph import Graphed, without_graphs
from sparring.training.ppo.advantages import advantages
from sparring.training.ppo.config import SELF
from sparring.training.ppo.rollout import RolloutWorker
from sparring.training.ppo.trainer import fine_tune
from sparring.training.transfer import moments

MATCHES, DECISIONS = 64, 32
CALLS = 4  # of a graph: the first warms it up, the second captures it, and the rest only replay
# Of the whole. A GPU's matrix products keep 10 bits of mantissa, and bfloat16 has 7.
TOLERANCES = {
    "simulator": 0.01,
    "world model": 0.01,
    "Mamba2 scan": 0.05,
    "Mamba2 scan's gradient": 0.05,
    "advantage scan": 0.001,
}
GRAPH_TOLERANCE = 0.01


class FailedCheck(SparringError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}: check the GPU and its driver, or set device=cpu")
        self.cause = cause


def checked_backend(game: Source, device: torch.device, rl: RlSettings | None = None) -> Backend:
    """`rl` is given if the run has PPO."""
    backend = Backend.on(device)
    if backend.cuda:
        check_against_cpu(game, backend)
        if rl and isinstance(game, Game):  # another's game need not play the same twice
            check_graphs(game, backend, rl)
    return backend


def check_against_cpu(game: Source, backend: Backend) -> None:
    expected, model = _play(game, CPU), _tiny(game, WorldModel.kind)
    ours = next(iter(expected.values())).float(), *_compute(model, expected)
    with _trying(f"the self-check on {backend.device}"):
        there = copy.deepcopy(model).to(backend.device)
        played = next(iter(_play(game, backend).values())).float()
        theirs = [each.cpu() for each in (played, *_compute(there, expected))]
    for (name, tolerance), found, right in zip(TOLERANCES.items(), theirs, ours, strict=True):
        _compare(f"the {name} on {backend.device} differs from the CPU's", found, right, tolerance)


def check_graphs(game: Game, backend: Backend, rl: RlSettings) -> None:
    """Against single launches on the same GPU, since a CPU would draw other actions."""
    for name, work in (("decision", _decide), ("minibatch", _learn)):
        graph = f"PPO's graph of a {name} on {backend.device}"
        with _trying(graph):
            with without_graphs():
                expected = work(game, backend, rl)
            captured = work(game, backend, rl)
        for found, right in zip(captured, expected, strict=True):
            _compare(f"{graph} differs from single launches", found, right, GRAPH_TOLERANCE)


@contextmanager
def _trying(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # drivers and compilers raise many kinds, with no common base
        raise FailedCheck(f"{what} failed ({first_line(error)})") from error


def _compare(fault: str, found: Tensor, right: Tensor, tolerance: float) -> None:
    difference = float((found - right).norm() / right.norm())
    if not (difference <= tolerance or torch.equal(found, right)):  # both may be all zeros
        raise FailedCheck(f"{fault} by {difference:.1%}")


def _tiny(game: Source, kind: str) -> Policy:
    with torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(0)
        return new_policy(kind, game.spec, SIZES["tiny"])


def _setting(game: Game, backend: Backend) -> tuple[EnvFactory, SimulatorConfig]:
    environment = replace(game.default_environment(), generated_maps=2)
    maps = game.maps(environment, seed=0, held_out=False)
    return EnvFactory(game, environment, maps), SimulatorConfig(MATCHES, 0, backend=backend)


def _decide(game: Game, backend: Backend, rl: RlSettings) -> list[Tensor]:
    policy = _tiny(game, rl.policy_type).to(backend.device)
    worker = RolloutWorker(policy, *_setting(game, backend), replace(rl.ppo(), segment=CALLS))
    worker.play()
    played = worker.rollout
    parts = played.observation["tokens"], played.actions, played.log_probs, played.values
    return [each.float().cpu() for each in parts]


def _learn(game: Game, backend: Backend, rl: RlSettings) -> list[Tensor]:
    """The last minibatch's gradient, with the run's own terms of the loss."""
    policy = _tiny(game, rl.policy_type).to(backend.device)
    brief = replace(
        rl.ppo_as_started(),
        steps=1,
        matches=MATCHES,
        segment=CALLS,
        minibatches=CALLS,
        epochs=1,
        learning_rate=1e-9,
        value_warmup=0,
        opponents={SELF: 1},
    )
    finish(fine_tune(policy, *_setting(game, backend), brief, pretrained=True))
    gradients = [each.grad.flatten() for each in policy.parameters() if each.grad is not None]
    return [torch.cat(gradients).cpu()]


def _play(game: Source, backend: Backend) -> Observation:
    """What scripted players see, by match and decision: played by a graph, copied as collected."""
    if not isinstance(game, Game):  # a GPU has no part in its rules
        return random_segment(game.spec, torch.Generator().manual_seed(0), MATCHES, DECISIONS)[0]
    envs, config = _setting(game, backend)
    simulator = game.simulator(envs.environment, envs.maps, config)
    simulator.drivers.fill_(len(game.spec.scripted) - 1)
    played = moments(simulator.observation._asdict(), Graphed(simulator.step, backend.device))
    seen = [list(map(torch.tensor, now.values())) for now in itertools.islice(played, DECISIONS)]
    return GameObservation._make(torch.stack(each, 1) for each in zip(*seen, strict=True)).named()


def _compute(model: Policy, observation_MT: Observation) -> tuple[Tensor, ...]:
    """On the model's device, from inputs that are the same on any."""
    assert isinstance(model, WorldModel)
    rng = torch.Generator().manual_seed(0)
    x_MTD = torch.randn(MATCHES, DECISIONS, model.config.width, generator=rng).to(model.device)
    marks_MT = (torch.rand(MATCHES, DECISIONS, generator=rng) < 0.05).to(model.device)
    rewards_MTS, values_MTS, next_values_MTS = x_MTD[..., :6].chunk(3, dim=2)
    done_MTS = marks_MT[..., None].expand_as(values_MTS)
    return (
        _latents(model, observation_MT),
        *_scan(copy.deepcopy(model.layers[0].time), x_MTD, marks_MT),
        advantages(rewards_MTS, values_MTS, next_values_MTS, done_MTS, 0.99, 0.9),
    )


@torch.no_grad()
def _latents(model: Policy, observation_MT: Observation) -> Tensor:
    """Of the last decision, in a single step from the memory of one pass over the others."""
    observation_MT = observation_MT.map(lambda part: part.to(model.device))
    first_MT = torch.zeros(MATCHES, DECISIONS, dtype=torch.bool, device=model.device)
    state = model.initial_state(MATCHES, observation_MT.batch_shape[2])
    earlier_MT = observation_MT.map(lambda part: part[:, :-1])
    state = model.evaluate_actions(earlier_MT, first_MT[:, :-1], state, remember=True).state
    last_M = observation_MT.map(lambda part: part[:, -1])
    return cast(Tensor, model.step(last_M, first_MT[:, -1], state, latents=True).latents)


@torch.enable_grad()
def _scan(layer: Mamba2, x_MTD: Tensor, first_MT: Tensor) -> tuple[Tensor, Tensor]:
    """The layer's output and a gradient, without the skip, behind which a fault could hide."""
    layer.D.detach().zero_()
    state = [x_MTD.new_zeros(len(x_MTD), *shape) for shape in layer.state_shapes]
    with state_use(StateUse.DISCARD):
        out_MTD, _ = layer(x_MTD, first_MT, state)
    (gradient,) = torch.autograd.grad((out_MTD * x_MTD).sum(), layer.in_proj.weight)
    return out_MTD.detach(), gradient
