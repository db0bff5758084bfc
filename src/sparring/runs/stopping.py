"""Asks a run to stop at its next checkpoint, from another process."""

import time
from collections.abc import Callable
from pathlib import Path

from sparring.errors import SparringError
from sparring.runs.run_state import (
    INTERRUPTED,
    RUNNING,
    ask_to_stop,
    find_runs,
    read_status,
    run_folders,
    saved_config,
)
from sparring.runs.settings import COLLECTING_MODES, TRAINING_MODES

POLL_SECONDS = 0.1


def run_to_stop(out: Path, name: str) -> Path:
    """Of several runs of one name, the newest that is running."""
    latest = name.lower() == "latest"
    folders = run_folders(out) if latest else find_runs(out, name, "runs.stop")
    running = next((each for each in folders if read_status(each).state == RUNNING), None)
    if latest and running is None:
        raise SparringError(f"runs.stop=latest: no run in {out / 'runs'} is running")
    return running or folders[0]


def stop(folder: Path, wait_seconds: float, say: Callable[[str], None]) -> None:
    name = folder.name
    if (state := read_status(folder).state) != RUNNING:
        say(f"{name} is not running, so nothing was done: it is {state}")
        return
    if (mode := saved_config(folder).get("mode")) not in (*TRAINING_MODES, *COLLECTING_MODES):
        raise SparringError(
            f"runs.stop: {name} is of mode={mode}, which takes no checkpoints: stop it with Ctrl-C"
        )
    ask_to_stop(folder)
    say(f"asked {name} to stop at its next checkpoint; waiting up to {wait_seconds:g} s")
    deadline = time.perf_counter() + wait_seconds
    while (state := read_status(folder).state) == RUNNING and time.perf_counter() < deadline:
        time.sleep(POLL_SECONDS)
    if state == INTERRUPTED:
        say(f"it has stopped: its command with resume={name} carries on")
    elif state != RUNNING:
        say(f"it {state} before it could stop")
    elif wait_seconds:
        raise SparringError(
            f"{name} is still running after runs.wait_seconds={wait_seconds:g}: "
            "the request stands, and mode=runs shows when it has stopped"
        )
