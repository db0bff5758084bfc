"""Which data set under `out` is a game's latest."""

import filecmp
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from sparring.core.provenance import config_of, is_smoke_test
from sparring.data.archive import Archive
from sparring.data.layout import collected_data_sets, data_path
from sparring.data.opening import game_name_of
from sparring.errors import SparringError


def latest_data_set(out: Path, game: str | None) -> Path | None:
    """The newest of `game`, or of any game. A smoke test's counts only where there is no other.

    It is given by its run's own name, which the next collection will not take.
    """
    paths, link = collected_data_sets(out), data_path(out)
    if link.is_file() and lasting_name(link) == link:  # its run's file is gone, or it had none
        paths.insert(0, link)
    return newest_of(paths, game)


def newest_of(paths: Iterable[Path], game: str | None) -> Path | None:
    """`paths` have the newest first."""
    smoke_tests = []
    for path in paths:
        owner, smoke_test = owner_of(path)
        if game is None or owner in (game, None):  # whoever reads a damaged one names the damage
            if not smoke_test:
                return path
            smoke_tests.append(path)
    return next(iter(smoke_tests), None)


def owner_of(path: Path) -> tuple[str | None, bool]:
    """A data set's game, unless it is too damaged to tell, and whether a smoke test made it."""
    with suppress(SparringError), closing(Archive(path)) as archive:
        return game_name_of(archive), is_smoke_test(archive.attributes())
    return None, False


def is_recording(path: Path) -> bool:
    """Whether it holds others' play on a server, which cannot be collected again."""
    with suppress(SparringError), closing(Archive(path)) as archive:
        return bool(config_of(archive.attributes()).get("collect", {}).get("watch"))
    return False


def lasting_name(path: Path) -> Path:
    """For `latest`, the file of a run that has the same bytes, if there is one."""
    if path.parent.name != data_path(Path()).parent.name:
        return path
    others = sorted(set(path.parent.parent.glob(f"*/{path.name}")) - {path}, reverse=True)
    twins = (each for each in others if each.samefile(path) or filecmp.cmp(each, path, False))
    return next(twins, path)
