"""Appends a run's metrics to metrics.jsonl and metrics.csv, and passes them on to its trackers."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sparring.core.files import InUse, writing
from sparring.core.progress import State
from sparring.runs.trackers import Tracker

JSONL, CSV = "metrics.jsonl", "metrics.csv"
GROWING = (JSONL, CSV, "tensorboard/events.*")  # the files that are only ever appended to
HEADERS = {CSV: "stage,step,seconds,metric,value\n"}
DRAW_SECONDS = 60.0  # between heat maps, so that a short run draws its own only at its end
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class MetricLog:
    def __init__(
        self, folder: Path, trackers: Sequence[Tracker] = (), resumed: State | None = None
    ) -> None:
        """A resumed run's folder must have been given to `rewind`."""
        self.folder, self._trackers = folder, trackers
        self._started = time.perf_counter() - (resumed["seconds"] if resumed else 0)
        self._heat_maps: dict[str, list[list[float]]] = resumed["heat_maps"] if resumed else {}
        self._undrawn, self._drawn_at = set(self._heat_maps), time.perf_counter()
        # Text that waits for its file: on Windows, a spreadsheet locks the one that it shows.
        self._waiting: dict[str, str] = dict(resumed.get("waiting", {})) if resumed else {}

    def state(self) -> State:
        """What has been written so far is made to outlast a power cut."""
        sizes = {}
        for name, path in _growing(self.folder).items():
            self._append(name, "")
            with writing(path):
                with suppress(PermissionError), path.open("ab") as file:
                    os.fsync(file.fileno())
                sizes[name] = path.stat().st_size
        seconds = time.perf_counter() - self._started
        waiting = dict(self._waiting)
        return {
            "seconds": seconds,
            "sizes": sizes,
            "heat_maps": self._heat_maps,
            "waiting": waiting,
        }

    @property
    def behind(self) -> list[Path]:
        """The files that lack their last records, since another program has them locked."""
        return [self.folder / name for name in self._waiting]

    def write(
        self,
        stage: str,
        step: int,
        metrics: Mapping[str, float],
        curves: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        """Each curve is the next epoch's row in the heat map of its name."""
        seconds = round(time.perf_counter() - self._started, 2)
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        rows = {name: list(map(float, row)) for name, row in (curves or {}).items() if len(row)}
        lists = {name: [v if math.isfinite(v) else None for v in row] for name, row in rows.items()}
        record = {"stage": stage, "step": step, "seconds": seconds, **finite, **lists}
        self._append(JSONL, json.dumps(record) + "\n")

        # One value to a row, since each stage has metrics of its own.
        values = finite | {
            f"{name}/{number}": value
            for name, row in rows.items()
            for number, value in enumerate(row, 1)
            if math.isfinite(value)
        }
        start = f"{csv_text(stage)},{step},{seconds}"
        lines = "".join(f"{start},{csv_text(n)},{v:.7g}\n" for n, v in values.items())
        self._append(CSV, lines)

        for name, row in rows.items():
            self._heat_maps.setdefault(name, []).append(row)
        self._undrawn |= rows.keys()
        if self._trackers or time.perf_counter() - self._drawn_at >= DRAW_SECONDS:
            self.draw()
        pictures = {name: self.folder / f"{name}.png" for name in rows}
        for tracker in self._trackers:
            tracker.write(stage, step, finite, pictures)

    def draw(self) -> None:
        """Brings the heat maps up to date."""
        while self._undrawn:
            # Imported late, so that a run with no curves does not wait for matplotlib.
            from sparring.runs.heat_map import draw_heat_map

            name = self._undrawn.pop()
            with suppress(InUse):  # the next epoch's has every row
                draw_heat_map(self.folder / f"{name}.png", name, self._heat_maps[name])
            self._drawn_at = time.perf_counter()

    def _append(self, name: str, text: str) -> None:
        path, text = self.folder / name, self._waiting.pop(name, "") + text
        if not text:
            return
        with writing(path):
            try:
                file = path.open("ab", buffering=0)
            except PermissionError:
                if not path.exists():
                    raise
                self._waiting[name] = text
                return
            with file:
                size = file.tell()
                rest = (text if size else HEADERS.get(name, "") + text).encode()
                try:
                    while rest:
                        rest = rest[file.write(rest) :]
                except OSError:
                    file.truncate(size)  # no half line
                    raise


def csv_text(text: str) -> str:
    """A field that a spreadsheet takes for text, and never for a formula."""
    if text.startswith(FORMULA_STARTS) or text.lstrip().startswith(FORMULA_STARTS):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',"\r\n') else text


def rewind(folder: Path, state: State) -> list[Path]:
    """Take back all that was written after `state`. Returns the files that hold less than then."""
    sizes, found = state["sizes"], _growing(folder)
    short = [folder / name for name in sizes if name not in found]
    for name, path in found.items():
        with writing(path):
            if name not in sizes:
                path.unlink()
            elif path.stat().st_size > sizes[name]:
                os.truncate(path, sizes[name])
            elif path.stat().st_size < sizes[name]:
                short.append(path)
                if name in (JSONL, CSV):
                    os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
    return short


def read_records(folder: Path) -> Iterator[tuple[str, int, dict[str, float]]]:
    """The stage, the step and the metrics of each record so far, without its curves."""
    with suppress(FileNotFoundError), (folder / JSONL).open("rb") as file:
        for line in file:
            with suppress(ValueError):
                record = json.loads(line)
                stage, step, _ = (record.pop(key) for key in ("stage", "step", "seconds"))
                yield stage, step, {n: v for n, v in record.items() if not isinstance(v, list)}


def _growing(folder: Path) -> dict[str, Path]:
    paths = (path for pattern in GROWING for path in sorted(folder.glob(pattern)))
    return {path.relative_to(folder).as_posix(): path for path in paths}
