"""Generates maps, from open to cramped, whose spawn points are all safe."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sparring.games.towerfall.maps import Map, rows_of

Grid = NDArray[np.bool_]


@dataclass(frozen=True)
class Style:
    """Counts are ranges, ends included, for 800 by 600 pixels. They grow with the area."""

    platforms: tuple[int, int]
    pillars: tuple[int, int]
    holes: tuple[int, int]  # in the floor
    side_walls: float  # the chance of one, on each side
    ceiling: float


STYLES = {
    "open": Style((1, 1), (0, 0), (0, 1), 0.1, 0.0),
    "platforms": Style((3, 6), (0, 1), (0, 1), 0.2, 0.15),
    "towers": Style((2, 5), (2, 4), (0, 2), 0.5, 0.3),
    "cramped": Style((6, 9), (3, 5), (0, 2), 0.7, 0.6),
}


def generate_maps(count: int, size: tuple[int, int], seed: int, held_out: bool) -> list[Map]:
    """Styles take turns. A layout's checksum decides if it is held out, whatever the seed."""
    styles, use = list(STYLES), "held_out" if held_out else "train"
    return [
        generate_map(
            f"{style}_{use}_{seed}_{index}",
            STYLES[style],
            size,
            held_out,
            np.random.default_rng([seed, int(held_out), index]),
        )
        for index in range(count)
        for style in [styles[index % len(styles)]]
    ]


def generate_map(
    name: str, style: Style, size: tuple[int, int], held_out: bool, rng: np.random.Generator
) -> Map:
    while True:
        solid = _build(style, size[1] // 20, size[0] // 20, rng)
        if hashlib.sha256(solid.tobytes()).digest()[0] % 2 != held_out:
            continue
        points = _safe_points(solid)
        if len(points) >= 8:
            return Map(name, size, rows_of(solid), _spread(points, int(rng.integers(2, 7)), rng))


def _build(style: Style, rows: int, columns: int, rng: np.random.Generator) -> Grid:
    def between(low: int, high: int) -> int:
        return int(rng.integers(low, max(low, high) + 1))

    def several(bounds: tuple[int, int]) -> range:
        return range(round(between(*bounds) * rows * columns / 1200))

    solid = np.zeros((rows, columns), bool)
    floor, inset = rows - between(1, 2), between(0, 1)
    solid[floor : floor + between(1, 2), inset : columns - inset] = True
    for _ in several(style.holes):
        left = between(2, columns - 8)
        solid[floor:, left : left + between(4, 7)] = False
    if rng.random() < style.ceiling:
        solid[: between(1, 2)] = True
    for column in (0, columns - 1):
        if rng.random() < style.side_walls:
            top = between(2, rows - 4)
            solid[top : top + between(3, 10), column] = True
    for _ in several(style.platforms):
        left = between(-4, columns - 4)
        solid[between(5, floor - 4), max(left, 0) : left + between(5, 13)] = True
    for _ in several(style.pillars):
        top, left = between(5, floor - 3), between(2, columns - 4)
        solid[top : top + between(3, 7), left : left + between(1, 2)] = True
    return solid


def _safe_points(solid: Grid) -> NDArray[np.int64]:
    """Grid corners with room around them and ground below, all joined by passable space."""
    corners_clear = _clear_around(solid, 4)[:-1, :-1]
    # A falling player meets the first row with a cell under either half, and both must be solid.
    left, right = np.roll(solid, 1, axis=1), solid
    lands = np.zeros_like(solid)
    for row in range(len(solid) - 2, -1, -1):
        met = left[row + 1] | right[row + 1]
        lands[row] = np.where(met, left[row + 1] & right[row + 1], lands[row + 1])
    safe = corners_clear & lands
    safe[:2] = safe[:, :2] = safe[:, -1:] = False

    passable = _clear_around(solid, 3)
    best = np.zeros_like(solid)
    while safe.sum() > best.sum():
        room = _flood(passable, np.unravel_index(safe.argmax(), safe.shape))
        best = max(best, safe & room, key=np.count_nonzero)
        safe &= ~room
    return np.argwhere(best)[:, ::-1] * 20


def _clear_around(solid: Grid, side: int) -> Grid:
    (rows, columns), edge = solid.shape, side // 2
    padded = np.zeros((rows + 2 * edge, columns + 2 * edge), bool)
    padded[edge:-edge, edge:-edge] = solid
    for _ in range(side - 1):
        padded = padded[1:] | padded[:-1]
        padded = padded[:, 1:] | padded[:, :-1]
    return ~padded


def _flood(passable: Grid, start: tuple[np.intp, ...]) -> Grid:
    """Cells are the bits of one whole number, and each row ends in one that is shut."""
    rows, width = len(passable), passable.shape[1] + 1
    cells = np.hstack((passable, np.zeros((rows, 1), bool)))
    allowed = int.from_bytes(np.packbits(cells, bitorder="little").tobytes(), "little")
    reached, grown = 0, 1 << int(start[0] * width + start[1])
    while grown != reached:
        reached = grown
        grown = (grown | grown << 1 | grown >> 1 | grown << width | grown >> width) & allowed
    packed = np.frombuffer(reached.to_bytes(-(-cells.size // 8), "little"), np.uint8)
    bits = np.unpackbits(packed, count=cells.size, bitorder="little")
    return bits.reshape(rows, width)[:, :-1].astype(bool)


def _spread(
    points: NDArray[np.int64], count: int, rng: np.random.Generator
) -> tuple[tuple[float, float], ...]:
    """Choose points, preferring those far from the ones already chosen."""
    chosen = [points[rng.integers(len(points))]]
    for _ in range(count - 1):
        room = np.min([((points - point) ** 2).sum(axis=1) for point in chosen], axis=0)
        chosen.append(points[rng.choice(len(points), p=room / room.sum())])
    return tuple((float(x), float(y)) for x, y in chosen)
