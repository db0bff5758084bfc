"""A set of maps as tables that kernels index."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.core.devices import CPU
from sparring.core.source import Maps, Scenery
from sparring.errors import SparringError
from sparring.games.towerfall import survey
from sparring.games.towerfall.geometry import PAD, Terrain
from sparring.games.towerfall.maps import MAX_SPAWNS, Map
from sparring.games.towerfall.state import CELL, WRAP_MARGIN
from sparring.kernels.launch import Kernel, map_tensors
from sparring.kernels.rule import Array, inline_rule

MAX_ATLAS_CELLS = 4_000_000  # about 200 bytes each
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
        sizes = torch.tensor([each.size for each in maps], dtype=torch.int32)
        near = _near_masks(maps, rows // 4 * 4 + 5, columns // 4 * 4 + 5)
        # numpy asks for huge pages, which make reads from all over so large a table quicker.
        ways = np.zeros((count, *grid, survey.LANDMARKS if routes else 0, 3), np.int8)
        tables = Tables(
            sizes.float(),
            torch.zeros(count, MAX_SPAWNS, 2),
            torch.tensor([len(each.spawns) for each in maps], dtype=torch.int32),
            torch.from_numpy(_windows(near)),
            torch.from_numpy(near[:, :rows, :columns].copy()),
            (sizes + 19) // 20 + 2 * PAD,
            torch.zeros(count, *grid, len(survey.DIRECTIONS), dtype=torch.int8),
            torch.zeros(count, *grid, dtype=torch.int8),
            torch.from_numpy(ways),
        )
        for index, each in enumerate(maps):
            tables.spawns[index, : len(each.spawns)] = torch.tensor(each.spawns)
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


def _near_masks(maps: Sequence[Map], rows: int, columns: int) -> NDArray[np.int32]:
    padded = np.zeros((len(maps), rows + 3, columns + 3), np.int32)
    for cells, each in zip(padded[:, PAD + 2 :, PAD + 2 :], maps, strict=True):
        cells[: len(each.rows), : len(each.rows[0])] = each.solid()
    fours = np.bitwise_or.reduce([padded[..., j : j + columns] << j for j in range(4)])
    masks: NDArray[np.int32] = np.bitwise_or.reduce(
        [fours[:, i : i + rows] << 8 * i for i in range(4)]
    )
    return masks


def _windows(near: NDArray[np.int32]) -> NDArray[np.int64]:
    quarters = near[:, ::4, ::4].astype(np.int64)
    halves = quarters[..., :-1] | quarters[..., 1:] << 4
    return halves[:, :-1] | halves[:, 1:] << 32
