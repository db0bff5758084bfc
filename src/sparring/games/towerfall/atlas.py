"""A set of maps as tables that kernels index."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from sparring.core.devices import CPU
from sparring.core.source import Maps, Scenery
from sparring.errors import SparringError
from sparring.games.towerfall import survey
from sparring.games.towerfall.geometry import PAD, Terrain
from sparring.games.towerfall.maps import MAX_SPAWNS, Map
from sparring.games.towerfall.state import CELL, WRAP_MARGIN
from sparring.kernels.launch import Kernel, map_tensors
from sparring.kernels.rule import Array, i64, inline_rule, rule

MAX_ATLAS_CELLS = 4_000_000  # about 200 bytes each
SOLID = ord("B")
SURVEY = Kernel(survey.survey_map)


class Tables(NamedTuple):
    """`survey.Survey` describes the tables that are derived."""

    sizes: Array  # (maps, 2)
    spawns: Array  # (maps, MAX_SPAWNS, 2)
    spawn_counts: Array  # (maps,) int32
    windows: Array  # (maps, rows / 4, columns / 4) int64, as in `Terrain`
    near: Array
    periods: Array
    sight: Array
    regions: Array
    routes: Array


@inline_rule
def terrain_of(tables: Tables, index: int) -> Terrain:
    return Terrain(tables.windows[index], tables.sizes[index, 0], tables.sizes[index, 1])


@inline_rule
def _solid_bits(tiles: Array, row: int, column: int, side: int) -> int:
    """A mask of `side` by `side` cells, from two before this cell of a table."""
    top, left, bits = row - PAD - 2, column - PAD - 2, 0
    for y in range(max(top, 0), min(top + side, tiles.shape[0])):
        for x in range(max(left, 0), min(left + side, tiles.shape[1])):
            bits |= i64(tiles[y, x] == SOLID) << 8 * (y - top) + (x - left)
    return bits


@rule
def outline_map(index: int, tiles: Array, tables: Tables) -> None:
    """Write a map's `periods`, `near` and `windows`, from its size and its characters."""
    for axis in range(2):
        tables.periods[index, axis] = (i64(tables.sizes[index, axis]) + 19) // 20 + 2 * PAD
    near, windows = tables.near[index], tables.windows[index]
    for row in range(near.shape[0]):
        for column in range(near.shape[1]):
            near[row, column] = _solid_bits(tiles[index], row, column, 4)
    for row in range(windows.shape[0]):
        for column in range(windows.shape[1]):
            windows[row, column] = _solid_bits(tiles[index], 4 * row, 4 * column, 8)


OUTLINE = Kernel(outline_map)


class Atlas(Maps):
    def __init__(self, maps: Sequence[Map], routes: bool = True) -> None:
        """Without `routes`, the tables serve the rules, but not observations or players."""
        self.maps = list(maps)
        rows = max(max(len(each.rows), -(-each.size[1] // 20)) for each in maps) + 2 * PAD
        columns = max(max(len(each.rows[0]), -(-each.size[0] // 20)) for each in maps) + 2 * PAD
        if len(maps) * rows * columns > MAX_ATLAS_CELLS:
            raise SparringError(
                f"{len(maps)} maps of this size need too much memory: at most "
                f"{MAX_ATLAS_CELLS // (rows * columns)} fit (environment.generated_maps or .maps)"
            )
        count, grid = len(maps), (rows, columns)
        # numpy asks for huge pages, which make reads from all over so large a table quicker.
        ways = np.zeros((count, *grid, survey.LANDMARKS if routes else 0, 3), np.int8)
        tables = Tables(
            torch.tensor([each.size for each in maps], dtype=torch.float32),
            torch.zeros(count, MAX_SPAWNS, 2),
            torch.tensor([len(each.spawns) for each in maps], dtype=torch.int32),
            torch.zeros(count, rows // 4 + 1, columns // 4 + 1, dtype=torch.int64),
            torch.zeros(count, *grid, dtype=torch.int32),
            torch.zeros(count, 2, dtype=torch.int32),
            torch.zeros(count, *grid, len(survey.DIRECTIONS), dtype=torch.int8),
            torch.zeros(count, *grid, dtype=torch.int8),
            torch.from_numpy(ways),
        )
        tiles = np.zeros((count, *grid), np.uint8)
        for index, each in enumerate(maps):
            tiles[index, : len(each.rows), : len(each.rows[0])] = SOLID * each.solid()
            tables.spawns[index, : len(each.spawns)] = torch.tensor(each.spawns)
        OUTLINE.bind(CPU, count, torch.from_numpy(tiles), tables)()
        if routes:
            scratch = torch.zeros(count, survey.BEST + 1, rows * columns, dtype=torch.int32)
            neighbours = torch.zeros(count, rows * columns, 8, dtype=torch.uint16)
            SURVEY.bind(CPU, count, survey.Survey._make((*tables[4:], scratch, neighbours)))()
        self._tables = {torch.device("cpu"): tables}

    def documents(self) -> list[str]:
        return [each.to_json() for each in self.maps]

    def scenery(self, index: int) -> Scenery:
        (width, height), cell, margin = self.maps[index].size, float(CELL), float(WRAP_MARGIN)
        walls = [
            (run.start() * cell, number * cell, len(run[0]) * cell, cell)
            for number, row in enumerate(self.maps[index].rows)
            for run in re.finditer("B+", row)
        ]
        return Scenery((-margin, -margin, width + 2 * margin, height + 2 * margin), walls)

    def tables(self, device: torch.device) -> Tables:
        if device not in self._tables:
            on_cpu = self._tables[torch.device("cpu")]
            self._tables[device] = map_tensors(on_cpu, lambda table: table.to(device))
        return self._tables[device]
