"""Appends a run's metrics to metrics.jsonl and metrics.csv."""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path

from sparring.files import writing


class MetricLog:
    def __init__(self, folder: Path) -> None:
        self.folder, self._started = folder, time.monotonic()

    def write(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        seconds = round(time.monotonic() - self._started, 2)
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        record = {"stage": stage, "step": step, "seconds": seconds, **finite}
        self._append("metrics.jsonl", "", json.dumps(record) + "\n")
        # One value to a row, since each stage has metrics of its own.
        rows = "".join(f"{stage},{step},{seconds},{n},{value:.7g}\n" for n, value in finite.items())
        self._append("metrics.csv", "stage,step,seconds,metric,value\n", rows)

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
