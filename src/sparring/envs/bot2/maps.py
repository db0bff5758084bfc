"""The maps to play on: go-towerfall's own folder of them, Sparring's map files, or generated."""

import warnings
from dataclasses import replace
from pathlib import Path

from sparring.envs.bot2.options import Options
from sparring.errors import SparringError, check_choice
from sparring.files import read_json_values, read_text, user_path
from sparring.games.interface import Game
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.maps import Map, parse_map, read_map_files
from sparring.games.towerfall.state import CELL

ALL, DEFAULT = "all", "default"
SERVER_FOLDER = "backend/pkg/server/game_maps/meta"  # in a checkout of go-towerfall
MAX_FILE_BYTES = 1 << 20


def load_atlas(game: Game, options: Options) -> Atlas:
    maps: list[Map] = []
    for name in options.map_paths:
        path = user_path(name)
        maps += _read_folder(path) if path.is_dir() else read_map_files([name])
    if maps:
        atlas = game.read_maps([each.to_json() for each in maps], "maps")
    else:
        environment = replace(game.default_environment(), generated_maps=options.generated_maps)
        atlas = game.maps(environment, seed=0, held_out=False)
    assert isinstance(atlas, Atlas)
    return atlas


def choose_maps(atlas: Atlas, options: Options, map_type: str | None) -> list[int]:
    """The maps that `map_type` names, by their place in the atlas."""
    names = [each.name for each in atlas.maps]
    if map_type is None:
        map_type = DEFAULT if DEFAULT in names else ALL
    if map_type != ALL and not options.map_paths:
        warnings.warn(
            f"playing on generated maps, not on {map_type}: Sparring does not ship go-towerfall's "
            f"maps, so pass maps=ITS_CHECKOUT/{SERVER_FOLDER}",
            stacklevel=2,
        )
        map_type = ALL
    check_choice("map_type", map_type, [*dict.fromkeys(names), ALL])
    return [index for index, name in enumerate(names) if map_type in (name, ALL)]


def _read_folder(folder: Path) -> list[Map]:
    """The server's format: a JSON file for each map, in cells, and a text file of its rows."""
    paths = sorted(folder.glob("*.json"))
    if not paths:
        raise SparringError(f"maps: {folder} has no .json file: use go-towerfall's {SERVER_FOLDER}")
    return [_read_server_map(path) for path in paths]


def _read_server_map(path: Path) -> Map:
    values, cell = [value for _, value in read_json_values(path, MAX_FILE_BYTES)], float(CELL)
    try:
        (meta,) = values
        origin, layout = meta["origin_index"], path.parent / meta["layout_file"]
        size = [cell * meta["view_size"][axis] for axis in "xy"]
        spawns = [
            [cell * (at[axis] - origin[axis]) for axis in "xy"] for at in meta["spawn_indices"]
        ]
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise SparringError(
            f"{path} is not one of go-towerfall's maps, with a layout_file, an origin_index, "
            "spawn_indices and a view_size; name a Sparring map by its file, not its folder"
        ) from error
    lines = [line.strip() for line in read_text(layout, MAX_FILE_BYTES).splitlines()]
    width = max(map(len, lines), default=0)
    rows = ["".join(c if c == "B" else "." for c in line.ljust(width)) for line in lines if line]
    return parse_map({"name": path.stem, "size": size, "rows": rows, "spawns": spawns}, str(path))
