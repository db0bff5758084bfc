"""The inputs, outputs and metadata of an ONNX export, which holds one decision of a policy."""

import json
import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.core.names import JOINED, MASKS
from sparring.core.spaces import EnvSpec, Observation
from sparring.games.interface import GameSpec
from sparring.model.networks.policy import Actor, RecurrentState
from sparring.model.weights import signature

FORMAT_VERSION = 1
BATCH, SEATS = "batch", "seats"
METADATA_PREFIX = "sparring_"


class Port(NamedTuple):
    """An input or an output. A size that is a name may be any number."""

    shape: tuple[int | str, ...]
    dtype: str = "float32"

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    def sizes(self, matches: int, seats: int) -> tuple[int, ...]:
        free = {BATCH: matches, SEATS: seats}
        return tuple(free[size] if isinstance(size, str) else size for size in self.shape)

    def zeros(self, matches: int, seats: int) -> Tensor:
        return torch.zeros(self.sizes(matches, seats), dtype=getattr(torch, self.dtype))


def input_ports(spec: EnvSpec, state_size: int) -> dict[str, Port]:
    """Those that would be empty are left out, since not every runtime takes an empty tensor."""
    ports = {}
    for name, part in observed_inputs(spec.zeros(1, 1, "cpu"), spec).items():
        seats = [SEATS] * (2 if isinstance(spec, GameSpec) and name == "player_edges" else 1)
        shape = BATCH, *seats, *part.shape[1 + len(seats) :]
        ports[name] = Port(shape, str(part.dtype).removeprefix("torch."))
    if state_size:
        ports |= {"first": Port((BATCH,), "bool"), "state": Port((BATCH, SEATS, state_size))}
    return ports


def output_ports(spec: EnvSpec, state_size: int) -> dict[str, Port]:
    ports = {"logits": Port((BATCH, SEATS, spec.logits)), "value": Port((BATCH, SEATS))}
    return ports | ({"next_state": Port((BATCH, SEATS, state_size))} if state_size else {})


def ports_of(policy: Actor) -> tuple[dict[str, Port], dict[str, Port]]:
    """Its inputs and outputs."""
    state_size = sum(map(math.prod, policy.state_shapes))
    return input_ports(policy.spec, state_size), output_ports(policy.spec, state_size)


def flat_state(state: RecurrentState) -> Tensor:
    """By match and seat: all that a seat remembers, laid end to end."""
    return torch.cat([part.flatten(2) for part in state], dim=2).transpose(0, 1)


def observed_inputs(observation_M: Observation, spec: EnvSpec) -> dict[str, Tensor]:
    parts = {name: part for name, part in observation_M.items() if name not in (MASKS, JOINED)}
    if isinstance(spec, GameSpec):
        seats, edges = observation_M.batch_shape[1], parts["edges"]
        apart = {"player_edges": edges[:, :, :seats], "projectile_edges": edges[:, :, seats:]}
        parts = {"tokens": parts["tokens"], **apart, "private": parts["private"]}
    return {name: part for name, part in parts.items() if part.numel()}


def observation_of(inputs: Mapping[str, Tensor], spec: EnvSpec) -> Observation:
    """The inverse of `observed_inputs`. The masks, which no network reads, are zeros."""
    like = next(iter(inputs.values()))
    parts = dict(inputs)
    if isinstance(spec, GameSpec):
        edges = [parts[name] for name in ("player_edges", "projectile_edges") if name in parts]
        parts["edges"] = torch.cat(edges, dim=2)
    zeros = spec.zeros(like.shape[0], like.shape[1], "cpu")
    return Observation((name, parts.get(name, part)) for name, part in zeros.items())


def stamp(spec: EnvSpec) -> dict[str, str]:
    """What an export's metadata says, each key after METADATA_PREFIX."""
    return {
        "format": "sparring ONNX",
        "format_version": str(FORMAT_VERSION),
        "game": spec.name,
        "rules_version": str(spec.rules_version),
        "inputs_and_outputs": json.dumps(signature(spec)),
    }
