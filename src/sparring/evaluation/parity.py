"""Holds an exported ONNX file to the policy that it was made from, and times it.

Shapes: M matches, S seats, L logits.
"""

import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

import torch
from numpy.typing import NDArray

from sparring.agents.onnx_session import Session
from sparring.core.progress import Progress, Stage
from sparring.core.source import EnvironmentConfig, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.games.interface import RUNNING, Game
from sparring.model.distribution import ActionDistribution
from sparring.model.export.ports import observed_inputs
from sparring.model.networks.policy import Policy

STEPS, MATCHES = 1000, 3
MATCH_DECISIONS = 400  # at most, so that every row is reset
SAMPLE_STEPS = 200

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Parity:
    steps: int
    resets: int
    differences: dict[str, float]  # the largest, in each output
    sample: Arrays  # the first row's first decisions: its inputs but the state, and torch's outputs


@torch.no_grad()
def compare(
    policy: Policy,
    session: Session,
    game: Game,
    environment: EnvironmentConfig,
    maps: Maps,
    seed: int,
) -> Stage[Parity]:
    """The policy plays itself on the CPU. Each of the two carries its own state throughout."""
    seconds = min(environment.match_seconds, MATCH_DECISIONS * game.spec.decision_seconds)
    batch = SimulatorConfig(MATCHES, seed, stagger=True)
    simulator = game.simulator(replace(environment, match_seconds=seconds), maps, batch)
    seen_M, seats = simulator.observation.named(), environment.max_ships
    memory, rng = policy.initial_state(MATCHES, seats), torch.Generator().manual_seed(seed)
    state = {"state": session.inputs["state"].zeros(MATCHES, seats)} if memory else {}
    first_M, resets = torch.ones(MATCHES, dtype=torch.bool), 0
    largest = {name: torch.zeros(()) for name in session.outputs}
    rows = []
    for step in range(STEPS):
        inputs = observed_inputs(seen_M) | ({"first": first_M} if memory else {})
        found = session(inputs | state)
        logits_MSL, values_MS = policy.assess(seen_M, first_M, memory)
        expected = {"logits": logits_MSL, "value": values_MS}
        if step < SAMPLE_STEPS:
            rows.append({name: part[:1].clone() for name, part in (inputs | expected).items()})
        if memory:
            state = {"state": found["next_state"]}
            expected["next_state"] = torch.cat([m.flatten(2) for m in memory], 2).transpose(0, 1)
        for name, part in expected.items():
            largest[name] = largest[name].maximum((found[name] - part).abs().max())
        chosen = ActionDistribution(logits_MSL.flatten(0, 1), game.spec.heads).sample(rng)
        simulator.step(chosen.unflatten(0, (MATCHES, seats)))
        first_M = simulator.outcome.ended != RUNNING
        resets += int(first_M.sum())
        if step % 100 == 0:
            yield Progress(step, STEPS)
    yield Progress(STEPS, STEPS)
    sample = {name: torch.stack([row[name] for row in rows]).numpy() for name in rows[0]}
    return Parity(STEPS, resets, {name: float(most) for name, most in largest.items()}, sample)


def decision_seconds(session: Session, sample: Arrays) -> float:
    """The median time of one decision, for all the seats of one match, on one thread."""
    seats, times = sample["tokens"].shape[2], []
    inputs = {name: port.zeros(1, seats).numpy() for name, port in session.inputs.items()}
    for step in range(STEPS):
        inputs |= {name: sample[name][step % SAMPLE_STEPS] for name in inputs if name in sample}
        started = time.perf_counter()
        outputs = session.run(inputs)
        times.append(time.perf_counter() - started)
        if "state" in inputs:
            inputs["state"] = outputs["next_state"]
    return statistics.median(times)
