"""The runs under `out`, as they are listed: their states, settings and results."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sparring.core.files import read_text
from sparring.core.plain_text import plain, table
from sparring.errors import SparringError
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.comparison import Comparison, SavedRun, filled_columns, shown, title
from sparring.runs.run_state import age_seconds, read_status, saved_config
from sparring.runs.settings import TRAINING_MODES, spelt

SUMMARY, MAX_SUMMARY_BYTES = "summary.json", 16 << 20
OWN_COLUMNS = ("group", "mode", "game", "seed", "state", "stage")


def read_run(folder: Path) -> SavedRun:
    """Whatever cannot be read is empty."""
    report = None
    with suppress(SparringError, LookupError, RecursionError, TypeError, ValueError):
        if (folder / SUMMARY).exists():
            report = json.loads(read_text(folder / SUMMARY, MAX_SUMMARY_BYTES))
        elif (state := json.loads(Checkpoints(folder).header()["state"]))["finished"]:
            report = state["report"]  # a run without PPO writes no summary
    return SavedRun(folder.name, saved_config(folder), report if isinstance(report, dict) else {})


class Listing:
    def __init__(self, folders: Sequence[Path]) -> None:
        """`folders` are oldest first. Only training runs are compared."""
        runs = list(map(read_run, folders))
        self.comparison = Comparison(r for r in runs if r.config.get("mode") in TRAINING_MODES)
        self.runs = list(map(self._described, folders, runs))

    def report(self) -> dict[str, Any]:
        return {"runs": self.runs} | self.comparison.report()

    def __str__(self) -> str:
        keys = [key for key in self.comparison.keys if key not in OWN_COLUMNS]
        results = list(dict.fromkeys(result for run in self.runs for result in run["results"]))
        rows = [["run", "name", *OWN_COLUMNS, "progress", "age", *keys, *map(title, results)]]
        for run in self.runs:
            cells = [run["id"], run["name"] if run["name"] != run["id"] else ""]
            cells += ["" if run[key] is None else str(run[key]) for key in OWN_COLUMNS]
            cells += ["" if run["progress"] is None else f"{run['progress']:.0%}"]
            cells += [_age(run["age_seconds"])]
            cells += [spelt(run["settings"].get(key, "")) for key in keys]
            rows.append(cells + [shown(result, run["results"].get(result)) for result in results])
        heading, *lines = table(filled_columns(rows)).split("\n")
        errors = [f"\n  {plain(run['error'])}" if run["error"] else "" for run in self.runs]
        text = "\n".join([heading, *map(str.__add__, lines, errors)])
        return f"{text}\n\n{self.comparison.table()}" if self.comparison.has_means else text

    def _described(self, folder: Path, run: SavedRun) -> dict[str, Any]:
        status, compared = read_status(folder), run.config.get("mode") in TRAINING_MODES
        return {
            "id": run.id,
            "name": run.name or run.id,
            "group": run.group,
            **{key: run.text(key) for key in ("mode", "game")},
            "seed": run.seed,
            **asdict(status),
            "progress": status.done / status.total if status.total else None,
            "age_seconds": round(age_seconds(folder)),
            "folder": str(folder.absolute()),
            "settings": self.comparison.settings_of(run) if compared else {},
            "results": run.results,
        }


def _age(seconds: int) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}"
    return f"{seconds} s"
