"""The embedded server's maps. They are drawn here, so no generated training map repeats one."""

import re

import numpy as np

from sparring.games.towerfall.maps import Map, read_map_files, rows_of

COLUMNS, ROWS = 40, 30


def _symmetric(
    title: str, boxes: list[tuple[int, int, int, int]], spawns: list[tuple[int, int]]
) -> Map:
    """From the left half, in cells: boxes as (column, row, width, height), spawns as corners."""
    solid = np.zeros((ROWS, COLUMNS), bool)
    for column, row, width, height in boxes:
        solid[row : row + height, column : column + width] = True
    points = {(20.0 * x, 20.0 * row) for column, row in spawns for x in (column, COLUMNS - column)}
    size = 20 * COLUMNS, 20 * ROWS
    return Map(title, size, rows_of(solid | solid[:, ::-1]), tuple(sorted(points)))


# By the names that clients ask for.
MAPS = {
    # Long lines of fire, over a low mound.
    "default": _symmetric(
        "Meadow",
        [(0, 27, 20, 2), (15, 26, 5, 1), (18, 25, 2, 1), (4, 17, 5, 1)],
        [(3, 24), (11, 24), (6, 14)],
    ),
    # Ledges around a spire, which splits the ground in two but for an arch.
    "tower_1": _symmetric(
        "Spire",
        [
            *((0, 28, 20, 1), (19, 9, 1, 14), (16, 8, 4, 1), (14, 18, 5, 1)),
            *((0, 22, 7, 1), (5, 12, 5, 1)),
        ],
        [(10, 25), (3, 19), (7, 9), (16, 15)],
    ),
    # Three low storeys, with a shaft that wraps from the floor to the roof.
    "gauntlet": _symmetric(
        "Warren",
        [
            *((0, 0, 17, 1), (0, 28, 17, 2), (0, 1, 1, 9), (0, 10, 7, 1), (12, 10, 8, 1)),
            *((4, 19, 12, 1), (9, 16, 1, 3), (12, 7, 1, 3), (6, 25, 2, 3), (0, 11, 1, 3)),
        ],
        [(4, 7), (17, 7), (13, 16), (3, 25), (12, 25)],
    ),
}


def served_maps(paths: list[str]) -> dict[str, Map]:
    """The maps in these files, by names made from their own. With no files, those above.

    Clients ask for `default` unless they are told otherwise, so that is also the first map.
    """
    maps: dict[str, Map] = {}
    for each in read_map_files(paths):
        name = stem = re.sub(r"[^\w-]+", "_", each.name.lower())[:48]
        copies = 1
        while name in maps:
            copies += 1
            name = f"{stem}_{copies}"
        maps[name] = each
    return {"default": next(iter(maps.values())), **maps} if maps else MAPS
