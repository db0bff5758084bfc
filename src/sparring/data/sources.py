"""Turns the names that a user gives into data set files."""

import filecmp
import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sparring.core.files import user_path
from sparring.data.latest import latest_data_set
from sparring.data.layout import data_path
from sparring.errors import SparringError

SUFFIXES = (".h5", ".hdf5")
LATEST = data_path(Path()).parts[-2:]


def find_data_sets(names: Sequence[str], out: Path, game: str | None = None) -> list[Path]:
    """Each name is a file, a folder or a glob. None at all means `game`'s latest under `out`."""
    if not names:
        return [_latest(out, game)]
    distinct: dict[tuple[int, int], Path] = {}
    for path in (path for name in names for path in _expand(name)):
        status = path.stat()
        key = status.st_dev, status.st_ino
        # A run's own name is the better one: the next collection takes `latest` for itself.
        if key not in distinct or _is_latest(distinct[key]):
            distinct[key] = path
    runs = [path for path in distinct.values() if not _is_latest(path)]
    # `latest` is a copy where there are no hard links, and once its folder has been copied.
    return [
        path
        for path in distinct.values()
        if not (_is_latest(path) and any(filecmp.cmp(path, run, shallow=False) for run in runs))
    ]


def _latest(out: Path, game: str | None) -> Path:
    if (latest := latest_data_set(out, game)) is None:
        whose = f" of {game}" if game else ""
        raise SparringError(
            f"there is no data set{whose} at {data_path(out, '*')}: "
            "make one with mode=collect_massive"
        )
    return latest


def _is_latest(path: Path) -> bool:
    return path.parts[-2:] == LATEST


def _expand(name: str) -> list[Path]:
    if not name.strip():
        raise SparringError("a data set's name is empty: give a file, a folder or a glob")
    path = user_path(name)
    if path.is_file():
        return [path]
    if path.is_dir():
        found, cause = list(_within(path)), f"the folder {path} holds no .h5 or .hdf5 file"
    elif glob.escape(name) != name:
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207  (Path's must be relative)
        found = [file for match in sorted(matches) for file in _within(Path(match))]
        cause = f"no .h5 or .hdf5 file matches {name}"
    else:
        found, cause = [], f"there is no data set at {path}"
    if not found:
        raise SparringError(f"{cause}: make one with mode=collect_massive")
    return found


def _within(path: Path) -> Iterator[Path]:
    """Hidden names are passed over: temporary files have them, as do macOS's `._` files."""
    if not path.is_dir():
        if path.suffix.lower() in SUFFIXES:
            yield path
        return
    seen = set()
    for folder, folders, files in os.walk(path, onerror=_refuse, followlinks=True):
        seen.add(Path(folder).resolve())
        folders[:] = sorted(
            name for name in folders if name[0] != "." and Path(folder, name).resolve() not in seen
        )
        for name in sorted(files):
            if name[0] != "." and name.lower().endswith(SUFFIXES):
                yield Path(folder, name)


def _refuse(error: OSError) -> None:
    raise SparringError(f"cannot read {error.filename}: {error.strerror}") from error
