"""The distribution over actions: one independent categorical choice for each head.

Shapes: N decisions, H heads, L logits of all heads, C choices of one head.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from sparring.games.interface import Head
from sparring.model.fused import softmax
from sparring.model.fused.entry import takes


class ActionDistribution:
    def __init__(self, logits_NL: Tensor, heads: Sequence[Head]) -> None:
        self._sizes = [head.size for head in heads]
        self._compiled = softmax.normalise(logits_NL, self._sizes) if takes(logits_NL) else None
        if self._compiled is None:
            # With decisions last, a softmax over a few choices runs on whole vectors.
            parts = logits_NL.t().contiguous().split(self._sizes)
            self.log_probs_CN = [part.log_softmax(dim=0) for part in parts]
        else:
            self.log_probs_CN = list(self._compiled[0].split(self._sizes))

    def sample(self, generator: torch.Generator) -> Tensor:
        """Actions NH."""
        heads, decisions = len(self.log_probs_CN), self.log_probs_CN[0].shape[1]
        draws_HN = torch.rand(heads, decisions, generator=generator, device=generator.device)
        chosen = [
            (log_CN[:-1].exp().cumsum(dim=0) <= draw_N).sum(dim=0)
            for log_CN, draw_N in zip(self.log_probs_CN, draws_HN, strict=True)
        ]
        return torch.stack(chosen, dim=1)

    def likeliest(self) -> Tensor:
        """Actions NH."""
        return torch.stack([log_CN.max(dim=0).indices for log_CN in self.log_probs_CN], dim=1)

    def log_prob(self, actions_NH: Tensor) -> Tensor:
        """NH."""
        if self._compiled is not None:
            starts_H = torch.tensor([0, *itertools.accumulate(self._sizes[:-1])])
            return self._compiled[0].gather(0, actions_NH.t().contiguous() + starts_H[:, None]).t()
        pairs = zip(self.log_probs_CN, actions_NH.t().long(), strict=True)
        return torch.cat([log_CN.gather(0, action_N[None]) for log_CN, action_N in pairs]).t()

    def entropy(self) -> Tensor:
        """NH."""
        if self._compiled is not None:
            return self._compiled[1].t()
        return torch.stack([-(log_CN.exp() * log_CN).sum(0) for log_CN in self.log_probs_CN]).t()

    def divergence_from(self, reference: "ActionDistribution") -> Tensor:
        """KL(reference, self), NH."""
        pairs = zip(reference.log_probs_CN, self.log_probs_CN, strict=True)
        return torch.stack(
            [(ref_CN.exp() * (ref_CN - own_CN)).sum(0) for ref_CN, own_CN in pairs]
        ).t()


def draw(logits_L: Tensor, heads: Sequence[Head], rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Actions H and their log probabilities H, for any leading dimensions."""
    shape = *logits_L.shape[:-1], len(heads)
    if takes(logits_L):
        size = len(heads), math.prod(shape[:-1])
        draws_HN = torch.rand(size, generator=rng, dtype=torch.float32)
        return softmax.choose(logits_L, [head.size for head in heads], draws_HN)
    choices = ActionDistribution(logits_L.flatten(0, -2), heads)
    actions_NH = choices.sample(rng)
    return actions_NH.view(shape), choices.log_prob(actions_NH).reshape(shape)


def effective(heads: Sequence[Head], masks_H: Tensor, actions_H: Tensor) -> Tensor:
    """Which heads had an effect: an aim, for example, only has one on a release."""
    counted_H = masks_H.clone()
    for index, head in enumerate(heads):
        if head.only_when is not None:
            other, value = head.only_when
            counted_H[..., index] &= actions_H[..., other] == value
    return counted_H
