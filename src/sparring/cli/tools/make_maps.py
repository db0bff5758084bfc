"""Writes generated maps as files, to look at, to edit, and to give to environment.maps."""

import json
from collections.abc import Sequence

from sparring.cli.flags import ToolParser
from sparring.config.compose import load_config
from sparring.core.files import user_path, write_json
from sparring.errors import SparringError
from sparring.games.registry import load_game


def make_maps(arguments: Sequence[str]) -> None:
    parser = ToolParser(description=__doc__)
    parser.add_argument("folder", type=user_path, help="where the files go")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="seed, game, environment.*"
    )
    parser.add_argument("--count", type=int, default=8, help="how many (default 8)")
    parser.add_argument("--held-out", action="store_true", help="evaluation's maps, not training's")
    flags = parser.parse_intermixed_args(arguments)
    config = load_config("config", [f"environment.generated_maps={flags.count}", *flags.overrides])
    game = load_game(config.game)
    maps = game.maps(config.environment.resolve(game), config.seed, flags.held_out)
    files = {flags.folder / f"map_{n:03}.json": text for n, text in enumerate(maps.documents())}
    if taken := [path for path in files if path.exists()]:
        raise SparringError(f"{taken[0]} exists and may have been edited: choose another folder")
    for path, text in files.items():
        write_json(path, json.loads(text))
        print(path)
