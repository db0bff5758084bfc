"""A trained network, in plain Python. An export adds its weights and `logits` below."""

import math
from collections.abc import Callable
from operator import add, mul

Vector = list[float]

_numbers: list[Vector] = []
_matrices: list[list[tuple[float, Vector]]] = []  # each row's bias and weights
_memory: dict[int, tuple[list[Vector], list[Vector]]] = {}
_waiting: list[Vector] = []


def forget() -> None:
    """Before each round."""
    _memory.clear()
    _waiting.clear()


def _delayed(logits: Vector, delay: int) -> Vector:
    """Those of so many decisions ago, or else the round's first."""
    _waiting.extend([logits] * (delay + 1 - len(_waiting)))
    return _waiting.pop(0)


def _vector(given: Vector, size: int) -> Vector:
    assert len(given) == size
    return given


def _linear(x: Vector, matrix: int) -> Vector:
    return [sum(map(mul, weights, x), bias) for bias, weights in _matrices[matrix]]


def _relu(x: Vector) -> Vector:
    return [each if each > 0.0 else 0.0 for each in x]


def _each(x: Vector, function: Callable[[float], float]) -> Vector:
    return list(map(function, x))


def _tanh(x: float) -> float:
    return math.tanh(x)


def _sigmoid(x: float) -> float:
    return 0.5 + 0.5 * math.tanh(0.5 * x)


def _silu(x: float) -> float:
    return x * _sigmoid(x)


def _gelu(x: float) -> float:
    return 0.5 * x * (1.0 + math.erf(x / math.sqrt(2.0)))


def _add(a: Vector, b: Vector) -> Vector:
    return list(map(add, a, b))


def _mul(a: Vector, b: Vector) -> Vector:
    return list(map(mul, a, b))


def _layer_norm(x: Vector, gains: int, shifts: int, eps: float) -> Vector:
    mean = sum(x) / len(x)
    x = [each - mean for each in x]
    scale = 1.0 / math.sqrt(sum(map(mul, x, x)) / len(x) + eps)
    return _add(_mul([each * scale for each in x], _numbers[gains]), _numbers[shifts])


def _mamba2(x: Vector, own: int, inner: int, size: int, eps: float) -> Vector:
    """Between Mamba2's two projections. Its five arrays of weights begin at `own`."""
    taps, mixed, step_biases, rates, skips = _numbers[own : own + 5]
    channels, head_size = len(mixed), inner // len(rates)
    length = len(taps) // channels
    if own not in _memory:
        _memory[own] = [[0.0] * channels] * length, [[0.0] * size] * inner
    window, state = _memory[own]
    window[:] = *window[1:], x[inner : inner + channels]
    for age, inputs in enumerate(window):
        mixed = _add(mixed, _mul(inputs, taps[age::length]))
    mixed = _each(mixed, _silu)
    writes, reads, y = mixed[inner : inner + size], mixed[inner + size :], []
    for head, rate in enumerate(rates):
        raw = x[inner + channels + head] + step_biases[head]
        step = raw if raw > 20.0 else math.log1p(math.exp(raw))
        decay = math.exp(step * rate)
        for at in range(head * head_size, (head + 1) * head_size):
            given = step * mixed[at]
            state[at] = [
                decay * old + given * new for old, new in zip(state[at], writes, strict=True)
            ]
            y.append(sum(map(mul, state[at], reads), skips[head] * mixed[at]) * _silu(x[at]))
    scale = 1.0 / math.sqrt(sum(map(mul, y, y)) / inner + eps)
    return [each * scale for each in y]
