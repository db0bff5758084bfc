"""Float32 mathematics for rules.

Trigonometry and the logarithm are written out, because the libraries' versions widen to 64 bits on
CUDA and differ in the last bit from one platform to the next. Errors are below 1e-6.
`clamp`, `length`, `flag`, `squash`, `wrap` and `atan2` take vectors too.
"""

import math

import numpy as np

from sparring.kernels.rule import f32, inline_rule, python_form, rule
from sparring.kernels.simd import anywhere, round_down, where

ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
TINY, HUGE = f32(1e-12), f32(1e9)
PI, HALF_PI, QUARTER_PI, TAU = f32(math.pi), f32(math.pi / 2), f32(math.pi / 4), f32(math.tau)
_TAN_EIGHTH_PI = f32(math.tan(math.pi / 8))
_ROOT_TWO, _LOG_TWO = f32(math.sqrt(2)), f32(math.log(2))


@inline_rule
def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@inline_rule
def length(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y)


@python_form(length)
def _length_in_the_same_bits(x: float, y: float) -> float:
    root: float = np.sqrt(x * x + y * y)
    return root


@inline_rule
def floor(value: float) -> int:
    return int(math.floor(value))  # noqa: RUF046 - on CUDA it is a float


@inline_rule
def flag(condition: bool) -> float:
    return where(condition, ONE, ZERO)


@inline_rule
def squash(value: float, scale: float) -> float:
    """Map onto -1 to 1, with half of that range spent within `scale` of zero."""
    return value / (abs(value) + scale)


@inline_rule
def nearest_image(offset: float, period: float) -> float:
    """The equivalent offset closest to zero, on an axis that repeats every `period`."""
    return offset - period * f32(floor(offset / period + HALF))


@inline_rule
def wrap(value: float, period: float) -> float:
    """The equivalent value from 0 up to, but never, `period`."""
    outside = (value < ZERO) | (value >= period)
    if not anywhere(outside):
        return value
    moved = value - period * round_down(value / period)
    inside = (moved >= ZERO) & (moved < period)  # but for rounding
    return where(outside, where(inside, moved, ZERO), value)


@inline_rule
def log(value: float) -> float:
    """The natural logarithm, of a value from TINY to HUGE."""
    value, doublings = clamp(value, TINY, HUGE), ZERO
    while value > _ROOT_TWO:
        value, doublings = value * HALF, doublings + ONE
    while value < HALF * _ROOT_TWO:
        value, doublings = value * TWO, doublings - ONE
    ratio = (value - ONE) / (value + ONE)
    square = ratio * ratio
    series = ONE + square * (f32(1 / 3) + square * (f32(1 / 5) + square * f32(1 / 7)))
    return doublings * _LOG_TWO + TWO * ratio * series


@inline_rule
def atan2(y: float, x: float) -> float:
    ratio = min(abs(x), abs(y)) / max(max(abs(x), abs(y)), TINY)
    steep = ratio > _TAN_EIGHTH_PI
    base, ratio = where(steep, (QUARTER_PI, (ratio - ONE) / (ratio + ONE)), (ZERO, ratio))
    square = ratio * ratio
    series = f32(1 / 9) - square * (f32(1 / 11) - square * f32(1 / 13))
    series = f32(1 / 3) - square * (f32(1 / 5) - square * (f32(1 / 7) - square * series))
    angle = base + ratio * (ONE - square * series)
    angle = where(abs(y) > abs(x), HALF_PI - angle, angle)
    angle = where(x < ZERO, PI - angle, angle)
    return where(y < ZERO, -angle, angle)


@rule
def sin(angle: float) -> float:
    x = nearest_image(angle, TAU)
    if abs(x) > HALF_PI:
        x = (PI if x > ZERO else -PI) - x
    square = x * x
    series = f32(1 / 5040) - square * (f32(1 / 362880) - square * f32(1 / 39916800))
    return x * (ONE - square * (f32(1 / 6) - square * (f32(1 / 120) - square * series)))


@inline_rule
def cos(angle: float) -> float:
    return sin(angle + HALF_PI)
