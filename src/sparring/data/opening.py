"""Tells whose a data set is, and opens it with the reader for its layout."""

from contextlib import closing, suppress
from pathlib import Path

from sparring.core.source import Source
from sparring.data.archive import Archive
from sparring.data.foreign import ForeignDataSet
from sparring.data.reader import DataSet
from sparring.errors import SparringError
from sparring.games.foreign import ForeignLayout
from sparring.games.interface import Game
from sparring.games.registry import game_names, load_game
from sparring.sources.stored import StoredSource


def open_data_set(path: Path, game: Source) -> DataSet:
    with closing(Archive(path)) as archive:
        if isinstance(game, Game) and (layout := foreign_layout(archive, game)):
            return ForeignDataSet(path, game, layout)
        if found := _foreign_game(archive):
            name, program = found[0].spec.name, found[1].program
            raise SparringError(
                f"{path} is a {program} data set, for the game {name}, not {game.spec.name}: "
                f"add game={name}"
            )
    return DataSet(path, game)


def game_of(path: Path) -> Source:
    """The game that a data set says it is for, or that knows its layout."""
    with closing(Archive(path)) as archive:
        name, spaces = game_name_of(archive), archive.attributes().get("spaces")
    try:
        return load_game(name) if spaces is None else StoredSource(name, str(spaces))
    except SparringError as error:
        raise SparringError(f"{path}: {error}") from error


def game_name_of(archive: Archive) -> str:
    if found := _foreign_game(archive):
        return found[0].spec.name
    if str(archive.attributes().get("format")) != "sparring data set":
        raise SparringError(f"{archive.path} is not a Sparring data set file: see its `format`")
    return str(archive.attribute("game"))


def foreign_layout(archive: Archive, game: Source) -> ForeignLayout | None:
    """Most of its arrays are enough, so that a damaged file is refused for what it lacks."""
    if (
        not isinstance(game, Game)
        or game.foreign_layout is None
        or "format" in archive.attributes()
    ):
        return None
    names = game.foreign_layout.arrays(0).keys()
    return game.foreign_layout if 2 * len(names & archive.names()) > len(names) else None


def _foreign_game(archive: Archive) -> tuple[Game, ForeignLayout] | None:
    if "format" not in archive.attributes():
        for name in game_names():
            with suppress(SparringError):  # a plug-in that fails to load does not break the others
                if layout := foreign_layout(archive, game := load_game(name)):
                    return game, layout
    return None
