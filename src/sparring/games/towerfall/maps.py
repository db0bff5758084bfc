"""A map, and the files that hold maps: Sparring's, and the Go server's own."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparring.core.files import is_number, read_json_values, read_text, user_path
from sparring.errors import SparringError
from sparring.games.towerfall.state import CELL

MIN_SIZE, MAX_SIZE = 200, 4000  # of the view, in pixels
MAX_CELLS = 210  # on either side of the grid
MAX_SPAWNS = 64
MAX_MAPS = 1024
MAX_FILE_BYTES, MAX_LAYOUT_BYTES = 256 << 20, 1 << 20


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
    fields = _fields(value)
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
    """The distinct maps in files that hold a map, a list of maps, or recorded matches.

    A folder stands for its JSON files.
    """
    maps: dict[Map, None] = {}
    for path, source, value in _written_maps(paths):
        if layout := _layout_file(path, value):
            value = _from_server(path.stem, _fields(value), layout, source)
        maps[parse_map(value, source)] = None
        if len(maps) > MAX_MAPS:
            raise SparringError(f"{path}: environment.maps is over the limit of {MAX_MAPS} maps")
    return list(maps)


def files_of_maps(paths: list[str]) -> list[Path]:
    """Every file that `read_map_files` reads."""
    pairs = ((path, _layout_file(path, value)) for path, _, value in _written_maps(paths))
    return list(dict.fromkeys(path for pair in pairs for path in pair if path))


def _written_maps(paths: list[str]) -> Iterator[tuple[Path, str, Any]]:
    """Each one's file, its place there, and its JSON."""
    for given in map(user_path, paths):
        files = sorted(given.glob("[!.]*.[jJ][sS][oO][nN]")) if given.is_dir() else [given]
        if not files:
            raise SparringError(f"the folder {given} has no .json file of a map")
        for path in files:
            if path.name.lower().endswith("_layout.txt"):
                raise SparringError(f"{path} is only a map's rows: give the .json that names it")
            found = False
            for line, value in read_json_values(path, MAX_FILE_BYTES):
                for item in value if isinstance(value, list) else [value]:
                    recorded = isinstance(item, dict) and "map" in item
                    yield path, f"{path}, line {line}", item["map"] if recorded else item
                    found = True
            if not found:
                raise SparringError(f"{path} holds no map")


def _layout_file(path: Path, value: Any) -> Path | None:
    """The text file in which a map of the Go server's has its rows."""
    if (name := _fields(value).get("layout_file")) is None:
        return None
    if not isinstance(name, str) or not name.isprintable():
        raise SparringError(f"{path} is not one of go-towerfall's maps: layout_file names no file")
    return path.parent / name


def _from_server(name: str, fields: dict[str, Any], layout: Path, source: str) -> dict[str, Any]:
    """As the server reads it: in cells, with an origin that moves the spawns but not the rows."""

    def pixels(key: str, point: Any) -> list[float]:
        cells = [_fields(point).get(axis) for axis in "xy"]
        if not _is_pair(cells):
            raise SparringError(f'{source}: `{key}` needs cells, as in {{"x": 40, "y": 30}}')
        return [float(CELL) * each for each in cells if is_number(each)]

    left, top = pixels("origin_index", fields.get("origin_index", {"x": 0, "y": 0}))
    if not isinstance(indices := fields.get("spawn_indices"), list) or not indices:
        raise SparringError(f"{source}: the map needs `spawn_indices`, a list that is not empty")
    spawns = [[x - left, y - top] for x, y in (pixels("spawn_indices", at) for at in indices)]
    lines = [line.strip() for line in read_text(layout, MAX_LAYOUT_BYTES).splitlines()]
    if not (width := max(map(len, lines), default=0)):
        raise SparringError(f"{layout} holds no rows")
    if width > MAX_CELLS:
        raise SparringError(f"{layout} has a row of over {MAX_CELLS} cells")
    rows = ["".join(c if c == "B" else "." for c in line.ljust(width)) for line in lines if line]
    size = pixels("view_size", fields.get("view_size"))
    return {"name": name, "size": size, "rows": rows, "spawns": spawns}


def _fields(value: Any) -> dict[str, Any]:
    """Of a JSON object, whose keys may be in any case."""
    items = value.items() if isinstance(value, dict) else ()
    return {key.strip().lower(): item for key, item in items}


def _is_pair(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(map(is_number, value))
