"""The files that a run started from, so that it resumes with those and no others."""

from collections.abc import Callable, Iterable
from pathlib import Path

from sparring.core.files import sha256_of
from sparring.core.progress import State
from sparring.errors import SparringError


class Pins:
    def __init__(self, out: Path, state: State) -> None:
        self._out, self.state = out, state

    def files(self, key: str, find: Callable[[], Iterable[Path]]) -> list[Path]:
        """What `find` gave when the run first asked for the setting `key`."""
        if key not in self.state:
            paths = list(find())
            self.state[key] = [self._pin(path) for path in paths]
            return paths
        return [self._unchanged(key, pin) for pin in self.state[key]]

    def spell(self, path: Path) -> str:
        """A name for `out / name` that outlives a move of `out`, and another working directory."""
        whole, out = path.resolve(), self._out.resolve()
        return whole.relative_to(out).as_posix() if whole.is_relative_to(out) else str(whole)

    def _pin(self, path: Path) -> State:
        return {"path": self.spell(path), "stamp": _stamp(path), "sha256": sha256_of(path)}

    def _unchanged(self, key: str, pin: State) -> Path:
        path: Path = self._out / pin["path"]
        # A large data set is read again only if it has been touched, or copied.
        if path.is_file() and (_stamp(path) == pin["stamp"] or sha256_of(path) == pin["sha256"]):
            return path
        raise SparringError(
            f"{key}: {path} has {'changed' if path.exists() else 'gone'} since this run began "
            "with it: put it back, or leave out resume to start a new run"
        )


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
