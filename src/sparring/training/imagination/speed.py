"""Times the real game and its imagined copy, to see in which a bot will be trained sooner."""

import math
import statistics
import time
from contextlib import closing
from typing import NamedTuple

import torch

from sparring.agents.random_actor import RandomActor
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.model.networks.policy import Policy
from sparring.model.predictor.network import Decisions, Predictor, PredictorConfig

SECONDS, FEWEST_STEPS, MOST_STEPS = 0.3, 3, 40  # of each timing
SURELY_FAST = 5000  # steps a second, at which there is no need to time imagination
# Imagination takes about as long as this many of its bare steps for each real step that it saves.
BREAK_EVEN = 150
BATCH = 256


class Speeds(NamedTuple):
    """In seats' decisions a second."""

    real: float
    break_even: float | None  # below which imagination is the sooner, if that was timed

    @property
    def is_slow(self) -> bool:
        return self.break_even is not None and self.real < self.break_even


def measure(
    envs: EnvFactory, batch: SimulatorConfig, policy: Policy, model: PredictorConfig | None
) -> Speeds:
    """With no `model`, only the real game is timed."""
    actor, rng = RandomActor(envs.spec), torch.Generator().manual_seed(0)
    with closing(envs(batch)) as env:
        seen, times = env.reset(), list[float]()
        while _goes_on(times):
            actions_MSH = actor.choose(seen, env.latest.restarted, (), rng)
            began = time.perf_counter()
            env.step(actions_MSH)
            times.append(time.perf_counter() - began)
    real = batch.matches * envs.seats / _usual(times)
    if model is None or real >= SURELY_FAST:
        return Speeds(real, None)
    return Speeds(real, min(SURELY_FAST, _imagined(envs, policy, model) / BREAK_EVEN))


def _imagined(envs: EnvFactory, policy: Policy, model: PredictorConfig) -> float:
    spec, seats, device, times = envs.spec, envs.seats, policy.device, list[float]()
    with torch.random.fork_rng(devices=()):
        predictor = Predictor(spec, seats, model).to(device)
    copies, rng = math.ceil(BATCH / seats), torch.Generator(device).manual_seed(0)
    seen = spec.zeros(copies, seats, device)
    ours_MS = torch.ones(copies, seats, dtype=torch.bool, device=device)
    state, own = policy.initial_state(copies, seats), predictor.initial_state(copies)
    while _goes_on(times[1:]):
        began = time.perf_counter()
        actions_MSH = policy.choose(seen, ours_MS[:, 0], state, rng)
        found, _ = predictor.sample(
            Decisions(seen, actions_MSH, ours_MS, ours_MS, ours_MS[:, 0]), own, rng
        )
        found.rewards.cpu()
        times.append(time.perf_counter() - began)
    return copies * seats / _usual(times)


def _goes_on(times: list[float]) -> bool:
    return len(times) < FEWEST_STEPS or (len(times) < MOST_STEPS and sum(times) < SECONDS)


def _usual(times: list[float]) -> float:
    """The median: a first step, or one that met another process, says little."""
    return max(statistics.median(times), 1e-9)
