"""Appends a run's metrics to metrics.jsonl and metrics.csv, and passes them on to its trackers."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from sparring.files import writing
from sparring.training.trackers import Tracker


class MetricLog:
    def __init__(self, folder: Path, trackers: Sequence[Tracker] = ()) -> None:
        self.folder, self._trackers, self._started = folder, trackers, time.monotonic()
        self._heat_maps: dict[str, list[list[float]]] = {}

    def write(
        self,
        stage: str,
        step: int,
        metrics: Mapping[str, float],
        curves: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        """Each curve is the next epoch's row in the heat map of its name."""
        seconds = round(time.monotonic() - self._started, 2)
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        rows = {name: list(map(float, row)) for name, row in (curves or {}).items() if len(row)}
        lists = {name: [v if math.isfinite(v) else None for v in row] for name, row in rows.items()}
        record = {"stage": stage, "step": step, "seconds": seconds, **finite, **lists}
        self._append("metrics.jsonl", "", json.dumps(record) + "\n")

        # One value to a row, since each stage has metrics of its own.
        values = finite | {
            f"{name}/{number}": value
            for name, row in rows.items()
            for number, value in enumerate(row, 1)
            if math.isfinite(value)
        }
        lines = "".join(f"{stage},{step},{seconds},{n},{v:.7g}\n" for n, v in values.items())
        self._append("metrics.csv", "stage,step,seconds,metric,value\n", lines)

        pictures = {name: self._extend_heat_map(name, row) for name, row in rows.items()}
        for tracker in self._trackers:
            tracker.write(stage, step, finite, pictures)

    def _extend_heat_map(self, name: str, row: list[float]) -> Path:
        # Imported late, so that a run with no curves does not wait for matplotlib.
        from sparring.training.heat_map import draw_heat_map

        path, rows = self.folder / f"{name}.png", self._heat_maps.setdefault(name, [])
        rows.append(row)
        draw_heat_map(path, name, rows)
        return path

    def _append(self, name: str, header: str, text: str) -> None:
        path = self.folder / name
        with writing(path), path.open("ab", buffering=0) as file:
            size = file.tell()
            rest = (text if size else header + text).encode()
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                file.truncate(size)  # no half line
                raise
