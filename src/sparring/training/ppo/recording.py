"""Copies what a game shows into a rollout, with one call for all of its tensors.

Shapes: M matches, T decisions.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sparring.model.fused.transfers import Transfer


def recorder(stored_MT: Sequence[Tensor], shown_M: Sequence[Tensor]) -> Callable[[int], object]:
    """The call takes the decision's number."""
    if shown_M[0].is_cpu:
        return functools.partial(Transfer(zip(stored_MT, shown_M, strict=True), timed=True), None)
    slots = list(zip(*(each.unbind(1) for each in stored_MT), strict=True))
    return lambda t: torch._foreach_copy_(slots[t], list(shown_M))


def copier(to: Tensor, of: Tensor) -> Callable[[], object]:
    """Of a few flags. Unlike torch, numpy keeps the GIL for so little work."""
    if to.is_cpu:
        return functools.partial(to.numpy().__setitem__, slice(None), of.numpy())
    return functools.partial(to.copy_, of)
