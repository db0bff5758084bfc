"""An observation as one vector, and an action as one number, for networks from elsewhere.

Shapes: M matches, S seats, F features, C combinations of choices, H action heads.
"""

import math

import torch
from torch import Tensor

from sparring.games.interface import GameObservation, GameSpec
from sparring.model.networks.mlp import flatten_public


def flat_features(spec: GameSpec) -> tuple[str, ...]:
    """The name of each number of a flat observation. They are the same for any number of seats."""
    parts = {
        "own": spec.token_features,
        "nearest": spec.token_features,
        "to_nearest": spec.edge_features,
        **{f"to_projectile_{k}": spec.edge_features for k in range(spec.seen_projectiles)},
        "private": spec.private_features,
    }
    return tuple(f"{part}.{name}" for part, names in parts.items() for name in names)


def flat_observation(observation_M: GameObservation) -> Tensor:
    """MSF: all that the MLP sees from each seat."""
    return torch.cat((flatten_public(observation_M.named()), observation_M.private), dim=2)


def combination_count(spec: GameSpec) -> int:
    return math.prod(head.size for head in spec.heads)


def combinations(spec: GameSpec) -> Tensor:
    """CH int32: each discrete action's choices. As in `unravel_index`, the last varies fastest."""
    choices = (torch.arange(head.size, dtype=torch.int32) for head in spec.heads)
    return torch.cartesian_prod(*choices).view(-1, len(spec.heads))
