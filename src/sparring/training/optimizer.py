"""The optimiser that both training stages use, and the averaging of their metrics."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn


class Optimizer:
    """Adam, with the gradient's norm clipped."""

    def __init__(self, model: nn.Module, max_norm: float) -> None:
        self._parameters, self._max_norm = list(model.parameters()), max_norm
        self._adam = torch.optim.Adam(self._parameters, betas=(0.9, 0.99), eps=1e-7, fused=True)

    def descend(self, loss: Tensor, learning_rate: float) -> None:
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, self._max_norm, foreach=True)
        self._adam.step()


class Means:
    """Weighted means of tensors, left on their device until they are taken."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor | float] = defaultdict(float)
        self._weights: dict[str, Tensor | float] = defaultdict(float)

    def add(self, values: Mapping[str, Tensor], weight: Tensor | float = 1.0) -> None:
        for name, value in values.items():
            self._sums[name] = self._sums[name] + value.detach() * weight
            self._weights[name] = self._weights[name] + weight

    def take(self) -> dict[str, float]:
        """The means so far, without those that had no weight. Starts afresh."""
        means = {
            name: float(total / self._weights[name])
            for name, total in self._sums.items()
            if self._weights[name] > 0
        }
        self._sums.clear()
        self._weights.clear()
        return means
