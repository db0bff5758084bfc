"""Holds an exported ONNX file to the policy that it was made from, and times it.

Shapes: M matches, S seats, L logits.
"""

import statistics
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from sparring.core.names import JOINED
from sparring.core.progress import Progress, Stage
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.model.delay import Delayed
from sparring.model.distribution import draw
from sparring.model.export.ports import flat_state, observed_inputs
from sparring.model.export.session import Session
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
    policy: Policy | Delayed, session: Session, envs: EnvFactory, seed: int
) -> Stage[Parity]:
    """The policy plays itself on the CPU. Each of the two carries its own state throughout."""
    spec, seats, rng = envs.spec, envs.seats, torch.Generator().manual_seed(seed)
    seconds = min(envs.environment.match_seconds, MATCH_DECISIONS * spec.decision_seconds)
    state = policy.initial_state(matches := envs.source.whole(MATCHES), seats)
    carried = {"state": flat_state(state)} if state else {}
    first_M, resets, rows = torch.ones(matches, dtype=torch.bool), 0, []
    largest = {name: torch.zeros(()) for name in session.outputs}
    config = SimulatorConfig(matches, seed, stagger=True)
    with closing(envs.changed(match_seconds=seconds)(config)) as env:
        seen_M = env.reset()
        for step in range(STEPS):
            inputs = observed_inputs(seen_M, spec) | ({"first": first_M} if state else {})
            if state and spec.joins:
                carried["state"] = carried["state"].masked_fill(seen_M[JOINED], 0)
            found = session(inputs | carried)
            logits_MSL, values_MS = policy.assess(seen_M, first_M, state)
            expected = {"logits": logits_MSL, "value": values_MS}
            if step < SAMPLE_STEPS:
                rows.append({name: part[:1].clone() for name, part in (inputs | expected).items()})
            if state:
                carried, expected["next_state"] = {"state": found["next_state"]}, flat_state(state)
            for name, part in expected.items():
                largest[name] = largest[name].maximum((found[name] - part).abs().max())
            first_M = env.step(draw(logits_MSL, spec.heads, rng)[0]).restarted
            resets += int(first_M.sum())
            if step % 100 == 0:
                yield Progress(step, STEPS)
    yield Progress(STEPS, STEPS)
    sample = {name: torch.stack([row[name] for row in rows]).numpy() for name in rows[0]}
    return Parity(STEPS, resets, {name: float(most) for name, most in largest.items()}, sample)


def decision_seconds(session: Session, sample: Arrays) -> float:
    """The median time of one decision, for all the seats of one match, on one thread."""
    seats, times = sample["logits"].shape[2], []
    inputs = {name: port.zeros(1, seats).numpy() for name, port in session.inputs.items()}
    for step in range(STEPS):
        inputs |= {name: sample[name][step % SAMPLE_STEPS] for name in inputs if name in sample}
        started = time.perf_counter()
        outputs = session.run(inputs)
        times.append(time.perf_counter() - started)
        if "state" in inputs:
            inputs["state"] = outputs["next_state"]
    return statistics.median(times)
