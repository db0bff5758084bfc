"""Appends whole matches to a new HDF5 data set, and keeps them safe from a kill when asked.

HDF5 cannot reopen a file that was being written. So `keep` closes it as a shard, and begins another
in which the earlier rows are a hole. At the end, the shards' packed chunks are copied into it.
"""

import glob
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from sparring.core.files import move, remove, replacing, writing
from sparring.core.provenance import Provenance
from sparring.core.spaces import EnvSpec
from sparring.data.archive import Archive
from sparring.data.chunks import pack
from sparring.data.layout import CHUNK_ROWS, FORMAT_VERSION, Field, Rows, feature_lists
from sparring.data.new_file import created, signals_held
from sparring.errors import SparringError
from sparring.kernels.cache import kept

UNPACKED = "tokens"  # they hardly shrink


class DataWriter:
    """For one thread at a time."""

    def __init__(
        self, path: Path, temporary: Path, fields: Mapping[str, Field], gamma: float
    ) -> None:
        self._path, self._temporary, self.fields = path, temporary, fields
        self._closing = ExitStack()
        self._kept: list[int] = []  # the row at which each shard stops
        self._last: Rows = {  # the chunk that is being filled
            name: np.zeros((CHUNK_ROWS, *shape), dtype) for name, (shape, dtype) in fields.items()
        }
        self.gamma, self.rows = gamma, 0
        self.lengths: list[int] = []

    def begin(self, kept: Sequence[int]) -> None:
        """Open a file that goes on from these shards."""
        self._kept = list(kept)
        self.file, self._target = self._closing.enter_context(created(self._temporary))
        with signals_held():
            self._arrays = {
                name: self.file.create_dataset(
                    name,
                    (0, *shape),
                    dtype,
                    # A game may have no columns of some kind, and a chunk cannot be empty.
                    maxshape=(None, *(size or None for size in shape)),
                    chunks=(CHUNK_ROWS, *(size or 1 for size in shape)),
                    compression=None if name == UNPACKED else "lzf",
                    fletcher32=True,
                )
                for name, (shape, dtype) in self.fields.items()
            }
        if kept:
            with closing(Archive(_shards(self._path, kept)[-1])) as shard:
                self.lengths = shard.lengths(kept[-1]).tolist()
                self.rows = start = _chunk_start(kept[-1])  # an unfilled chunk is written anew
                self._extend(
                    {n: shard.read(n, shard.array(n), start, kept[-1]) for n in self._arrays}
                )

    def append(self, rows: Rows, lengths: Sequence[int]) -> None:
        """Add matches of these lengths, end to end. Returns and episode ids are made here."""
        ids = np.repeat(np.arange(len(lengths)) + len(self.lengths), lengths)
        returns = _discounted(rows["rewards"], ids, np.float32(self.gamma))
        self._extend({**rows, "episode_ids": ids, "returns": returns})
        self.lengths += lengths

    def keep(self) -> list[int]:
        """Put the rows so far safely on disk. `new_data_set` carries on from the result."""
        if self.rows > max(self._kept, default=0):
            kept = [*self._kept, self.rows]
            with replacing(_shards(self._path, kept)[-1]) as temporary:
                self._write_ending()
                self.close()
                move(self._temporary, temporary)
            with writing(self._path):
                self.begin(kept)
        return list(self._kept)

    def finish(self) -> None:
        spans = pairwise(map(_chunk_start, [0, *self._kept]))
        for path, (start, stop) in zip(_shards(self._path, self._kept), spans, strict=True):
            with closing(Archive(path)) as shard, signals_held():
                for name, array in self._arrays.items():
                    source = shard.array(name)
                    for row in range(start, stop, CHUNK_ROWS) if array.size else ():
                        skipped, packed = source.id.read_direct_chunk(
                            (row, *[0] * (array.ndim - 1))
                        )
                        self._put_packed(name, row, packed, skipped)
        self._write_ending()

    def close(self) -> None:
        self._closing.close()

    @signals_held()
    def _extend(self, rows: Rows) -> None:
        count, held = len(rows["episode_ids"]), self.rows % CHUNK_ROWS
        for name, array in self._arrays.items():
            array.resize(self.rows + count, axis=0)
            for at in range(-held, count, CHUNK_ROWS):
                chunk = rows[name][max(at, 0) : at + CHUNK_ROWS]
                if len(chunk) < CHUNK_ROWS:
                    self._last[name][max(-at, 0) :][: len(chunk)] = chunk
                    chunk = self._last[name]
                if at + CHUNK_ROWS <= count:
                    self._put(name, self.rows + at, chunk)
        self.rows += count

    def _put(self, name: str, row: int, chunk: NDArray[Any]) -> None:
        if chunk.size:
            self._put_packed(name, row, *pack(chunk, name != UNPACKED))

    def _put_packed(self, name: str, row: int, packed: NDArray[np.uint8], skipped: int) -> None:
        corner = row, *[0] * len(self.fields[name].shape)
        self._arrays[name].id.write_direct_chunk(corner, packed, skipped)
        self._target.check()

    @signals_held()
    def _write_ending(self) -> None:
        if held := self.rows % CHUNK_ROWS:
            for name, chunk in self._last.items():
                chunk[held:] = 0
                self._put(name, self.rows - held, chunk)
        self.file["episode_lengths"] = np.array(self.lengths, np.int64)


@contextmanager
def new_data_set(
    path: Path,
    spec: EnvSpec,
    fields: Mapping[str, Field],
    maps: Sequence[str],
    gamma: float,
    provenance: Provenance,
    kept: Sequence[int] = (),
) -> Iterator[DataWriter]:
    """The file appears at `path` only if the block finishes. Until then, shards stay."""
    import h5py

    with writing(path):
        leftovers = path.parent.glob(f".{glob.escape(path.name)}.*.tmp")
        for leftover in {*leftovers, *_shard_folder(path).glob("*")} - {*_shards(path, kept)}:
            remove(leftover)
    with (
        replacing(path) as temporary,
        closing(DataWriter(path, temporary, fields, gamma)) as writer,
    ):
        writer.begin(kept)
        yield writer
        writer.finish()
        with signals_held():
            writer.file.create_dataset("maps", data=list(maps), dtype=h5py.string_dtype())
            writer.file.attrs.update(
                format="sparring data set",
                format_version=FORMAT_VERSION,
                **asdict(provenance),
                num_episodes=len(writer.lengths),
                total_timesteps=writer.rows,
                total_sim_time=writer.rows * spec.decision_seconds,
                max_ships=fields["rewards"].shape[0],
                **({"token_dim": fields["tokens"].shape[1]} if "tokens" in fields else {}),
                **({"spaces": spec.spaces} if spec.spaces else {}),
                num_actions=len(spec.heads),
                gamma=gamma,
                action_names=[head.name for head in spec.heads],
                action_sizes=[head.size for head in spec.heads],
                **{name: list(columns) for name, columns in feature_lists(spec).items()},
            )
    shutil.rmtree(_shard_folder(path), ignore_errors=True)


def still_kept(path: Path, kept: Sequence[int]) -> bool:
    """Whether all that `DataWriter.keep` put on disk is there, and whole."""
    try:
        for shard in _shards(path, kept):
            Archive(shard).close()
    except SparringError:
        return False
    return True


@kept
@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def _discounted(
    rewards: NDArray[np.float32], ids: NDArray[np.int64], gamma: np.float32
) -> NDArray[np.float32]:
    returns = rewards.copy()
    for row in range(len(ids) - 2, -1, -1):
        if ids[row] == ids[row + 1]:
            for seat in range(returns.shape[1]):
                returns[row, seat] += gamma * returns[row + 1, seat]
    return returns


def _shard_folder(path: Path) -> Path:
    return path.with_name(f".{path.name}.shards")


def _shards(path: Path, kept: Sequence[int]) -> list[Path]:
    return [_shard_folder(path) / f"{start}-{stop}.shard" for start, stop in pairwise([0, *kept])]


def _chunk_start(row: int) -> int:
    return row - row % CHUNK_ROWS
