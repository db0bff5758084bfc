"""The inputs, outputs and metadata of an ONNX export, which holds one decision of a policy."""

import json
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.core.spaces import EnvSpec, Observation
from sparring.games.interface import GameSpec
from sparring.model.networks.policy import Policy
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


def input_ports(spec: GameSpec, state_size: int) -> dict[str, Port]:
    """Those that would be empty are left out, since not every runtime takes an empty tensor."""
    edge = len(spec.edge_features)
    ports = {
        "tokens": Port((BATCH, SEATS, len(spec.token_features))),
        "player_edges": Port((BATCH, SEATS, SEATS, edge)),
        "projectile_edges": Port((BATCH, SEATS, spec.seen_projectiles, edge)),
        "private": Port((BATCH, SEATS, len(spec.private_features))),
    }
    if state_size:
        ports |= {"first": Port((BATCH,), "bool"), "state": Port((BATCH, SEATS, state_size))}
    return {name: port for name, port in ports.items() if 0 not in port.shape}


def output_ports(spec: GameSpec, state_size: int) -> dict[str, Port]:
    logits = sum(head.size for head in spec.heads)
    ports = {"logits": Port((BATCH, SEATS, logits)), "value": Port((BATCH, SEATS))}
    return ports | ({"next_state": Port((BATCH, SEATS, state_size))} if state_size else {})


def ports_of(policy: Policy) -> tuple[dict[str, Port], dict[str, Port]]:
    """Its inputs and outputs. The state is all that a seat remembers, laid end to end."""
    assert isinstance(policy.spec, GameSpec)
    state_size = sum(part.numel() for part in policy.initial_state(1, 1))
    return input_ports(policy.spec, state_size), output_ports(policy.spec, state_size)


def observed_inputs(observation_M: Observation) -> dict[str, Tensor]:
    seats = observation_M["tokens"].shape[1]
    parts = {
        "tokens": observation_M["tokens"],
        "player_edges": observation_M["edges"][:, :, :seats],
        "projectile_edges": observation_M["edges"][:, :, seats:],
        "private": observation_M["private"],
    }
    return {name: part for name, part in parts.items() if part.numel()}


def stamp(spec: EnvSpec) -> dict[str, str]:
    """What an export's metadata says, each key after METADATA_PREFIX."""
    return {
        "format": "sparring ONNX",
        "format_version": str(FORMAT_VERSION),
        "game": spec.name,
        "rules_version": str(spec.rules_version),
        "inputs_and_outputs": json.dumps(signature(spec)),
    }
