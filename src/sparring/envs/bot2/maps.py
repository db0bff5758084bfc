"""The maps to play on: go-towerfall's own folder of them, Sparring's map files, or generated."""

import warnings
from dataclasses import replace

from sparring.envs.bot2.options import Options
from sparring.errors import check_choice
from sparring.games.interface import Game
from sparring.games.towerfall.atlas import Atlas

ALL, DEFAULT = "all", "default"
SERVER_FOLDER = "backend/pkg/server/game_maps/meta"  # in a checkout of go-towerfall


def load_atlas(game: Game, options: Options) -> Atlas:
    environment = replace(
        game.default_environment(), maps=options.map_paths, generated_maps=options.generated_maps
    )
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
