"""The distribution over actions: an independent categorical or Gaussian for each head.

Shapes: N decisions, H heads, L logits of all heads, C logits of one head.
"""

import functools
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
    """One head. With decisions last, a softmax over a few choices runs on whole vectors."""

    def __init__(self, log_probs_CN: Tensor) -> None:
        self.log_CN, self.heads = log_probs_CN, 1

    def sample(self, even_1N: Tensor) -> Tensor:
        below_CN = self.log_CN.exp().cumsum(dim=0)  # its last may miss 1, and not be legal
        return (below_CN[:-1] <= even_1N * below_CN[-1]).sum(dim=0, keepdim=True)

    def likeliest(self) -> Tensor:
        return self.log_CN.max(dim=0, keepdim=True).indices

    def log_prob(self, actions_1N: Tensor) -> Tensor:
        return self.log_CN.gather(0, actions_1N.long())

    def entropy(self) -> Tensor:
        return -(self.log_CN.exp() * self.log_CN).sum(0, keepdim=True)

    def divergence_from(self, reference: "_Categorical") -> Tensor:
        return (reference.log_CN.exp() * (reference.log_CN - self.log_CN)).sum(0, keepdim=True)


class _Gaussians:
    """G heads with the same bounds.

    Actions are in the game's units, and densities in those of LOG_DEVIATIONS.
    """

    def __init__(self, logits_LN: Tensor, low: float, high: float) -> None:
        self.mean_GN, given_GN = torch.unflatten(logits_LN, 0, (-1, 2)).unbind(1)
        self.log_deviation_GN = given_GN.detach().clamp(*LOG_DEVIATIONS)
        if given_GN.requires_grad:
            # A plain clamp has no gradient at its bounds, so a deviation would never leave one.
            self.log_deviation_GN = self.log_deviation_GN + (given_GN - given_GN.detach())
        self._centre, self._half, self.heads = (high + low) / 2, (high - low) / 2, len(given_GN)

    def sample(self, even_GN: Tensor) -> Tensor:
        normal_GN = normal_of(even_GN)
        return self.likeliest().addcmul(normal_GN, self.log_deviation_GN.exp(), value=self._half)

    def likeliest(self) -> Tensor:
        plain = (self._centre, self._half) == (0, 1)
        return self.mean_GN if plain else self._centre + self._half * self.mean_GN

    def log_prob(self, actions_GN: Tensor) -> Tensor:
        normal_GN = (actions_GN - self.likeliest()) / self.log_deviation_GN.exp()
        lost_GN = self.log_deviation_GN.addcmul(normal_GN, normal_GN, value=0.5 / self._half**2)
        return -_LOG_ROOT_TAU - lost_GN

    def entropy(self) -> Tensor:
        return self.log_deviation_GN + (0.5 + _LOG_ROOT_TAU)

    def divergence_from(self, reference: "_Gaussians") -> Tensor:
        log_ratio_GN = reference.log_deviation_GN - self.log_deviation_GN
        apart_GN = (reference.mean_GN - self.mean_GN) / self.log_deviation_GN.exp()
        return ((2 * log_ratio_GN).exp() + apart_GN.square() - 1) / 2 - log_ratio_GN


class ActionDistribution:
    """Every method gives NH. Actions are floats if any head is continuous."""

    def __init__(self, logits_NL: Tensor, heads: Heads) -> None:
        self._sizes, self._count = [head.size for head in heads], len(logits_NL)
        fused = _is_fused(logits_NL, heads)
        self._fused = softmax.normalise(logits_NL, self._sizes) if fused else None
        self._groups: list[Any]
        if self._fused is not None:
            self._groups = list(map(_Categorical, self._fused[0].split(self._sizes)))
        else:
            bounds, sizes = _grouped(tuple(heads))
            self._groups = [
                _Gaussians(part, *own) if own else _Categorical(part.log_softmax(0))
                for own, part in zip(bounds, logits_NL.t().contiguous().split(sizes), strict=True)
            ]

    def sample(self, rng: torch.Generator) -> Tensor:
        even_HN = torch.rand(len(self._sizes), self._count, generator=rng, device=rng.device)
        return self.quantile(even_HN)

    def quantile(self, even_HN: Tensor) -> Tensor:
        """The actions that these even draws, from 0 to 1, stand for."""
        return torch.cat([each.sample(own).t() for each, own in self._with(even_HN)], dim=1)

    def likeliest(self) -> Tensor:
        return torch.cat([each.likeliest().t() for each in self._groups], dim=1)

    def log_prob(self, actions_NH: Tensor) -> Tensor:
        if self._fused is not None:
            starts_H = torch.tensor([0, *itertools.accumulate(self._sizes[:-1])])
            return self._fused[0].gather(0, actions_NH.t().contiguous() + starts_H[:, None]).t()
        return torch.cat([each.log_prob(own) for each, own in self._with(actions_NH.t())]).t()

    def entropy(self) -> Tensor:
        if self._fused is not None:
            return self._fused[1].t()
        return torch.cat([each.entropy() for each in self._groups]).t()

    def divergence_from(self, reference: "ActionDistribution") -> Tensor:
        """KL(reference, self)."""
        pairs = zip(self._groups, reference._groups, strict=True)
        return torch.cat([own.divergence_from(its) for own, its in pairs]).t()

    def _with(self, rows_HN: Tensor) -> Iterable[tuple[Any, Tensor]]:
        return zip(self._groups, rows_HN.split([each.heads for each in self._groups]), strict=True)


@functools.cache
def _grouped(heads: Heads) -> tuple[list[tuple[float, float] | None], list[int]]:
    """Each group's bounds, if it is continuous, and its number of logits."""
    bounds: list[tuple[float, float] | None] = []
    sizes: list[int] = []
    for head in heads:
        own = (head.low, head.high) if isinstance(head, Continuous) else None
        if not (own and bounds[-1:] == [own]):
            bounds, sizes = [*bounds, own], [*sizes, 0]
        sizes[-1] += head.size
    return bounds, sizes


def draw(logits_L: Tensor, heads: Heads, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Actions H and their log probabilities H, for any leading dimensions."""
    shape = *logits_L.shape[:-1], len(heads)
    if _is_fused(logits_L, heads):
        even_HN = torch.rand(len(heads), math.prod(shape[:-1]), generator=rng, dtype=torch.float32)
        return softmax.choose(logits_L, [head.size for head in heads], even_HN)
    distribution = ActionDistribution(logits_L.flatten(0, -2), heads)
    actions_NH = distribution.sample(rng)
    return actions_NH.view(shape), distribution.log_prob(actions_NH).reshape(shape)


def normal_of(even: Tensor) -> Tensor:
    normal: Tensor = torch.special.ndtri(even.clamp(min=2**-25))
    return normal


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
