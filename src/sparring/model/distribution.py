"""The distribution over actions: an independent categorical or Gaussian for each head.

Shapes: N decisions, H heads, L logits of all heads, C logits of one head.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from sparring.core.spaces import Continuous, Head
from sparring.model.fused import softmax
from sparring.model.fused.entry import takes

Heads = Sequence[Head | Continuous]

# In units that put a head's bounds at -1 and 1. A clone of an exact expert must still explore.
LOG_DEVIATIONS = -3.0, 1.0
_LOG_ROOT_TAU = math.log(math.tau) / 2


class _Categorical:
    """With decisions last, a softmax over a few choices runs on whole vectors."""

    def __init__(self, log_probs_CN: Tensor) -> None:
        self.log_CN = log_probs_CN

    def sample(self, even_N: Tensor) -> Tensor:
        below_CN = self.log_CN.exp().cumsum(dim=0)  # its last may miss 1, and not be legal
        return (below_CN[:-1] <= even_N * below_CN[-1]).sum(dim=0)

    def likeliest(self) -> Tensor:
        return self.log_CN.max(dim=0).indices

    def log_prob(self, actions_N: Tensor) -> Tensor:
        return self.log_CN.gather(0, actions_N[None].long())[0]

    def entropy(self) -> Tensor:
        return -(self.log_CN.exp() * self.log_CN).sum(0)

    def divergence_from(self, reference: "_Categorical") -> Tensor:
        return (reference.log_CN.exp() * (reference.log_CN - self.log_CN)).sum(0)


class _Gaussian:
    """Actions are in the game's units, and densities in those of LOG_DEVIATIONS."""

    def __init__(self, logits_2N: Tensor, head: Continuous) -> None:
        self.mean_N, given_N = logits_2N[0], logits_2N[1].detach()
        # A plain clamp has no gradient at its bounds, so a deviation would never leave one.
        self.log_deviation_N = given_N.clamp(*LOG_DEVIATIONS) + (logits_2N[1] - given_N)
        self._centre, self._half = (head.high + head.low) / 2, (head.high - head.low) / 2

    def sample(self, even_N: Tensor) -> Tensor:
        normal_N = torch.special.ndtri(even_N.clamp(min=2**-25))
        return self.likeliest().addcmul(normal_N, self.log_deviation_N.exp(), value=self._half)

    def likeliest(self) -> Tensor:
        return self._centre + self._half * self.mean_N

    def log_prob(self, actions_N: Tensor) -> Tensor:
        normal_N = (actions_N - self.likeliest()) / (self._half * self.log_deviation_N.exp())
        return -0.5 * normal_N.square() - self.log_deviation_N - _LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return self.log_deviation_N + (0.5 + _LOG_ROOT_TAU)

    def divergence_from(self, reference: "_Gaussian") -> Tensor:
        log_ratio_N = reference.log_deviation_N - self.log_deviation_N
        apart_N = (reference.mean_N - self.mean_N) / self.log_deviation_N.exp()
        return ((2 * log_ratio_N).exp() + apart_N.square() - 1) / 2 - log_ratio_N


class ActionDistribution:
    """Every method gives NH. Actions are floats if any head is continuous."""

    def __init__(self, logits_NL: Tensor, heads: Heads) -> None:
        self._sizes, self._count = [head.size for head in heads], len(logits_NL)
        fused = _is_fused(logits_NL, heads)
        self._fused = softmax.normalise(logits_NL, self._sizes) if fused else None
        self._heads: list[Any]
        if self._fused is not None:
            self._heads = list(map(_Categorical, self._fused[0].split(self._sizes)))
        else:
            self._heads = [
                _Categorical(part.log_softmax(0))
                if isinstance(head, Head)
                else _Gaussian(part, head)
                for head, part in zip(
                    heads, logits_NL.t().contiguous().split(self._sizes), strict=True
                )
            ]

    def sample(self, rng: torch.Generator) -> Tensor:
        even_HN = torch.rand(len(self._heads), self._count, generator=rng, device=rng.device)
        return torch.stack([each.sample(even_N) for each, even_N in self._with(even_HN)], dim=1)

    def likeliest(self) -> Tensor:
        return torch.stack([each.likeliest() for each in self._heads], dim=1)

    def log_prob(self, actions_NH: Tensor) -> Tensor:
        if self._fused is not None:
            starts_H = torch.tensor([0, *itertools.accumulate(self._sizes[:-1])])
            return self._fused[0].gather(0, actions_NH.t().contiguous() + starts_H[:, None]).t()
        return torch.stack([each.log_prob(own_N) for each, own_N in self._with(actions_NH.t())]).t()

    def entropy(self) -> Tensor:
        if self._fused is not None:
            return self._fused[1].t()
        return torch.stack([each.entropy() for each in self._heads]).t()

    def divergence_from(self, reference: "ActionDistribution") -> Tensor:
        """KL(reference, self)."""
        return torch.stack(
            [own.divergence_from(its) for own, its in self._with(reference._heads)]
        ).t()

    def _with(self, others: Iterable[Any]) -> Iterable[tuple[Any, Any]]:
        return zip(self._heads, others, strict=True)


def draw(logits_L: Tensor, heads: Heads, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Actions H and their log probabilities H, for any leading dimensions."""
    shape = *logits_L.shape[:-1], len(heads)
    if _is_fused(logits_L, heads):
        even_HN = torch.rand(len(heads), math.prod(shape[:-1]), generator=rng, dtype=torch.float32)
        return softmax.choose(logits_L, [head.size for head in heads], even_HN)
    distribution = ActionDistribution(logits_L.flatten(0, -2), heads)
    actions_NH = distribution.sample(rng)
    return actions_NH.view(shape), distribution.log_prob(actions_NH).reshape(shape)


def only_legal(logits_L: Tensor, legal_L: Tensor) -> Tensor:
    """A continuous head's two are always marked legal."""
    return logits_L.where(legal_L, softmax.ILLEGAL)


def effective(heads: Heads, masks_H: Tensor, actions_H: Tensor) -> Tensor:
    """Which heads had an effect: an aim, for example, only has one on a release."""
    counted_H = masks_H.clone()
    for index, head in enumerate(heads):
        if head.only_when is not None:
            other, value = head.only_when
            counted_H[..., index] &= actions_H[..., other] == value
    return counted_H


def _is_fused(logits_L: Tensor, heads: Heads) -> bool:
    return takes(logits_L) and all(isinstance(head, Head) for head in heads)
