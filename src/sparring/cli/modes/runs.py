"""mode=runs: list the runs under `out`, or ask one to stop."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sparring.config.schema import RESUMABLE_MODES
from sparring.errors import SparringError
from sparring.pipeline.context import Context
from sparring.runs.run_state import (
    INTERRUPTED,
    RUNNING,
    age_seconds,
    ask_to_stop,
    find_run,
    read_status,
    run_folders,
    saved_config,
)

POLL_SECONDS = 0.1
HEADINGS = ("run", "mode", "game", "seed", "state", "stage", "progress", "age")


def run(context: Context) -> None:
    if context.config.runs.stop:
        _stop(context, _to_stop(context.out, context.config.runs.stop))
        return
    runs = [_describe(folder) for folder in reversed(run_folders(context.out))]
    context.report.update(runs=runs)
    context.say(_table(runs) if runs else f"there are no runs in {context.out / 'runs'}")


def _describe(folder: Path) -> dict[str, Any]:
    config, status = saved_config(folder), read_status(folder)
    settings = {key: config.get(key) for key in ("mode", "game", "seed")}
    return {
        "name": folder.name,
        **{key: value if isinstance(value, str | int) else None for key, value in settings.items()},
        **asdict(status),
        "progress": status.done / status.total if status.total else None,
        "age_seconds": round(age_seconds(folder)),
        "folder": str(folder.absolute()),
    }


def _table(runs: list[dict[str, Any]]) -> str:
    rows = [list(HEADINGS)]
    for each in runs:
        cells = [each[key] for key in ("name", "mode", "game", "seed", "state", "stage")]
        cells += [None if each["progress"] is None else f"{each['progress']:.0%}"]
        cells += [_age(each["age_seconds"])]
        rows.append(["-" if cell is None else _printable(str(cell)) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row, error in zip(rows, [None, *(each["error"] for each in runs)], strict=True):
        lines.append("  ".join(map(str.ljust, row, widths)).rstrip())
        if error:
            lines.append(f"  {_printable(error)}")
    return "\n".join(lines)


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _age(seconds: int) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}"
    return f"{seconds} s"


def _to_stop(out: Path, name: str) -> Path:
    if name.lower() != "latest":
        return find_run(out, name, "runs.stop")
    for folder in run_folders(out):
        if read_status(folder).state == RUNNING:
            return folder
    raise SparringError(f"runs.stop=latest: no run in {out / 'runs'} is running")


def _stop(context: Context, folder: Path) -> None:
    before, wait = _describe(folder), context.config.runs.wait_seconds
    if before["state"] != RUNNING:
        context.report.update(runs=[before])
        context.say(f"{folder.name} is not running, so nothing was done: it is {before['state']}")
        return
    if before["mode"] not in RESUMABLE_MODES:
        raise SparringError(
            f"runs.stop: {folder.name} is of mode={before['mode']}, which takes no checkpoints: "
            "stop it with Ctrl-C"
        )
    ask_to_stop(folder)
    context.say(f"asked {folder.name} to stop at its next checkpoint; waiting up to {wait:g} s")
    deadline = time.perf_counter() + wait
    while read_status(folder).state == RUNNING and time.perf_counter() < deadline:
        time.sleep(POLL_SECONDS)
    after = _describe(folder)
    context.report.update(runs=[after])
    context.say(_table([after]))
    if after["state"] == INTERRUPTED:
        context.say(f"it has stopped: its command with resume={folder.name} carries on")
    elif after["state"] != RUNNING:
        context.say(f"it {after['state']} before it could stop")
    elif wait:
        raise SparringError(
            f"{folder.name} is still running after runs.wait_seconds={wait:g}: "
            "the request stands, and mode=runs shows when it has stopped"
        )
