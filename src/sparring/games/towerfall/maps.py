"""A map, and the JSON files that hold maps."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparring.errors import SparringError
from sparring.files import is_number, read_json_values, user_path

MIN_SIZE, MAX_SIZE = 200, 4000  # of the view, in pixels
MAX_CELLS = 210  # on either side of the grid
MAX_SPAWNS = 64
MAX_MAPS = 1024
MAX_FILE_BYTES = 256 << 20


@dataclass(frozen=True)
class Map:
    name: str
    size: tuple[int, int]  # of the view, which wraps; the grid may be larger
    rows: tuple[str, ...]  # "B" is solid and "." is empty
    spawns: tuple[tuple[float, float], ...]

    def solid(self) -> NDArray[np.bool_]:
        cells = np.frombuffer("".join(self.rows).encode(), np.uint8)
        solid: NDArray[np.bool_] = cells.reshape(len(self.rows), -1) == ord("B")
        return solid

    def to_json(self) -> str:
        return json.dumps(vars(self))


def rows_of(solid: NDArray[np.bool_]) -> tuple[str, ...]:
    return tuple(row.tobytes().decode() for row in np.where(solid, b"B", b"."))


def parse_map(value: Any, source: str) -> Map:
    """Check a decoded JSON map. Errors begin with `source`."""

    def refuse(cause: str) -> SparringError:
        return SparringError(f"{source}: {cause}")

    if not isinstance(value, dict):
        raise refuse("a map is a JSON object with size, rows and spawns")
    fields = {key.strip().lower(): item for key, item in value.items()}
    for key in ("size", "rows", "spawns"):
        if not isinstance(fields.get(key), list) or not fields[key]:
            raise refuse(f"the map needs `{key}`, a list that is not empty")

    size = fields["size"]
    if not _is_pair(size) or not all(MIN_SIZE <= n <= MAX_SIZE and n == int(n) for n in size):
        raise refuse(f"size must be [width, height], in whole pixels from {MIN_SIZE} to {MAX_SIZE}")

    if not all(isinstance(row, str) for row in fields["rows"]):
        raise refuse("rows must be strings of B (solid) and . (empty)")
    rows = tuple(row.strip().upper() for row in fields["rows"])
    if len(rows) > MAX_CELLS or not 1 <= len(rows[0]) <= MAX_CELLS:
        raise refuse(f"rows must make a grid of 1 to {MAX_CELLS} cells each way")
    for number, row in enumerate(rows, 1):
        if unknown := set(row) - set("B."):
            raise refuse(f"row {number} holds {min(unknown)!r}: use B (solid) and . (empty)")
        if len(row) != len(rows[0]):
            raise refuse(f"row {number} has {len(row)} cells, but row 1 has {len(rows[0])}")

    if len(fields["spawns"]) > MAX_SPAWNS:
        raise refuse(f"spawns has over {MAX_SPAWNS} points")
    for point in fields["spawns"]:
        if not _is_pair(point) or not all(
            0 <= n <= top for n, top in zip(point, size, strict=True)
        ):
            raise refuse(f"spawn {point!r:.40} must be [x, y] within the size {size}")
        row, column = math.floor(point[1] / 20), math.floor(point[0] / 20)
        if row < len(rows) and rows[row][column : column + 1] == "B":
            raise refuse(f"spawn {point} is inside a solid cell")

    spawns = tuple((float(x), float(y)) for x, y in fields["spawns"])
    return Map(str(fields.get("name") or "unnamed"), (int(size[0]), int(size[1])), rows, spawns)


def read_map_files(paths: list[str]) -> list[Map]:
    """The distinct maps in files that hold a map, a list of maps, or recorded matches."""
    maps: dict[Map, None] = {}
    for path in paths:
        found = False
        for line, value in read_json_values(user_path(path), MAX_FILE_BYTES):
            for item in value if isinstance(value, list) else [value]:
                recorded = isinstance(item, dict) and "map" in item
                maps[parse_map(item["map"] if recorded else item, f"{path}, line {line}")] = None
                found = True
            if len(maps) > MAX_MAPS:
                raise SparringError(
                    f"{path}: environment.maps is over the limit of {MAX_MAPS} maps"
                )
        if not found:
            raise SparringError(f"{path} holds no map")
    return list(maps)


def _is_pair(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(map(is_number, value))
