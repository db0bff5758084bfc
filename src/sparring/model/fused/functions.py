"""Functions of vectors, to float32's precision. All of them pass a NaN on."""

import math

from sparring.kernels.rule import inline_rule
from sparring.model.fused.vectors import (
    ELEMENTS,
    Pointer,
    Vector,
    exponent,
    if_less,
    load,
    local_square,
    power_of_two,
    rounded,
    store,
)

_LOG_TWO, _ROOT_TWO = math.log(2), math.sqrt(2)
_LOG_TWO_HIGH = 355 / 512  # has so few bits that its multiples are exact
_LIMIT = 87.0  # of a power of e that float32 holds


@inline_rule
def add_to(pointer: Pointer, vector: Vector, count: int) -> None:
    store(pointer, load(pointer, count) + vector, count)


@inline_rule
def load_column(first: Pointer, stride: int, count: int) -> Vector:
    """A float from each of `count` rows, ELEMENTS at most, and then zeros."""
    floats = local_square()
    store(floats, 0, ELEMENTS)
    for row in range(count):
        floats[row] = first[row * stride]
    return load(floats, ELEMENTS)


@inline_rule
def store_column(first: Pointer, stride: int, vector: Vector, count: int) -> None:
    floats = local_square()
    store(floats, vector, ELEMENTS)
    for row in range(count):
        first[row * stride] = floats[row]


@inline_rule
def exp(x: Vector) -> Vector:
    x = if_less(x, -_LIMIT, -_LIMIT, if_less(_LIMIT, x, _LIMIT, x))
    doublings = rounded(x * (1 / _LOG_TWO))
    rest = x - doublings * _LOG_TWO_HIGH - doublings * (_LOG_TWO - _LOG_TWO_HIGH)
    series = 1 / 6 + rest * (1 / 24 + rest * (1 / 120 + rest * (1 / 720)))
    return (1 + rest * (1 + rest * (1 / 2 + rest * series))) * power_of_two(doublings)


@inline_rule
def _log1p(x: Vector) -> Vector:
    """From -1/2 to 1."""
    ratio = x / (2 + x)
    square = ratio * ratio
    series = 1 / 7 + square * (1 / 9 + square * (1 / 11 + square * (1 / 13)))
    return 2 * ratio * (1 + square * (1 / 3 + square * (1 / 5 + square * series)))


@inline_rule
def log(x: Vector) -> Vector:
    """From 1e-37 to 1e37."""
    doublings = exponent(x * _ROOT_TWO)
    return doublings * _LOG_TWO + _log1p(x * power_of_two(0 - doublings) - 1)


@inline_rule
def softplus(x: Vector) -> Vector:
    return if_less(x, 0, 0, x) + _log1p(exp(if_less(x, 0, x, 0 - x)))


@inline_rule
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(0 - x))


@inline_rule
def silu_and_slope(x: Vector) -> tuple[Vector, Vector]:
    share = sigmoid(x)
    return x * share, share * (1 + x * (1 - share))
