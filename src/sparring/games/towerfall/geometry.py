"""Motion, the grid, and where circles and shafts meet it."""

import math
from typing import NamedTuple

import numpy as np

from sparring.games.towerfall.state import CELL, GRAVITY, MAX_SPEED, RADIUS, SHAFT, WRAP_MARGIN
from sparring.kernels.instructions import lowest_bit
from sparring.kernels.rule import Array, f32, i64, inline_rule
from sparring.kernels.scalar import ONE, TINY, TWO, ZERO, atan2, clamp, floor, length, nearest_image

PAD = 2  # tables indexed by cell begin this many cells outside the grid

# In a mask of near cells, bit 8i + j stands for the cell i - 2 rows and j - 2 columns on.
OWN_CELL, NEAR_CELLS, FIRST_ROW, FIRST_COLUMN = 1 << 18, 0x0F0F0F0F, 0x0F, 0x01010101
_OWN_AND_BESIDE = 0x040E0400
SLACK = f32(0.01)  # pixels, far over any rounding: a quick test errs by this much to be safe


class Terrain(NamedTuple):
    """One map. It is small enough to stay in a processor's cache."""

    # For each four by four cells, a mask of the solid ones among the eight by eight around them.
    # No solid cell is near the last row of cells, or the last column.
    windows: Array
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
def _within(index: int, count: int) -> int:
    """Any index that is outside, on either side, becomes the last."""
    return i64(min(np.uint64(index), np.uint64(count - 1)))


@inline_rule
def near_cells(terrain: Terrain, row: int, column: int) -> int:
    """The solid ones."""
    rows, columns = terrain.windows.shape
    row, column = _within(row + PAD, 4 * rows), _within(column + PAD, 4 * columns)
    window: int = terrain.windows[row >> 2, column >> 2]
    return window >> 8 * (row & 3) + (column & 3) & NEAR_CELLS


@inline_rule
def first_corner(cells: int, row: int, column: int) -> tuple[float, float]:
    """The left and top of the first of these near cells, which go row by row."""
    bit = lowest_bit(cells)
    return f32(column - 2 + (bit & 7)) * CELL, f32(row - 2 + (bit >> 3)) * CELL


@inline_rule
def cells_in_reach(x: float, y: float) -> int:
    """The near cells that a player may touch, from this offset within its own."""
    cells = _OWN_AND_BESIDE
    for down in range(2):
        for right in range(2):
            dx, dy = f32(right) * CELL - x, f32(down) * CELL - y
            reached = dx * dx + dy * dy < (RADIUS + SLACK) * (RADIUS + SLACK)
            cells |= i64(reached) << 9 + 16 * down + 2 * right
    return NEAR_CELLS if min(x, y) < SLACK else cells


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
    share = line / along  # of no length, it is infinite or not a number, and fails the test
    reached = share * sideways
    return (share >= ZERO) & (share <= ONE) & (low <= reached) & (reached <= low + CELL)


@inline_rule
def shaft_meets_wall(terrain: Terrain, x: float, y: float, vx: float, vy: float) -> bool:
    row, column = cell_of(y), cell_of(x)
    cells = near_cells(terrain, row, column)
    if cells == 0:
        return False
    dx, dy = shaft_of(vx, vy)
    rows = columns = 0
    for step in range(4):
        left, top = f32(column - 2 + step) * CELL - x, f32(row - 2 + step) * CELL - y
        level = (top <= max(dy, ZERO)) & (top + CELL >= min(dy, ZERO))
        abreast = (left <= max(dx, ZERO) + SLACK) & (left + CELL >= min(dx, ZERO) - SLACK)
        rows |= i64(level) * FIRST_ROW << 8 * step
        columns |= i64(abreast) * FIRST_COLUMN << step
    cells &= rows & columns
    while cells:
        left, top = first_corner(cells, row, column)
        left, top, cells = left - x, top - y, cells & cells - 1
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
def plainly_below(top: float, x: float, y: float) -> bool:
    """Whether all of a player at the origin that is under `top` is within 35.8 degrees of straight
    down, seen from (x, y). If so, so is the mean of any contacts with a cell that begins there."""
    half_width = f32(0.72) * (top - y) - abs(x)
    return min(top, half_width) > ZERO and top * top + half_width * half_width > RADIUS * RADIUS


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
