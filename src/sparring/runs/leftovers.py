"""The half-written files that killed processes leave under `out`."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from sparring.core.files import TEMPORARY_NAME
from sparring.runs.run_state import RUN_NAME, is_locked

FOLDERS = ("data/bc_pretraining", "models", "replays", "runs")


def temporaries(out: Path) -> Iterator[tuple[Path, str | None]]:
    """Those of `files.replacing`, each with the run that it belongs to, if any."""
    for path in (path for name in FOLDERS for path in (out / name).rglob(".*.tmp")):
        if TEMPORARY_NAME.fullmatch(path.name) and path.is_file():
            run = RUN_NAME.search(str(path.relative_to(out)))
            yield path, run[0] if run and (out / "runs" / run[0]).is_dir() else None


def abandoned(out: Path) -> Iterator[Path]:
    """A run's lock tells whether its writer lives, on any machine that shares the disk."""
    for path, run in temporaries(out):
        writer = int(path.suffixes[-2][1:])
        if not (is_locked(out / "runs" / run) if run else psutil.pid_exists(writer)):
            yield path
