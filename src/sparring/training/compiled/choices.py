"""The distribution over actions and its gradient, for a vector of decisions at a time.

They lie in a block with a vector for each logit. Whatever else is known of them is a row of floats
each, which is turned the same way.

Shapes: H action heads, L logits of all heads.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparring.core.spaces import Continuous, Observation
from sparring.kernels.rule import Array, inline_rule, rule
from sparring.model.distribution import LOG_DEVIATIONS
from sparring.model.fused.copies import clear
from sparring.model.fused.functions import add_to, exp, log
from sparring.model.fused.products import transpose
from sparring.model.fused.softmax import ILLEGAL
from sparring.model.fused.vectors import (
    ELEMENTS,
    Pointer,
    Vector,
    if_less,
    load,
    splat,
    store,
    total,
)
from sparring.model.networks.logits import MIRRORED, legal_columns, mirroring
from sparring.model.networks.policy import Policy

_LOG_ROOT_TAU = math.log(math.tau) / 2


class Scheme(NamedTuple):
    """A policy's heads, and what `Policy.final_logits` does."""

    starts: Array  # H + 1 bounds among the logits
    centres: Array  # (H,) of a continuous head's range
    halves: Array  # (H,) 0 for a categorical head
    deviations: Array  # (L,) the policy's own
    partners: Array  # (L,) the logit that a mirror puts in each one's place, or empty
    signs: Array  # (L,)
    marks: int  # columns of the part that tells of the mirror and the legal choices, or 0
    mirrored: int  # the column of the first
    legal: int  # the first column of the second, or -1
    log_deviations: tuple[float, float]  # the least and the most


class Choices:
    def __init__(self, policy: Policy, like: Observation) -> None:
        spec, mirror_LL = policy.spec, mirroring(policy.spec)
        self._name, legal = legal_columns(spec) or ("" if mirror_LL is None else "private", -1)
        mirror_LL = torch.ones(0, 1) if mirror_LL is None else mirror_LL + torch.eye(spec.logits)
        bounds = [(h.low, h.high) if isinstance(h, Continuous) else (0, 0) for h in spec.heads]
        self.deviations_L = policy.log_deviations_L
        self.scheme = Scheme(
            np.array([0, *itertools.accumulate(head.size for head in spec.heads)], np.int64),
            np.array([(high + low) / 2 for low, high in bounds], np.float32),
            np.array([(high - low) / 2 for low, high in bounds], np.float32),
            (torch.zeros(0) if self.deviations_L is None else self.deviations_L.detach()).numpy(),
            mirror_LL.abs().argmax(dim=1).numpy(),
            mirror_LL.sum(dim=1).numpy(),
            like[self._name].shape[-1] if self._name else 0,
            MIRRORED,
            legal,
            LOG_DEVIATIONS,
        )

    def marks(self, observation: Observation) -> Tensor | None:
        return observation[self._name].float() if self._name else None

    def room(self, more: int) -> Tensor:
        """For a block, and for `more` vectors after it."""
        return torch.zeros((block_vectors(self.scheme) + more) * ELEMENTS)


@inline_rule
def block_vectors(scheme: Scheme) -> int:
    """The logits, which become their logarithms; the probabilities, then gradients; the marks."""
    return int(2 * scheme.starts[len(scheme.starts) - 1] + scheme.marks)


@inline_rule
def at(block: Pointer, row: int) -> Vector:
    return load(block + row * ELEMENTS, ELEMENTS)


@inline_rule
def put(block: Pointer, row: int, vector: Vector) -> None:
    store(block + row * ELEMENTS, vector, ELEMENTS)


@inline_rule
def tally(block: Pointer, row: int, vector: Vector) -> None:
    add_to(block + row * ELEMENTS, vector, ELEMENTS)


@rule
def turn(block: Pointer, rows: Pointer, width: int, first: int, count: int) -> None:
    """`count` rows from `first` on, as `width` vectors that end in zeros."""
    if count < ELEMENTS:
        clear(block, width * ELEMENTS)
    transpose(block, ELEMENTS, rows + first * width, width, count, width)


@rule
def _mirror(scheme: Scheme, block: Pointer, mirrored: Vector) -> None:
    """It is its own inverse, and its own transpose."""
    for c in range(len(scheme.partners)):
        other = scheme.partners[c]
        if other >= c:
            own, theirs = at(block, c), at(block, other)
            put(block, c, if_less(0, mirrored, scheme.signs[c] * theirs, own))
            put(block, other, if_less(0, mirrored, scheme.signs[c] * own, theirs))


@rule
def read(
    scheme: Scheme, block: Pointer, outputs: Pointer, marks: Pointer, first: int, count: int
) -> None:
    """The final logits, from the actor's outputs."""
    heads = len(scheme.halves)
    width = scheme.starts[heads]
    turn(block, outputs, width, first, count)
    turn(block + 2 * width * ELEMENTS, marks, scheme.marks, first, count)
    if len(scheme.partners):
        _mirror(scheme, block, at(block, 2 * width + scheme.mirrored))
    for head in range(heads):
        if scheme.halves[head]:
            put(block, scheme.starts[head] + 1, splat(scheme.deviations[scheme.starts[head] + 1]))
    for c in range(width if scheme.legal >= 0 else 0):
        put(block, c, if_less(0, at(block, 2 * width + scheme.legal + c), at(block, c), ILLEGAL))


@rule
def write(
    scheme: Scheme, block: Pointer, by_outputs: Pointer, by_own: Pointer, first: int, count: int
) -> None:
    """The way back from `read`. It adds to the gradients of the policy's own deviations."""
    heads = len(scheme.halves)
    width = scheme.starts[heads]
    grads = block + width * ELEMENTS
    for c in range(width if scheme.legal >= 0 else 0):
        put(grads, c, if_less(0, at(block, 2 * width + scheme.legal + c), at(grads, c), 0))
    for head in range(heads):
        if scheme.halves[head]:
            by_own[scheme.starts[head] + 1] += total(at(grads, scheme.starts[head] + 1))
            put(grads, scheme.starts[head] + 1, splat(0))
    if len(scheme.partners):
        _mirror(scheme, grads, at(block, 2 * width + scheme.mirrored))
    transpose(by_outputs + first * width, width, grads, ELEMENTS, width, count)


@rule
def normalise(scheme: Scheme, block: Pointer, head: int) -> Vector:
    """Returns the entropy. A continuous head's deviation takes the place of a probability."""
    first, last = scheme.starts[head], scheme.starts[head + 1]
    probs = block + scheme.starts[len(scheme.halves)] * ELEMENTS
    if scheme.halves[head]:
        given, (least, most) = at(block, first + 1), scheme.log_deviations
        given = if_less(given, least, least, if_less(most, given, most, given))
        put(block, first + 1, given)
        put(probs, first + 1, exp(given))
        return given + (0.5 + _LOG_ROOT_TAU)
    top, sums, entropy = at(block, first), splat(0), splat(0)
    for c in range(first + 1, last):
        top = if_less(top, at(block, c), at(block, c), top)
    for c in range(first, last):
        odds = exp(at(block, c) - top)
        put(probs, c, odds)
        sums += odds
    shift, share = log(sums), 1 / sums
    for c in range(first, last):
        log_prob, prob = at(block, c) - top - shift, at(probs, c) * share
        put(block, c, log_prob)
        put(probs, c, prob)
        entropy -= prob * log_prob
    return entropy


@inline_rule
def _deviation(scheme: Scheme, block: Pointer, head: int) -> Vector:
    return at(block, scheme.starts[len(scheme.halves)] + scheme.starts[head] + 1)


@inline_rule
def _normal(scheme: Scheme, block: Pointer, head: int, action: Vector) -> Vector:
    plain = (action - scheme.centres[head]) / scheme.halves[head]
    return (plain - at(block, scheme.starts[head])) / _deviation(scheme, block, head)


@rule
def log_prob(scheme: Scheme, block: Pointer, head: int, action: Vector) -> Vector:
    first = scheme.starts[head]
    if scheme.halves[head]:
        normal = _normal(scheme, block, head, action)
        return -_LOG_ROOT_TAU - at(block, first + 1) - 0.5 * normal * normal
    found = at(block, first)
    for choice in range(1, scheme.starts[head + 1] - first):
        found = if_less(action, choice, found, at(block, first + choice))
    return found


@rule
def likeliest(scheme: Scheme, block: Pointer, head: int) -> Vector:
    first = scheme.starts[head]
    most, found = at(block, first), splat(0)
    if scheme.halves[head]:
        return scheme.centres[head] + scheme.halves[head] * most
    for choice in range(1, scheme.starts[head + 1] - first):
        own = at(block, first + choice)
        most, found = if_less(most, own, own, most), if_less(most, own, choice, found)
    return found


@rule
def sample(scheme: Scheme, block: Pointer, head: int, draw: Vector) -> Vector:
    """The draw is even, from 0 to 1, or for a continuous head normal."""
    first, width = scheme.starts[head], scheme.starts[len(scheme.halves)]
    if scheme.halves[head]:
        plain = at(block, first) + draw * _deviation(scheme, block, head)
        return scheme.centres[head] + scheme.halves[head] * plain
    below, found = splat(0), splat(0)
    for choice in range(scheme.starts[head + 1] - first):
        own = at(block, first + choice)
        found = if_less(own, ILLEGAL / 2, found, if_less(draw, below, found, choice))
        below += if_less(own, ILLEGAL / 2, 0, at(block, width + first + choice))
    return found


@rule
def pull(
    scheme: Scheme,
    block: Pointer,
    head: int,
    action: Vector,
    entropy: Vector,
    by: tuple[Vector, Vector],
) -> None:
    """Puts gradients in place of the probabilities, given those `by` log_prob and entropy."""
    first, (by_log_prob, by_entropy) = scheme.starts[head], by
    grads = block + scheme.starts[len(scheme.halves)] * ELEMENTS
    if scheme.halves[head]:
        normal = _normal(scheme, block, head, action)
        put(grads, first, by_log_prob * normal / _deviation(scheme, block, head))
        put(grads, first + 1, by_log_prob * (normal * normal - 1) + by_entropy)
        return
    for choice in range(scheme.starts[head + 1] - first):
        c = first + choice
        own = if_less(action, choice, 0, if_less(choice, action, 0, by_log_prob))
        put(grads, c, own - at(grads, c) * (by_log_prob + by_entropy * (at(block, c) + entropy)))


@rule
def diverge(scheme: Scheme, block: Pointer, reference: Pointer, head: int) -> Vector:
    """KL(reference, own), both normalised. Its gradient replaces the reference's probabilities."""
    first, width = scheme.starts[head], scheme.starts[len(scheme.halves)]
    if scheme.halves[head]:
        deviation = _deviation(scheme, block, head)
        ratio = _deviation(scheme, reference, head) / deviation
        apart = (at(block, first) - at(reference, first)) / deviation
        excess = ratio * ratio + apart * apart - 1
        put(reference, width + first, apart / deviation)
        put(reference, width + first + 1, 0 - excess)
        return 0.5 * excess - (at(reference, first + 1) - at(block, first + 1))
    found = splat(0)
    for c in range(first, scheme.starts[head + 1]):
        prob = at(reference, width + c)
        found += prob * (at(reference, c) - at(block, c))
        put(reference, width + c, at(block, width + c) - prob)
    return found
