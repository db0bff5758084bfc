"""An observation as one vector, and an action as one number, for networks from elsewhere.

Shapes: M matches, S seats, J edges, F features, C combinations of choices, H action heads.
"""

import math

import torch
from torch import Tensor

from sparring.games.interface import EDGE_PRESENT, GameObservation, GameSpec
from sparring.model.layers.neighbourhood import neighbourhood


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


def flat_observation(observation_M: GameObservation, public: bool = False) -> Tensor:
    """MSF, as `flat_features` names them. Unless the game is `public`, the unseen is zeros."""
    tokens_MSF, edges_MSJF, private_MSF, _ = observation_M
    if not public:
        edges_MSJF = edges_MSJF.where(edges_MSJF[..., EDGE_PRESENT, None] != 0, 0)
    by_seat = (each[:, None].movedim(2, 0) for each in (tokens_MSF, edges_MSJF))
    flat_MSF = torch.cat((neighbourhood(*by_seat)[:, :, 0].transpose(0, 1), private_MSF), dim=2)
    if not public:
        seats, token = tokens_MSF.shape[1:]
        others_SS = ~torch.eye(seats, dtype=torch.bool, device=flat_MSF.device)
        seen_MSS = others_SS & (edges_MSJF[:, :, :seats, EDGE_PRESENT] != 0)
        nearest_MSF = flat_MSF[..., token : 2 * token + edges_MSJF.shape[3]]
        nearest_MSF.masked_fill_(~seen_MSS.any(dim=2, keepdim=True), 0)
    return flat_MSF


def combination_count(spec: GameSpec) -> int:
    return math.prod(head.size for head in spec.heads)


def combinations(spec: GameSpec) -> Tensor:
    """CH int32: each discrete action's choices. As in `unravel_index`, the last varies fastest."""
    choices = (torch.arange(head.size, dtype=torch.int32) for head in spec.heads)
    return torch.cartesian_prod(*choices).view(-1, len(spec.heads))
