"""Creates an HDF5 file that survives a full disk and Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import h5py


class HeldErrors:
    """A file whose failed writes are raised later.

    HDF5 cannot close a file after a write has failed, and then crashes the process as it exits.
    """

    def __init__(self, path: Path) -> None:
        self.file = path.open("w+b", buffering=0)
        self.read, self.readinto = self.file.read, self.file.readinto
        self.seek, self.tell, self.flush = self.file.seek, self.file.tell, self.file.flush
        self.error: OSError | None = None

    def check(self) -> None:
        if self.error is not None:
            raise self.error

    def write(self, data: memoryview) -> None:
        try:
            rest = memoryview(data)
            while rest and self.error is None:
                rest = rest[self.file.write(rest) :]
        except OSError as error:
            self.error = error

    def truncate(self, size: int) -> None:
        try:
            self.file.truncate(size)
        except OSError as error:
            self.error = self.error or error


@contextmanager
def created(path: Path) -> Iterator[tuple["h5py.File", HeldErrors]]:
    import h5py  # late, here and in this package's other files: most modes open no data set

    target = HeldErrors(path)
    try:
        with signals_held():
            file = h5py.File(target, "w")
        try:
            yield file, target
        finally:
            with signals_held():
                file.close()
    finally:
        target.file.close()
        target.check()


@contextmanager
def signals_held() -> Iterator[None]:
    """Delay Ctrl-C, which inside a call from HDF5 to its file would count as a failed write."""
    on_main = threading.current_thread() is threading.main_thread()
    caught: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if on_main else ())
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
