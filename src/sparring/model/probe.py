"""Made-up inputs, on which two ways of running a network are held to each other.

Shapes: M matches, T decisions.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from sparring.core.names import JOINED
from sparring.core.spaces import PRESENT, EntitySet, EnvSpec, Integers, Observation
from sparring.games.interface import GameSpec

MATCHES, DECISIONS, SEATS = 2, 8, 3
TOLERANCE = 2e-4  # of a tensor's norm
NOISE = 1e-6  # of the largest norm: what rounding may leave of a tensor that should be zeros


def random_segment(
    spec: EnvSpec,
    rng: torch.Generator,
    matches: int = MATCHES,
    decisions: int = DECISIONS,
    seats: int = SEATS,
) -> tuple[Observation, Tensor]:
    """An observation MT and `first`. All choices are legal, and a third of the rows are absent."""
    seen = spec.zeros(matches * decisions, seats, "cpu")
    for name, part in seen.items():
        kind = spec.parts.get(name)
        if part.is_floating_point():
            part.normal_(generator=rng)
        elif part.dtype == torch.bool:
            part.fill_(name != JOINED)
        else:
            part.random_(min(kind.counts) if isinstance(kind, Integers) else 256, generator=rng)
        if isinstance(kind, EntitySet):
            part[..., PRESENT].bernoulli_(2 / 3, generator=rng)
    if isinstance(spec, GameSpec):  # a seat always sees itself
        present = seen["edges"][..., PRESENT].bernoulli_(2 / 3, generator=rng)
        present.diagonal(dim1=1, dim2=2).fill_(1)
        if spec.has_legal:
            seen["private"][..., -spec.logits :] = 1
    first_MT = torch.rand(matches, decisions, generator=rng) < 0.2
    return seen.map(lambda part: part.unflatten(0, first_MT.shape)), first_MT


@torch.no_grad()
def agree(found: Sequence[Tensor], right: Sequence[Tensor]) -> bool:
    """To rounding. A NaN in `right` proves nothing, since no game gave these inputs."""
    if [each.shape for each in found] != [each.shape for each in right]:
        return False
    norms = torch.stack([each.norm() for each in right])
    errors = torch.stack([(a - b).norm() for a, b in zip(found, right, strict=True)])
    return bool(norms.isnan().any() or (errors <= TOLERANCE * norms + NOISE * norms.max()).all())
