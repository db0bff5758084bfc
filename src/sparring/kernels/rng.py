"""Counter-based random numbers: a draw depends on its key alone, never on threads or batch size."""

import math
from typing import Any, TypeAlias

import numpy as np

from sparring.kernels.rule import f32, inline_rule, python_form
from sparring.kernels.scalar import ONE, TAU, TWO, cos, log, sin

Key: TypeAlias = Any  # 64 unsigned bits

# SplitMix64's constants.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


@inline_rule
def fork(key: Key, counter: int) -> Key:
    """An independent key for each counter."""
    bits = np.uint64(key) + _STEP * np.uint64(counter + 1)
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))


@python_form(fork)
def _fork_without_overflow(key: Key, counter: int) -> Key:
    bits = (int(key) + int(_STEP) * (int(counter) + 1)) % 2**64
    for shift, factor in ((30, _FIRST), (27, _SECOND)):
        bits = (bits ^ bits >> shift) * int(factor) % 2**64
    return np.uint64(bits ^ bits >> 31)


@inline_rule
def decision_key(seed: int, match: int, clock: int) -> Key:
    """The key of one decision. `clock` counts a match's decisions, on through its restarts."""
    return fork(fork(fork(0, seed), match), clock)


@inline_rule
def uniform(key: Key, counter: int) -> float:
    """From 0 up to, but never, 1."""
    return f32(np.int32(fork(key, counter) >> np.uint64(40))) * f32(1 / 16777216)


@inline_rule
def below(key: Key, counter: int, bound: int) -> int:
    """A whole number from 0 to `bound` - 1."""
    return int((np.int64(fork(key, counter) >> np.uint64(40)) * bound) >> 24)


@inline_rule
def normal_pair(key: Key) -> tuple[float, float]:
    """Two independent draws of mean 0 and standard deviation 1."""
    radius, angle = math.sqrt(-TWO * log(ONE - uniform(key, 0))), TAU * uniform(key, 1)
    return radius * cos(angle), radius * sin(angle)
