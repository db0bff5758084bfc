"""From an actor's outputs to the logits that are played: mirroring, and the legal choices.

Shapes: L logits of all heads.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core.names import LEGAL
from sparring.core.spaces import Continuous, EnvSpec, Observation
from sparring.games.interface import GameSpec
from sparring.model.distribution import only_legal

MIRRORED = 0  # the private feature that says whether a seat sees its game in a mirror


def mirroring(spec: EnvSpec) -> Tensor | None:
    """LL: what a mirror adds to the logits. It negates a mean, and reverses a head's choices."""
    if not (isinstance(spec, GameSpec) and spec.mirrored_heads):
        return None
    blocks = [torch.eye(head.size) for head in spec.heads]
    for at, head in enumerate(spec.heads):
        if head.name in spec.mirrored_heads:
            negated = torch.tensor([[-1.0, 0], [0, 1]])
            blocks[at] = negated if isinstance(head, Continuous) else blocks[at].flip(0)
    mirror_LL: Tensor = torch.block_diag(*blocks)
    return mirror_LL - torch.eye(spec.logits)


def unmirrored(logits_L: Tensor, observation: Observation, mirroring_LL: Tensor) -> Tensor:
    mirrored_1 = observation["private"].narrow(-1, MIRRORED, 1)
    return logits_L + mirrored_1 * F.linear(logits_L, mirroring_LL)


def legal_columns(spec: EnvSpec) -> tuple[str, int] | None:
    """The part of an observation that marks the legal choices, and the first of their columns."""
    if isinstance(spec, GameSpec) and spec.has_legal:
        return "private", len(spec.private_features) - spec.logits
    return (LEGAL, 0) if spec.legal_masks else None


def masked(logits_L: Tensor, observation: Observation, spec: EnvSpec) -> Tensor:
    if (columns := legal_columns(spec)) is None:
        return logits_L
    name, first = columns
    if name == LEGAL:
        return only_legal(logits_L, observation[name])
    return only_legal(logits_L, observation[name].narrow(-1, first, spec.logits) != 0)
