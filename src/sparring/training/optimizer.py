"""The optimiser that both training stages use, and the averaging of their metrics."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sparring.core.progress import State
from sparring.model.networks.dynamics import masked_mean
from sparring.training.adam import Adam
from sparring.training.compiled.descent import Descent, descends
from sparring.training.muon import ITERATIONS, Muon, Spread
from sparring.training.ranks import ALONE, Ranks

OPTIMIZERS = ("adam", "muon")

Gradients = Sequence[Tensor | None]


class Trainable(Protocol):
    def parameters(self) -> Iterator[nn.Parameter]: ...

    def hidden_matrices(self) -> list[Tensor]: ...

    def bound_deviations(self) -> None: ...


class Optimizer:
    """Descends the mean of the workers' gradients, with its norm clipped.

    With `muon`, Adam is left with all but the hidden matrices.
    """

    def __init__(
        self,
        model: Trainable,
        max_norm: float,
        kind: str,
        ranks: Ranks = ALONE,
        iterations: int = ITERATIONS,
    ) -> None:
        self._parameters, self._max_norm, self._ranks = list(model.parameters()), max_norm, ranks
        hidden = model.hidden_matrices() if kind == "muon" else []
        rest = [each for each in self._parameters if not any(each is other for other in hidden)]
        self._muon, self._adam = Muon(hidden, iterations), Adam(rest)
        self._bound = model.bound_deviations
        self._compiled = descends(self._parameters, hidden)
        self._descents: dict[tuple[int, ...], Descent] = {}  # by the parameters with a gradient

    def gradients(self, loss: Tensor) -> Gradients:
        """Safe to call from several threads."""
        return torch.autograd.grad(loss, self._learning(), allow_unused=True)

    def ordered(self, grads: Mapping[Tensor, Tensor]) -> Gradients:
        """As `gradients` would give these, which go by parameter."""
        return [grads.get(each) for each in self._learning()]

    def step(self, shares: Sequence[Gradients], learning_rate: float, spread: Spread = map) -> None:
        learning = self._learning()
        if self._compiled:
            if self._ranks.size > 1:
                self._average(learning, shares)
                shares = [[each.grad for each in learning]]
            self._descend(learning, shares, learning_rate, spread)
        else:
            self._average(learning, shares)
            nn.utils.clip_grad_norm_(self._parameters, self._max_norm, foreach=True)
            self._adam.step(learning_rate)
            self._muon.step(learning_rate, spread)
        self._bound()

    def state(self) -> State:
        """Its own tensors, not copies. Adam has none for a parameter that has had no step."""
        return {
            "adam": {str(number): dict(each) for number, each in self._adam.moments.items()},
            "muon": list(self._muon.momenta.values()),
        }

    def load(self, state: State) -> None:
        """Takes copies, on the parameters' device."""
        self._descents.clear()
        self._adam.load({int(number): each for number, each in state["adam"].items()})
        for momentum, saved in zip(self._muon.momenta.values(), state["muon"], strict=True):
            momentum.copy_(saved)

    def _descend(
        self, learning: Sequence[Tensor], shares: Sequence[Gradients], rate: float, spread: Spread
    ) -> None:
        shares = [[g if g is None else g.contiguous() for g in share] for share in shares]
        grads = np.array(
            [[0 if g is None else g.data_ptr() for g in own] for own in shares], np.int64
        )
        has = grads.any(axis=0)
        used = [each for each, has_one in zip(learning, has.flat, strict=True) if has_one]
        if (key := tuple(map(id, used))) not in self._descents:
            self._descents[key] = Descent(used, self._adam, self._muon)
        self._descents[key].step(np.ascontiguousarray(grads[:, has]), self._max_norm, rate, spread)

    def _average(self, learning: Sequence[Tensor], shares: Sequence[Gradients]) -> None:
        """Over the shares and the ranks, into each parameter's `grad`."""
        for parameter in self._parameters:
            parameter.grad = None
        pairs = zip(learning, *shares, strict=True)
        used = [(each, parts) for each, *parts in pairs if any(p is not None for p in parts)]
        filled = (
            [torch.zeros_like(each) if p is None else p for p in parts] for each, parts in used
        )
        by_share = zip(*filled, strict=True)
        means = torch._foreach_div(functools.reduce(torch._foreach_add, by_share), len(shares))
        for (parameter, _), mean in zip(used, means, strict=True):
            parameter.grad = mean.contiguous()
        self._ranks.average_gradients(learning)

    def _learning(self) -> list[nn.Parameter]:
        return [parameter for parameter in self._parameters if parameter.requires_grad]


class Means:
    """Weighted means of tensors, left on their device until taken. Threads may add in any order."""

    def __init__(self) -> None:
        self._entries: list[tuple[str, Tensor | float, Tensor | float]] = []

    def add(self, values: Mapping[str, Tensor | float], weight: Tensor | float = 1.0) -> None:
        own = ((name, v.detach() if isinstance(v, Tensor) else v) for name, v in values.items())
        self._entries.extend([(name, value, weight) for name, value in own])

    def extend(self, other: "Means") -> None:
        self._entries += other._entries

    def add_masked(self, name: str, values: Tensor, mask: Tensor) -> None:
        self.add({name: masked_mean(values, mask)}, mask.sum())

    def take(self, ranks: Ranks = ALONE) -> dict[str, float]:
        """The means so far over all ranks, without those that had no weight. Starts afresh."""
        own = [(name, float(value), float(weight)) for name, value, weight in self._entries]
        self._entries.clear()
        groups: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for part in ranks.gather({"entries": own}):
            for name, value, weight in part["entries"]:
                if weight > 0:
                    groups[name].append((value, weight))
        return ranks.share({name: _mean(groups[name]) for name in sorted(groups)})


def _mean(pairs: list[tuple[float, float]]) -> float:
    if not all(math.isfinite(value) for value, _ in pairs):
        return math.nan
    return math.fsum(v * weight for v, weight in pairs) / math.fsum(weight for _, weight in pairs)
