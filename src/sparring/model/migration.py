"""Brings the tensors of older weight files up to the present format."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.model.policy import Policy
from sparring.model.world_model import WorldModel


def from_format_1(tensors: dict[str, Tensor], policy: Policy) -> dict[str, Tensor]:
    """Its next-state heads had one hidden layer, fewer features and fewer events.

    The new features get no weight, the new layer is the identity, and the new events' logits are
    0. So every output that the file had stays exactly as it was.
    """
    if not isinstance(policy, WorldModel):
        return tensors
    tensors, joined, wanted = dict(tensors), policy.dynamics.joined, policy.state_dict()
    for head in ("dynamics.player", "dynamics.projectile"):
        first = tensors[f"{head}.0.weight"]
        features = first.shape[1] - joined
        added = first.new_zeros(len(first), wanted[f"{head}.0.weight"].shape[1] - first.shape[1])
        tensors[f"{head}.0.weight"] = torch.cat(
            (first[:, :features], added, first[:, features:]), dim=1
        )
        events = len(wanted[f"{head}.4.bias"]) - len(tensors[f"{head}.2.bias"])
        tensors[f"{head}.4.weight"] = F.pad(tensors[f"{head}.2.weight"], (0, 0, 0, events))
        tensors[f"{head}.4.bias"] = F.pad(tensors[f"{head}.2.bias"], (0, events))
        tensors[f"{head}.2.weight"] = torch.eye(len(first))
        tensors[f"{head}.2.bias"] = torch.zeros(len(first))
    return tensors
