"""What takes the space under `out`, and which of it can be done without."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparring.core.files import remove
from sparring.data.latest import is_recording, lasting_name, newest_of, owner_of
from sparring.data.layout import collected_data_sets, data_path
from sparring.data.reuse import RECEIPT
from sparring.errors import check_choice
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.leftovers import abandoned
from sparring.runs.run_state import RUN_NAME, is_locked, is_own, run_folders, saved_config

DELETABLE = LEFTOVERS, OLD_DATA, LATEST_DATA, CHECKPOINTS = (
    *("leftovers", "old_data"),
    *("latest_data", "checkpoints"),
)
NEEDED_DATA, OTHER_DATA = "needed_data", "other_data"
KINDS = {
    LEFTOVERS: "half-written files of killed processes",
    OLD_DATA: "data sets that a newer one has replaced",
    LATEST_DATA: "each game's latest data set",
    CHECKPOINTS: "what stopped and failed runs would resume from",
    NEEDED_DATA: "data sets that unfinished runs need",
    OTHER_DATA: "recordings of a server, and other files in data/",
    "models": "weights, generations and exports",
    "replays": "saved matches",
    "runs": "metrics, pages and the rest of runs/",
}


@dataclass
class CleanConfig:
    delete: list[str]

    def check(self) -> None:
        self.delete = [kind.strip().lower() for kind in self.delete]
        for kind in self.delete:
            check_choice("clean.delete", kind, DELETABLE)


def survey(out: Path, deleting: Collection[str] = ()) -> dict[str, list[Path]]:
    """Every file, by kind. A run needs no data once its checkpoints are among those `deleting`."""
    kinds = dict.fromkeys(_files(out / "data"), OTHER_DATA)
    kinds |= {path: name for name in ("models", "replays", "runs") for path in _files(out / name)}
    needed: list[Path] = []
    for folder in filter(is_own, run_folders(out)):
        running, needs = is_locked(folder), _needs(out, folder)
        if needs is not None and (running or CHECKPOINTS not in deleting):
            needed += needs
        if running:
            continue
        kinds |= dict.fromkeys(_shards(out, folder), LEFTOVERS if needs is None else CHECKPOINTS)
        if saved_config(folder).get("mode") == "ablation":  # which deletes these when it can
            kinds |= dict.fromkeys(_files(*folder.glob("data-[0-9]*/")), LEFTOVERS)
        if needs is not None:
            kinds |= dict.fromkeys(Checkpoints(folder).paths(), CHECKPOINTS)
    for folder in data_path(out).parents[1].glob("*/"):
        if RUN_NAME.fullmatch(folder.name) and not (out / "runs" / folder.name).exists():
            kinds |= dict.fromkeys(_shards(out, folder), LEFTOVERS)
    kinds |= _data_sets(out, {path.resolve() for path in needed})
    kinds |= dict.fromkeys(abandoned(out), LEFTOVERS)
    return {kind: [path for path in kinds if kinds[path] == kind] for kind in KINDS}


def sizes(found: dict[str, list[Path]]) -> dict[str, int]:
    """In bytes. A file with several names counts once, under the last of their kinds."""
    files: dict[tuple[int, int], tuple[str, int]] = {}
    for kind, paths in found.items():
        for path in paths:
            with suppress(FileNotFoundError):  # a run is at work
                status = path.lstat()
                files[status.st_dev, status.st_ino] = kind, status.st_size
    totals: dict[str, int] = defaultdict(int)
    for kind, size in files.values():
        totals[kind] += size
    return {kind: totals[kind] for kind in found}


def delete(out: Path, paths: Iterable[Path]) -> None:
    """And the folders that this empties."""
    for path in paths:
        remove(path)
        with suppress(OSError):
            for folder in path.relative_to(out).parents[:-2]:
                (out / folder).rmdir()


def _files(*folders: Path) -> Iterator[Path]:
    for top in folders:
        for folder, _, names in os.walk(top):
            yield from (Path(folder, name) for name in names)


def _shards(out: Path, run: Path) -> Iterator[Path]:
    path = data_path(out, run.name)
    return _files(*(path.with_name(f".{path.name}.{kind}") for kind in ("shards", "ranks")))


def _needs(out: Path, folder: Path) -> list[Path] | None:
    """The data sets that a run has yet to pretrain on, or None if there is nothing to resume."""
    checkpoints, own = Checkpoints(folder), [data_path(out, folder.name)]
    try:
        state = json.loads(checkpoints.header()["state"])
        if state["finished"]:
            return None
        pinned = [out / pin["path"] for pin in state["pins"].get("world_model.data", ())]
        return [] if "pretrain" in state["products"] else own + pinned
    except (AttributeError, LookupError, TypeError, ValueError):
        return own if checkpoints.paths() else None


def _data_sets(out: Path, needed: Collection[Path]) -> dict[Path, str]:
    """Only those that a run collected, since only they can be collected again."""
    owners = {
        path: owner_of(path)[0]
        for path in collected_data_sets(out)
        if RUN_NAME.fullmatch(path.parent.name) and not is_recording(path)
    }
    readable = [path for path, game in owners.items() if game]
    latest = {newest_of(readable, game) for game in set(owners.values()) if game}
    kinds = {}
    for path in readable:
        kind = LATEST_DATA if path in latest else OLD_DATA
        kinds[path] = NEEDED_DATA if path.resolve() in needed else kind
        if (receipt := path.with_name(RECEIPT)).is_file():
            kinds[receipt] = kinds[path]
    if (link := data_path(out)).is_file() and (twin := lasting_name(link)) in kinds:
        kinds[link] = kinds[twin]
    return kinds
