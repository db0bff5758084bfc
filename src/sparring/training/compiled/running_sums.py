"""Sums along a rollout's decisions, which torch would need a few calls a decision for.

Shapes: M matches, T decisions, F features.
"""

import numpy as np
import torch
from torch import Tensor

from sparring.kernels.rule import Array
from sparring.model.fused.entry import entry, takes


def accumulate(values_MTF: Tensor, kept_MTF: Tensor, carried_MF: Tensor) -> None:
    """In place: each value gains what is carried, and the share `kept` of that is carried on."""
    if takes(values_MTF):
        kept_MTF = kept_MTF.float().expand_as(values_MTF).contiguous()
        _forward(values_MTF.numpy(), kept_MTF.numpy(), carried_MF.numpy())
        return
    for now_MF, kept_MF in zip(values_MTF.unbind(1), kept_MTF.unbind(1), strict=True):
        torch.mul(now_MF.add_(carried_MF), kept_MF, out=carried_MF)


def accumulate_back(values_MTF: Tensor, kept_MTF: Tensor) -> None:
    """In place: each value gains its share `kept` of the next one's sum."""
    if takes(values_MTF):
        _backward(values_MTF.numpy(), np.ascontiguousarray(kept_MTF.numpy()))
        return
    for t in reversed(range(values_MTF.shape[1] - 1)):
        values_MTF[:, t] += kept_MTF[:, t] * values_MTF[:, t + 1]


@entry
def _forward(values: Array, kept: Array, carried: Array) -> None:
    for m in range(values.shape[0]):
        for t in range(values.shape[1]):
            for f in range(values.shape[2]):
                values[m, t, f] += carried[m, f]
                carried[m, f] = values[m, t, f] * kept[m, t, f]


@entry
def _backward(values: Array, kept: Array) -> None:
    for m in range(values.shape[0]):
        for t in range(values.shape[1] - 2, -1, -1):
            for f in range(values.shape[2]):
                values[m, t, f] += kept[m, t, f] * values[m, t + 1, f]
