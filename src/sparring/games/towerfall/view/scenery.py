"""The night sky behind a map, and the stone of its walls."""

import random
from collections.abc import Iterator

from sparring.games.towerfall import state as s
from sparring.games.view import Box, Disc, Polygon, Rectangle, Shape, faded, mixed, stars

CELL = float(s.CELL)
ZENITH, HORIZON, MOON, RIDGE = "#0d1024", "#33264f", "#dfe3ff", "#151329"
STONES, MORTAR, MOSS = ("#4a5270", "#444b68", "#515a7a"), "#2b3048", "#6fbf8b"
BANDS = 24


def night(world: Rectangle) -> Iterator[Shape]:
    left, top, width, height = world
    for band in range(BANDS):  # each reaches the bottom, so that no seam shows between two
        down = height * band / BANDS
        colour = mixed(ZENITH, HORIZON, (band / BANDS) ** 1.5)
        yield Box(left, top + down, width, height - down, colour)
    yield from stars((left, top, width, 0.7 * height), 70)
    for radius, opacity in ((90, 0.025), (64, 0.035), (42, 0.13)):
        yield Disc(left + 0.8 * width, top + 0.2 * height, radius, faded(MOON, opacity))
    rng, bottom = random.Random(0), top + height
    for rise, opacity in ((0.36, 0.35), (0.2, 0.6)):
        peaks = [
            (left + width * step / 12, bottom - height * rise * rng.uniform(0.45, 1))
            for step in range(13)
        ]
        yield Polygon([(left, bottom), *peaks, (left + width, bottom)], faded(RIDGE, opacity))


def masonry(walls: list[Rectangle]) -> Iterator[Shape]:
    """Each wall is a run of cells in one row."""
    cells = {
        (left + CELL * step, top)
        for left, top, width, _ in walls
        for step in range(round(width / CELL))
    }
    rng = random.Random(0)
    yield from (Box(*wall, MORTAR) for wall in walls)
    for left, top in sorted(cells):
        yield Box(left + 1, top + 1, CELL - 2, CELL - 2, rng.choice(STONES))
        if (left, top - CELL) not in cells:
            yield Box(left, top, CELL, 4, MOSS)
