"""Maps that are written as text, with a character for each tile."""

import itertools
import json
import random
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sparring.core.files import read_text
from sparring.core.source import Scenery
from sparring.errors import SparringError
from sparring.games.kit.walls import NOTHING, WALL
from sparring.games.open_world import MAX_SIDE, OpenWorlds

MAX_TILES = 256  # along a side
MAX_FILE_BYTES = 1 << 18
Layouts = Sequence[str] | Callable[[random.Random], str]


class TileMaps(OpenWorlds):
    def __init__(self, grids: Sequence[list[str]], tile: int, called: str = "its maps") -> None:
        """Each grid is from `read_layout`. `called` is what a report calls them."""
        super().__init__([(len(rows[0]) * tile, len(rows) * tile) for rows in grids])
        self._grids, self._tile, self._called = list(grids), tile, called
        shape = max(map(len, grids)), max(len(rows[0]) for rows in grids)
        codes = np.full((len(grids), *shape), NOTHING, np.uint8)
        for own, rows in zip(codes, grids, strict=True):
            own[: len(rows), : len(rows[0])] = [list(row.encode()) for row in rows]
        self._codes = {torch.device("cpu"): torch.from_numpy(codes)}

    def documents(self) -> list[str]:
        return [json.dumps({"tiles": rows}) for rows in self._grids]

    def scenery(self, index: int) -> Scenery:
        world, walls = super().scenery(index)
        for top, row in enumerate(self._grids[index]):
            left = 0
            for code, run in itertools.groupby(row.encode()):
                count, tile = len(list(run)), self._tile
                if code == WALL:
                    walls.append((left * tile, top * tile, count * tile, tile))
                left += count
        return Scenery(world, walls)

    def describe_held_out(self) -> str:
        return self._called

    def tiles(self, device: torch.device) -> Tensor:
        """(maps, rows, columns), with nothing beyond the smaller maps."""
        if device not in self._codes:
            self._codes[device] = self._codes[torch.device("cpu")].to(device)
        return self._codes[device]


def read_layout(where: str, text: object, tile: int) -> list[str]:
    """Its rows, without the indentation and the blank lines around them."""
    if not isinstance(text, str):
        raise SparringError(f"{where} must be a text, with a character for each tile")
    rows = textwrap.dedent("\n".join(map(str.rstrip, text.splitlines()))).strip("\n").splitlines()
    return _checked(where, rows, tile)


def _checked(where: str, rows: list[str], tile: int) -> list[str]:
    most = min(MAX_TILES, MAX_SIDE // tile)
    if not (rows and 0 < len(rows[0]) <= most >= len(rows)):
        raise SparringError(f"{where} must have 1 to {most} rows and columns")
    for number, row in enumerate(rows, 1):
        if not (row.isascii() and row.isprintable()):
            raise SparringError(f"{where}: row {number} has a tab, or a character beyond ASCII")
        if len(row) != len(rows[0]):
            raise SparringError(
                f"{where}: row {number} has {len(row)} tiles and the first has {len(rows[0])}. "
                "Write an empty tile as a dot"
            )
    return rows


def read_file(path: Path, tile: int) -> list[str]:
    return read_layout(str(path), read_text(path, MAX_FILE_BYTES), tile)


def read_document(source: str, document: str, tile: int) -> list[str]:
    try:
        return _checked(f"{source}: a map", json.loads(document)["tiles"], tile)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SparringError(f"{source}: a map is not JSON with rows of tiles") from error


def own_maps(layouts: Layouts, tile: int, count: int, seed: int, held_out: bool) -> TileMaps:
    """The game's fixed maps, or so many from its generator."""
    if not callable(layouts):
        grids = [read_layout(f"layouts[{at}]", text, tile) for at, text in enumerate(layouts)]
        return TileMaps(grids, tile, "the maps that it trained on")
    texts = (layouts(random.Random(f"{seed} {held_out} {at}")) for at in range(count))
    grids = [read_layout("what layouts returns", text, tile) for text in texts]
    return TileMaps(grids, tile, "held-out maps")
