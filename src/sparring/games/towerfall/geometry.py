"""Motion, the grid, and where circles and shafts meet it."""

import math
from typing import NamedTuple

from sparring.games.towerfall.state import CELL, GRAVITY, MAX_SPEED, RADIUS, SHAFT, WRAP_MARGIN
from sparring.kernels.rule import Array, f32, inline_rule
from sparring.kernels.scalar import ONE, TINY, TWO, ZERO, atan2, clamp, floor, length, nearest_image

PAD = 2  # tables indexed by cell begin this many cells outside the grid
OWN_CELL = 1 << 10  # in a mask of near cells


class Terrain(NamedTuple):
    """One map."""

    near: Array  # by cell: bit 4i + j is set if the cell i - 2 rows and j - 2 columns on is solid
    width: float
    height: float


@inline_rule
def wrap(value: float, size: float) -> float:
    if value < -WRAP_MARGIN:
        return size + WRAP_MARGIN
    return -WRAP_MARGIN if value > size + WRAP_MARGIN else value


@inline_rule
def across(terrain: Terrain, dx: float, dy: float) -> tuple[float, float]:
    """The shortest offset, which may lead through the wrap."""
    margins = TWO * WRAP_MARGIN
    return nearest_image(dx, terrain.width + margins), nearest_image(dy, terrain.height + margins)


@inline_rule
def advance(
    x: float, y: float, vx: float, vy: float, seconds: float
) -> tuple[float, float, float, float]:
    return (
        x + vx * seconds,
        y + vy * seconds,
        clamp(vx, -MAX_SPEED, MAX_SPEED),
        clamp(vy + GRAVITY * seconds, -MAX_SPEED, MAX_SPEED),
    )


@inline_rule
def cell_of(value: float) -> int:
    return floor(value / CELL)


@inline_rule
def near_cells(terrain: Terrain, row: int, column: int) -> int:
    rows, columns = terrain.near.shape
    if 0 <= row + PAD < rows and 0 <= column + PAD < columns:
        return int(terrain.near[row + PAD, column + PAD])
    return 0


@inline_rule
def solid_at(terrain: Terrain, x: float, y: float) -> bool:
    return near_cells(terrain, cell_of(y), cell_of(x)) & OWN_CELL != 0


@inline_rule
def shaft_of(vx: float, vy: float) -> tuple[float, float]:
    scale = SHAFT / max(length(vx, vy), TINY)
    return vx * scale, vy * scale


@inline_rule
def _crosses_line(line: float, low: float, along: float, sideways: float) -> bool:
    """Whether a shaft from the origin crosses the cell edge `line` away, which starts at `low`."""
    if along == ZERO:
        return False
    share = line / along
    return ZERO <= share <= ONE and low <= share * sideways <= low + CELL


@inline_rule
def shaft_meets_wall(terrain: Terrain, x: float, y: float, vx: float, vy: float) -> bool:
    row, column = cell_of(y), cell_of(x)
    cells = near_cells(terrain, row, column)
    if cells == 0:
        return False
    dx, dy = shaft_of(vx, vy)
    for down in range(4):
        top = f32(row - 2 + down) * CELL - y
        if cells >> 4 * down & 15 == 0 or top > max(dy, ZERO) or top + CELL < min(dy, ZERO):
            continue
        for right in range(4):
            left = f32(column - 2 + right) * CELL - x
            if not cells >> 4 * down + right & 1:
                continue
            if _crosses_line(left, top, dx, dy) or _crosses_line(left + CELL, top, dx, dy):
                return True
            if _crosses_line(top, left, dy, dx) or _crosses_line(top + CELL, left, dy, dx):
                return True
    return False


@inline_rule
def shaft_meets_player(x: float, y: float, vx: float, vy: float) -> bool:
    """Whether a shaft from (x, y) crosses the outline of a player at the origin."""
    dx, dy = shaft_of(vx, vy)
    closest = -(x * dx + y * dy) / SHAFT
    miss = (x * dy - y * dx) / SHAFT
    if abs(miss) > RADIUS:
        return False
    chord = math.sqrt(RADIUS * RADIUS - miss * miss)
    return ZERO <= closest - chord <= SHAFT or ZERO <= closest + chord <= SHAFT


@inline_rule
def _insert(points: Array, count: int, x: float, y: float) -> int:
    """Keep the points sorted by x, then y."""
    at = count
    while at > 0 and (points[at - 1, 0] > x or (points[at - 1, 0] == x and points[at - 1, 1] > y)):
        points[at, 0], points[at, 1] = points[at - 1, 0], points[at - 1, 1]
        at -= 1
    points[at, 0], points[at, 1] = x, y
    return count + 1


@inline_rule
def contact_points(points: Array, left: float, top: float) -> int:
    """List where a player at the origin touches the cell with this corner, and count them."""
    count = 0
    for side in range(2):
        x, y = left + f32(side) * CELL, top + f32(side) * CELL
        if abs(x) <= RADIUS:
            reach = math.sqrt((RADIUS - x) * (RADIUS + x))
            for crossing in (-reach, reach):
                if top <= crossing <= top + CELL:
                    count = _insert(points, count, x, crossing)
            for corner in (top, top + CELL):
                if abs(corner) <= reach:
                    count = _insert(points, count, x, corner)
        if abs(y) <= RADIUS:
            reach = math.sqrt((RADIUS - y) * (RADIUS + y))
            for crossing in (-reach, reach):
                if left <= crossing <= left + CELL:
                    count = _insert(points, count, crossing, y)
    return count


@inline_rule
def contact_angle(points: Array, count: int, x: float, y: float) -> float:
    """The plain mean of the directions from (x, y) to the distinct points.

    It is not a circular mean, on the server either: that is why walls on the left leak.
    """
    kept, total = 0, ZERO
    for index in range(count):
        px, py = points[index, 0], points[index, 1]
        distinct = True
        for earlier in range(kept):
            dx, dy = abs(points[earlier, 0] - px), abs(points[earlier, 1] - py)
            if min(dx, dy) < f32(0.1) and max(dx, dy) < f32(0.2):
                distinct = False
        if distinct:
            points[kept, 0], points[kept, 1] = px, py
            kept += 1
            total += atan2(py - y, px - x)
    return total / f32(kept)
