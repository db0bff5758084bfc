"""Where segments, circles and sectors meet. Every test includes its boundary."""

from sparring.games.tankroyale.bot.terms import RADIUS
from sparring.kernels.rule import inline_rule

RADAR_RANGE = 1200.0


@inline_rule
def touches(dx: float, dy: float, x: float, y: float) -> bool:
    """Whether the segment from the origin to (dx, dy) touches a bot at (x, y)."""
    along, square, aside = x * dx + y * dy, dx * dx + dy * dy, x * dy - y * dx
    if aside * aside > RADIUS * RADIUS * square:
        return False
    if along <= 0.0:
        return x * x + y * y <= RADIUS * RADIUS
    return along < square or (x - dx) * (x - dx) + (y - dy) * (y - dy) <= RADIUS * RADIUS


@inline_rule
def in_sweep(first: tuple[float, float], last: tuple[float, float], x: float, y: float) -> bool:
    """Whether a radar that swept anticlockwise between these directions sees a bot at (x, y)."""
    (ax, ay), (bx, by), reach = first, last, RADAR_RANGE + RADIUS
    if ax * y > ay * x and bx * y <= by * x:
        return x * x + y * y <= reach * reach
    return touches(RADAR_RANGE * ax, RADAR_RANGE * ay, x, y) or touches(
        RADAR_RANGE * bx, RADAR_RANGE * by, x, y
    )


@inline_rule
def cross(ax: float, ay: float, x: float, y: float, bx: float, by: float) -> bool:
    """Whether the segment from the origin to a meets the one that goes from (x, y) by b."""
    turn, along_a, along_b = ax * by - ay * bx, x * by - y * bx, x * ay - y * ax
    if turn == 0.0:
        start, end = x * ax + y * ay, (x + bx) * ax + (y + by) * ay
        return along_b == 0.0 and max(start, end) >= 0.0 and min(start, end) <= ax * ax + ay * ay
    low, high = min(turn, 0.0), max(turn, 0.0)
    return low <= along_a <= high and low <= along_b <= high
