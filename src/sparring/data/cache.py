"""Keeps a few of many data sets open, for any thread to use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.core.source import Source
from sparring.data.opening import open_data_set
from sparring.data.reader import DataSet
from sparring.errors import SparringError

MAX_OPEN_FILES = 16  # each takes a descriptor and about a megabyte


class DataSetCache:
    def __init__(self, game: Source) -> None:
        self._game, self._lock = game, threading.Lock()
        self._open: dict[Path, DataSet] = {}  # the last used comes last
        self._identities: dict[Path, tuple[int, int]] = {}

    @contextmanager
    def borrow(self, path: Path) -> Iterator[DataSet]:
        with self._lock:
            self._open[path] = self._open.pop(path) if path in self._open else self._opened(path)
            if len(self._open) > MAX_OPEN_FILES:
                self._open.pop(next(iter(self._open))).close()
            yield self._open[path]

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].close()

    def _opened(self, path: Path) -> DataSet:
        if path in self._identities and self._identities[path] != _identity(path):
            raise SparringError(f"{path} was changed or removed while in use: start again")
        data = open_data_set(path, self._game)
        self._identities[path] = _identity(path)
        return data


def _identity(path: Path) -> tuple[int, int]:
    if not path.is_file():
        return 0, 0
    status = path.stat()
    return status.st_size, status.st_mtime_ns
