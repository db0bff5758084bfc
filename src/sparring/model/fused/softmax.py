"""Each head's softmax, with a vector's elements across decisions, since a head's choices are few.

Shapes: N decisions, H heads, L logits of all heads. `starts` has H + 1 bounds among the logits.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.kernels.rule import Array, rule
from sparring.model.fused.entry import Floats, entry
from sparring.model.fused.functions import exp, log
from sparring.model.fused.products import transpose
from sparring.model.fused.vectors import (
    ELEMENTS,
    Pointer,
    Vector,
    floats_at,
    flush_denormals,
    if_less,
    load,
    restore_mode,
    splat,
    store,
)

ILLEGAL = -1e9  # the logit of a choice that may not be made


def normalise(logits_NL: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Log probabilities LN, and entropies HN."""
    starts = _starts(logits_NL, sizes)
    log_probs_LN, entropies_HN = _Normalise.apply(logits_NL.contiguous(), starts)
    return log_probs_LN, entropies_HN


def choose(logits_L: Tensor, sizes: Sequence[int], draws_HN: Tensor) -> tuple[Tensor, Tensor]:
    """Actions H and their log probabilities H, from even draws between 0 and 1."""
    shape, starts = (*logits_L.shape[:-1], len(sizes)), _starts(logits_L, sizes)
    actions, log_probs = np.empty(shape, np.int64), np.empty(shape, np.float32)
    room, logits_L = Floats((starts[-1] + 1) * ELEMENTS), logits_L.contiguous()
    flat = (each.reshape(-1, len(sizes)) for each in (actions, log_probs))
    _choose(starts, logits_L.data_ptr(), draws_HN.data_ptr(), room.data_ptr(), *flat)
    return torch.from_numpy(actions), torch.from_numpy(log_probs)


def _starts(logits_L: Tensor, sizes: Sequence[int]) -> Array:
    if logits_L.shape[-1] != sum(sizes):
        raise ValueError(f"{logits_L.shape[-1]} logits do not split into heads of {sizes}")
    return np.array([0, *itertools.accumulate(sizes)], np.int64)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits_NL: Tensor, starts: Array) -> tuple[Tensor, Tensor]:
        count, width = logits_NL.shape
        found = logits_NL.new_empty(width, count), logits_NL.new_empty(len(starts) - 1, count)
        room = Floats(width * ELEMENTS)
        _forward(starts, count, *(each.data_ptr() for each in (logits_NL, *found, room)))
        ctx.save_for_backward(*found)
        ctx.starts = starts
        return found

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        width, count = grads[0].shape
        out_NL, room = grads[0].new_empty(count, width), Floats(width * ELEMENTS)
        tensors = out_NL, *ctx.saved_tensors, *map(Tensor.contiguous, grads), room
        _backward(ctx.starts, count, tuple(each.data_ptr() for each in tensors))
        return out_NL, None


@rule
def _log_softmax(block: Pointer, first: int, last: int) -> Vector:
    """In place, on one head's vectors. Returns the entropy."""
    most, sums, weighted = load(block + first * ELEMENTS, ELEMENTS), splat(0), splat(0)
    for c in range(first + 1, last):
        logit = load(block + c * ELEMENTS, ELEMENTS)
        most = if_less(most, logit, logit, most)
    for c in range(first, last):
        logit = load(block + c * ELEMENTS, ELEMENTS) - most
        odds = exp(logit)
        sums, weighted = sums + odds, weighted + odds * logit
    shift = log(sums)
    for c in range(first, last):
        store(block + c * ELEMENTS, load(block + c * ELEMENTS, ELEMENTS) - most - shift, ELEMENTS)
    return shift - weighted / sums


@entry
def _forward(starts: Array, n: int, logits: int, log_probs: int, entropies: int, room: int) -> None:
    mode, width, block = flush_denormals(), starts[-1], floats_at(room)
    for i in range(0, n, ELEMENTS):
        count = min(n - i, ELEMENTS)
        transpose(block, ELEMENTS, floats_at(logits) + i * width, width, count, width)
        for head in range(len(starts) - 1):
            entropy = _log_softmax(block, starts[head], starts[head + 1])
            store(floats_at(entropies) + (head * n + i), entropy, count)
        for c in range(width):
            store(floats_at(log_probs) + (c * n + i), load(block + c * ELEMENTS, ELEMENTS), count)
    restore_mode(mode)


@entry
def _backward(starts: Array, n: int, addresses: tuple[int, ...]) -> None:
    out, log_probs, entropies, by_log_probs, by_entropies, room = addresses
    mode, width, block = flush_denormals(), starts[-1], floats_at(room)
    for i in range(0, n, ELEMENTS):
        count = min(n - i, ELEMENTS)
        for head in range(len(starts) - 1):
            entropy = load(floats_at(entropies) + (head * n + i), count)
            by_entropy, sums = load(floats_at(by_entropies) + (head * n + i), count), splat(0)
            for c in range(starts[head], starts[head + 1]):
                sums += load(floats_at(by_log_probs) + (c * n + i), count)
            for c in range(starts[head], starts[head + 1]):
                log_prob = load(floats_at(log_probs) + (c * n + i), count)
                shared = exp(log_prob) * (sums + by_entropy * (log_prob + entropy))
                own = load(floats_at(by_log_probs) + (c * n + i), count)
                store(block + c * ELEMENTS, own - shared, ELEMENTS)
        transpose(floats_at(out) + i * width, width, block, ELEMENTS, width, count)
    restore_mode(mode)


@entry
def _choose(
    starts: Array, logits: int, draws: int, room: int, actions: Array, log_probs: Array
) -> None:
    mode, width, block, n = flush_denormals(), starts[-1], floats_at(room), len(actions)
    for i in range(0, n, ELEMENTS):
        count, chosen = min(n - i, ELEMENTS), block + width * ELEMENTS
        transpose(block, ELEMENTS, floats_at(logits) + i * width, width, count, width)
        for head in range(len(starts) - 1):
            _log_softmax(block, starts[head], starts[head + 1])
            draw, below, passed = load(floats_at(draws) + (head * n + i), count), splat(0), splat(0)
            for c in range(starts[head], starts[head + 1] - 1):
                below += exp(load(block + c * ELEMENTS, ELEMENTS))
                passed += if_less(draw, below, 0, 1)
            store(chosen, passed, ELEMENTS)
            for element in range(count):
                own, action = block + (starts[head] * ELEMENTS + element), int(chosen[element])
                while own[action * ELEMENTS] < ILLEGAL / 2:  # only rounding leads here
                    action = (action or starts[head + 1] - starts[head]) - 1
                actions[i + element, head] = action
                log_probs[i + element, head] = own[action * ELEMENTS]
    restore_mode(mode)
