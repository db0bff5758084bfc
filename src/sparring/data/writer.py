"""Appends whole matches to a new HDF5 data set."""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np

from sparring.data.layout import CHUNK_ROWS, FEATURE_LISTS, FORMAT_VERSION, Field, Rows
from sparring.files import replacing
from sparring.games.interface import GameSpec
from sparring.provenance import Provenance


class DataWriter:
    def __init__(
        self, file: h5py.File, target: "_HeldErrors", fields: Mapping[str, Field], gamma: float
    ) -> None:
        self._target = target
        self.gamma, self.rows = gamma, 0
        self.lengths: list[int] = []
        self._arrays = {
            name: file.create_dataset(
                name,
                (0, *shape),
                dtype,
                # A game may have no columns of some kind, and a chunk cannot be empty.
                maxshape=(None, *(size or None for size in shape)),
                chunks=(CHUNK_ROWS, *(size or 1 for size in shape)),
                compression=None if name == "tokens" else "lzf",  # tokens hardly shrink
                fletcher32=True,
            )
            for name, (shape, dtype) in fields.items()
        }

    def append(self, rows: Rows, lengths: Sequence[int]) -> None:
        """Add matches of these lengths, end to end. Returns and episode ids are made here."""
        ids = np.repeat(np.arange(len(lengths)) + len(self.lengths), lengths)
        rows = {**rows, "episode_ids": ids, "returns": rows["rewards"].copy()}
        ends, sizes = np.cumsum(lengths), np.asarray(lengths)
        for back in range(2, max(lengths) + 1):
            at = ends[sizes >= back] - back
            rows["returns"][at] += self.gamma * rows["returns"][at + 1]
        with _signals_held():
            for name, array in self._arrays.items():
                array.resize(self.rows + len(ids), axis=0)
                array[self.rows :] = rows[name]
        self._target.check()
        self.rows += len(ids)
        self.lengths += lengths


@contextmanager
def new_data_set(
    path: Path,
    spec: GameSpec,
    fields: Mapping[str, Field],
    maps: Sequence[str],
    gamma: float,
    provenance: Provenance,
) -> Iterator[DataWriter]:
    """The file appears at `path` only if the block finishes."""
    with replacing(path) as temporary, _created(temporary) as (file, target):
        writer = DataWriter(file, target, fields, gamma)
        yield writer
        file["episode_lengths"] = np.array(writer.lengths, np.int64)
        file.create_dataset("maps", data=list(maps), dtype=h5py.string_dtype())
        file.attrs.update(
            format="sparring data set",
            format_version=FORMAT_VERSION,
            **asdict(provenance),
            num_episodes=len(writer.lengths),
            total_timesteps=writer.rows,
            total_sim_time=writer.rows * spec.decision_seconds,
            max_ships=fields["tokens"].shape[0],
            token_dim=len(spec.token_features),
            num_actions=len(spec.heads),
            gamma=gamma,
            action_names=[head.name for head in spec.heads],
            action_sizes=[head.size for head in spec.heads],
            **{name: list(getattr(spec, name)) for name in FEATURE_LISTS},
        )


class _HeldErrors:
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
def _created(path: Path) -> Iterator[tuple[h5py.File, _HeldErrors]]:
    target = _HeldErrors(path)
    try:
        with _signals_held():
            file = h5py.File(target, "w")
        try:
            yield file, target
        finally:
            with _signals_held():
                file.close()
    finally:
        target.file.close()
        target.check()


@contextmanager
def _signals_held() -> Iterator[None]:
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
