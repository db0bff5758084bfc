"""What state a run is in: its one writer keeps run.json, and holds a lock that dies with it."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from sparring.core.files import read_text, user_path, write_json, write_text, writing
from sparring.core.provenance import config_of
from sparring.errors import SparringError, TemporaryError
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.settings import COLLECTING_MODES, TRAINING_MODES

RUNNING, FINISHED, FAILED, INTERRUPTED = "running", "finished", "failed", "interrupted"
UNKNOWN = "unknown"
FORMAT = {"format": "sparring run", "format_version": 1}
NAME_FORMAT, RUN_NAME = "%Y%m%d-%H%M%S-%f", re.compile(r"[0-9]{8}-[0-9]{6}-[0-9]{6}")
CONFIG, STATUS, LOCK, STOP = "config.yaml", "run.json", "lock", "stop"
MAX_BYTES = 1 << 20
# A reader holds the lock for an instant to probe it, so nobody gives up at the first try.
WRITER_WAIT_SECONDS, READER_WAIT_SECONDS = 2.0, 0.2
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Status:
    state: str
    stage: str | None = None
    done: int = 0
    total: int = 0
    error: str | None = None


class RunWriter:
    """Holds a run's lock until it is closed. Child processes do not inherit it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, _lock(folder)
        self.status = Status(RUNNING)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(WRITER_WAIT_SECONDS)
            except Timeout:
                raise TemporaryError(
                    f"the run {folder.name} is already running, locked by another process: wait "
                    f"for it, or stop it with mode=runs runs.stop={folder.name}"
                ) from None
            (folder / STOP).unlink(missing_ok=True)  # it was meant for an earlier writer

    @property
    def asked_to_stop(self) -> bool:
        return (self.folder / STOP).exists()

    def record(self, **changes: Any) -> None:
        self.status = replace(self.status, **changes)
        write_json(self.folder / STATUS, FORMAT | asdict(self.status))

    def close(self) -> None:
        with suppress(OSError):
            (self.folder / STOP).unlink()
        self._lock.release()


def new_run_name() -> str:
    return datetime.now(UTC).strftime(NAME_FORMAT)


def run_folders(out: Path) -> list[Path]:
    """The newest first. Under a run's name, any one of its files is enough."""
    marks = [*out.glob(f"runs/*/{CONFIG}"), *out.glob(f"runs/*/{STATUS}")]
    marks += [p for p in out.glob("runs/*/checkpoints") if RUN_NAME.fullmatch(p.parent.name)]
    return sorted({path.parent for path in marks}, reverse=True)


def is_own(folder: Path) -> bool:
    """Other programs keep their runs in a folder of that name too."""
    return bool(RUN_NAME.fullmatch(folder.name)) or _recorded(folder).state != UNKNOWN


def find_runs(out: Path, name: str, key: str) -> list[Path]:
    """The run with this id or folder, or else those of this name. `key` is the setting."""
    folders, path = run_folders(out), user_path(name).resolve()
    found = [folder for folder in folders if name == folder.name or path == folder.resolve()]
    if found := found or labelled(out, "name", name):
        return found
    raise SparringError(f"{key}={name}: there is no such run in {out / 'runs'}; see mode=runs")


def group_folders(out: Path, group: str) -> list[Path]:
    if found := labelled(out, "group", group):
        return found
    raise SparringError(f"group={group}: no run in {out / 'runs'} is of that group; see mode=runs")


def labelled(out: Path, key: str, label: str) -> list[Path]:
    """The runs whose `name` or `group` is this, the newest first."""
    return [folder for folder in run_folders(out) if saved_config(folder).get(key) == label]


def saved_config(folder: Path) -> dict[str, Any]:
    """Empty if it cannot be read. A checkpoint's copy comes first, since resuming goes by it."""
    if config := config_of(Checkpoints(folder).header()):
        return config
    try:
        config = yaml.safe_load(read_text(folder / CONFIG, MAX_BYTES))
    except (SparringError, RecursionError, ValueError, yaml.YAMLError):
        return {}
    return config if isinstance(config, dict) else {}


def age_seconds(folder: Path) -> float:
    """Since the run's start, which is its name unless it has been renamed."""
    try:
        started = datetime.strptime(folder.name, NAME_FORMAT).replace(tzinfo=UTC).timestamp()
    except ValueError:
        started = folder.stat().st_mtime
    return max(0.0, time.time() - started)


def read_status(folder: Path) -> Status:
    status = _recorded(folder)
    if status.state != RUNNING:
        return status
    try:
        with _lock(folder).acquire(READER_WAIT_SECONDS):
            status = _recorded(folder)  # its writer may have just finished
    except Timeout:
        return status
    except OSError as error:
        return replace(status, state=UNKNOWN, error=f"cannot test its lock: {error.strerror}")
    return replace(status, state=INTERRUPTED) if status.state == RUNNING else status


def is_locked(folder: Path) -> bool:
    """Whether a process is at work on the run, or may be."""
    try:
        with _lock(folder).acquire(READER_WAIT_SECONDS):
            return False
    except OSError:  # Timeout is one
        return True


def ask_to_stop(folder: Path) -> None:
    write_text(folder / STOP, "")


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


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / LOCK)


def _recorded(folder: Path) -> Status:
    path = folder / STATUS
    with suppress(SparringError, ValueError, LookupError, TypeError):
        fields = json.loads(read_text(path, MAX_BYTES))
        if all(fields[key] == value for key, value in FORMAT.items()):
            stage, error = (fields[key] and str(fields[key]) for key in ("stage", "error"))
            done, total = int(fields["done"]), int(fields["total"])
            return Status(str(fields["state"]), stage, done, total, error)
    return Status(UNKNOWN, error=f"its {STATUS} is missing, damaged, or from a newer Sparring")
