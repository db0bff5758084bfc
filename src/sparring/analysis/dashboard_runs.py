"""Which runs a dashboard shows, and what is known of their game."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sparring.core.spaces import EnvSpec
from sparring.errors import SparringError
from sparring.games.registry import game_names, load_game
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.run_state import find_runs, group_folders, labelled, run_folders, saved_config
from sparring.runs.settings import TRAINING_MODES

ALL, KEY = "all", "dashboard.runs"


def choose_runs(
    out: Path, names: Sequence[str], group: str | None, game: str, say: Callable[[str], None]
) -> list[Path]:
    """The oldest first, all of one game. Those that are named need not be of `game`."""
    if names and [name.lower() for name in names] != [ALL]:
        found = {folder for name in names for folder in _named(out, name, game)}
    elif group:
        found = set(_trained(group_folders(out, group), f"group={group}", game))
    else:
        found = set(_of_game(out, game, say)[: None if names else 1])
    if len(games := {str(saved_config(folder).get("game")) for folder in found}) > 1:
        raise SparringError(
            f"these runs are of {' and '.join(sorted(games))}, and a page has one game: "
            f"add game={min(games - {game})}, and list only its runs"
        )
    return sorted(found)


def spec_of(folder: Path) -> EnvSpec:
    """Of an installed game. Of any other, only what finds its registry: no game is imported."""
    if (game := str(saved_config(folder).get("game"))) in game_names():
        return load_game(game).spec
    stamp = Checkpoints(folder).header()
    rules = int(text) if (text := stamp.get("rules_version", "")).isdecimal() else 1
    return EnvSpec(name=stamp.get("game", game), parts={}, heads=(), rules_version=rules)


def _named(out: Path, name: str, game: str) -> list[Path]:
    """A whole group, or else one run."""
    if group := labelled(out, "group", name):
        return _trained(group, f"{KEY}={name}", game)
    return _trained(find_runs(out, name, KEY), f"{KEY}={name}", game)[:1]


def _trained(folders: Sequence[Path], asked: str, game: str) -> list[Path]:
    """The training runs among them: those of `game`, if there are any."""
    configs = {folder: saved_config(folder) for folder in folders}
    if not (found := [each for each in folders if configs[each].get("mode") in TRAINING_MODES]):
        if not (config := configs[folders[0]]):
            raise SparringError(f"{asked}: its config.yaml cannot be read")
        raise SparringError(
            f"{asked} is a run of mode={config.get('mode')}, which has no dashboard"
        )
    return [each for each in found if configs[each].get("game") == game] or found


def _of_game(out: Path, game: str, say: Callable[[str], None]) -> list[Path]:
    """Its training runs, the newest first."""
    by_game: dict[str, list[Path]] = {}
    for folder in run_folders(out):
        if not (config := saved_config(folder)):
            say(f"{folder.name} is left out: its config.yaml cannot be read")
        elif config.get("mode") in TRAINING_MODES:
            by_game.setdefault(str(config.get("game")), []).append(folder)
    if game in by_game:
        return by_game[game]
    others = [
        f"game={name}" if name in game_names() else f"{KEY}={folders[0].name}"
        for name, folders in sorted(by_game.items())
    ]
    way_out = f"try {' or '.join(others)}" if others else "mode=train makes one"
    raise SparringError(f"there is no training run of {game} in {out / 'runs'}: {way_out}")
