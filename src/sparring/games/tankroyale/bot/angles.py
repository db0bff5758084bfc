"""Trigonometry in degrees, written out so that a CPU, a GPU and plain Python round alike."""

import math

from sparring.kernels.rule import inline_rule

RADIANS, DEGREES = math.pi / 180, 180 / math.pi
# A quarter turn in two parts, of which the first has so few bits that its multiples are exact.
QUARTER = round(math.pi / 2 * 2**32) / 2**32
QUARTER_REST = math.pi / 2 - QUARTER + 6.123233995736766e-17
SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8, 0, -1))
COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(8, 0, -1))
ARCTANGENT = tuple((-1) ** n / (2 * n + 1) for n in range(7, 0, -1))
TAN_15, ROOT_3 = 2 - math.sqrt(3), math.sqrt(3)


@inline_rule
def unit(degrees: float) -> tuple[float, float]:
    """The cosine and the sine, to the last bit or two, of an angle above -90,000."""
    quarters = int(degrees * (1 / 90) + 1000.5) - 1000
    rest = (degrees * RADIANS - quarters * QUARTER) - quarters * QUARTER_REST
    square, sine, cosine = rest * rest, 0.0, 0.0
    for at in range(len(SINE)):
        sine, cosine = (sine + SINE[at]) * square, (cosine + COSINE[at]) * square
    sine, cosine = rest + rest * sine, 1.0 + cosine
    odd, sign = float(quarters & 1), float(1 - (quarters & 2))
    return sign * ((1.0 - odd) * cosine - odd * sine), sign * ((1.0 - odd) * sine + odd * cosine)


@inline_rule
def bearing(dx: float, dy: float) -> float:
    """The direction of a vector, from -180 to 180, within 1e-9."""
    low, high = min(abs(dx), abs(dy)), max(max(abs(dx), abs(dy)), 1e-30)
    steep = low > TAN_15 * high
    ratio = (ROOT_3 * low - high if steep else low) / (ROOT_3 * high + low if steep else high)
    square, series = ratio * ratio, 0.0
    for at in range(len(ARCTANGENT)):
        series = (series + ARCTANGENT[at]) * square
    angle = (ratio + ratio * series) * DEGREES + (30.0 if steep else 0.0)
    angle = 90.0 - angle if abs(dy) > abs(dx) else angle
    angle = 180.0 - angle if dx < 0.0 else angle
    return -angle if dy < 0.0 else angle


@inline_rule
def absolute(degrees: float) -> float:
    """From 0 to 360, for an angle within a turn of that."""
    return degrees - 360.0 if degrees >= 360.0 else degrees + 360.0 if degrees < 0.0 else degrees


@inline_rule
def relative(degrees: float) -> float:
    """From -180 to 180."""
    return degrees - 360.0 * (int(degrees * (1 / 360) + 1000.5) - 1000)


@inline_rule
def length(dx: float, dy: float) -> float:
    """Never 0, so that it can be divided by."""
    return math.sqrt(dx * dx + dy * dy + 1e-9)
