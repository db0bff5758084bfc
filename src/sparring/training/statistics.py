"""Keeps a policy's running statistics up to date, and the same on every rank.

Shapes: M matches, T decisions, S seats.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from sparring.core.spaces import Observation
from sparring.model.layers.normaliser import Moments
from sparring.model.networks.policy import Policy
from sparring.training.ranks import Ranks


def has_observed(policy: Policy) -> bool:
    """True of a policy that keeps no statistics, too."""
    kept = [each for each in policy.modules() if isinstance(each, Moments)]
    return not kept or any(each.totals_3F[0, 0] for each in kept)


@torch.no_grad()
def observe(policy: Policy, observations: Sequence[Observation], ranks: Ranks) -> None:
    """Take in one batch of each of this rank's workers."""
    found = [policy.statistics(each) for each in observations]
    totals = _summed([[totals for _, totals in pairs] for pairs in found], ranks)
    for (moments, _), total in zip(found[0], totals, strict=True):
        moments.add(total)


def observe_returns(policy: Policy, returns: Sequence[Tensor], ranks: Ranks) -> None:
    """Each worker's are flat."""
    assert policy.reward_scale is not None
    own = [[torch.stack((torch.ones_like(r).sum(), r.square().sum()))] for r in returns]
    policy.reward_scale.totals_2.add_(_summed(own, ranks)[0].to(policy.device))


def _summed(by_worker: Sequence[Sequence[Tensor]], ranks: Ranks) -> Sequence[Tensor]:
    """In the workers' order, so that it does not matter which rank has which."""
    everyones = ranks.interleaved(by_worker)
    totals = [torch.stack([t.cpu() for t in each]).sum(0) for each in zip(*everyones, strict=True)]
    shared: Sequence[Tensor] = ranks.share({"totals": totals})["totals"]
    return shared
