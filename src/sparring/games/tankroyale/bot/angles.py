"""Trigonometry in degrees, written out so that a CPU, a GPU and plain Python round alike."""

import math

from sparring.kernels.rule import inline_rule

RADIANS, DEGREES = math.pi / 180, 180 / math.pi
# A quarter turn in two parts, of which the first has so few bits that its multiples are exact.
QUARTER = round(math.pi / 2 * 2**32) / 2**32
QUARTER_REST = math.pi / 2 - QUARTER + 6.123233995736766e-17
# Taylor's series, from the second term on.
SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9))
COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(1, 9))
ARCTANGENT = tuple((-1) ** n / (2 * n + 1) for n in range(1, 9))
TAN_15, ROOT_3 = 2 - math.sqrt(3), math.sqrt(3)


@inline_rule
def _series(terms: tuple[float, ...], x: float) -> float:
    """Of eight terms from x on. In pairs, a processor can work on several at once."""
    square = x * x
    low = (terms[0] + terms[1] * x) + (terms[2] + terms[3] * x) * square
    high = (terms[4] + terms[5] * x) + (terms[6] + terms[7] * x) * square
    return (low + high * (square * square)) * x


@inline_rule
def unit(degrees: float) -> tuple[float, float]:
    """The cosine and the sine, to the last bit or two, of an angle above -90,000."""
    quarters = int(degrees * (1 / 90) + 1000.5) - 1000
    rest = (degrees * RADIANS - quarters * QUARTER) - quarters * QUARTER_REST
    sine, cosine = rest + rest * _series(SINE, rest * rest), 1.0 + _series(COSINE, rest * rest)
    odd, sign = float(quarters & 1), float(1 - (quarters & 2))
    return sign * ((1.0 - odd) * cosine - odd * sine), sign * ((1.0 - odd) * sine + odd * cosine)


@inline_rule
def bearing(dx: float, dy: float) -> float:
    """The direction of a vector, from -180 to 180, within 1e-9."""
    low, high = min(abs(dx), abs(dy)), max(max(abs(dx), abs(dy)), 1e-30)
    steep = low > TAN_15 * high
    ratio = (ROOT_3 * low - high if steep else low) / (ROOT_3 * high + low if steep else high)
    angle = (ratio + ratio * _series(ARCTANGENT, ratio * ratio)) * DEGREES + (
        30.0 if steep else 0.0
    )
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
