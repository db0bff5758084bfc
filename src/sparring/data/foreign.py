"""Presents another program's file of ticks as a data set of decisions.

A stored match becomes one match for each tick of a decision: the first takes the decisions that
begin at rows 0, K, 2K and so on, the second those from row 1. So both have the same rows in all.
"""

import threading
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sparring.data.archive import Archive
from sparring.data.layout import CHUNK_ROWS, Bounds, Field, Rows, row_bytes
from sparring.data.reader import DataSet
from sparring.games.foreign import ForeignLayout
from sparring.games.interface import Game, GameSpec

CACHE_BYTES = 256 << 20  # of unpacked blocks, for all files together
BLOCK_BYTES = 32 << 20  # at most; a block is otherwise one of the file's chunks

Identity = tuple[Path, int, int]

# Both outlive a file's closing, since a corpus of many files reopens them all the time.
_blocks: dict[tuple[Identity, int], Rows] = {}  # the last used comes last
_stretches: dict[Identity, NDArray[np.int64]] = {}
_lock = threading.Lock()


def stored_fields(layout: ForeignLayout, seats: int) -> dict[str, Field]:
    return {name: Field(*field) for name, field in layout.arrays(seats).items()}


def stored_bounds(layout: ForeignLayout) -> dict[str, Bounds]:
    return {name: np.stack((np.zeros_like(tops), tops)) for name, tops in layout.tops.items()}


class ForeignDataSet(DataSet):
    """Opening reads where everything moved, to split a match wherever ticks are missing."""

    spec: GameSpec

    def __init__(self, path: Path, game: Game, layout: ForeignLayout) -> None:
        self._layout = layout
        super().__init__(path, game)

    def documents(self) -> list[str]:
        return [self._layout.map_document]

    def read(self, start: int, stop: int, names: Iterable[str] = ()) -> Rows:
        ticks, parts = self.spec.decision_ticks, []
        first, last = np.searchsorted(self.starts, (start, stop - 1), side="right") - 1
        for match in range(first, last + 1):
            offset, (begin, end, phase) = self.starts[match], self._origins[match]
            decisions = np.arange(max(start - offset, 0), min(stop - offset, self.lengths[match]))
            rows = begin + phase + ticks * decisions
            low = max(begin, rows[0] - self._layout.history_ticks)
            stored = self._stored(int(low), int(min(end, rows[-1] + ticks)))
            parts.append(self._layout.decisions(stored, rows - low))
        return {
            name: np.concatenate([part[name] for part in parts])
            for name in names or self._training_fields
        }

    def check(self, start: int, stop: int) -> None:
        """These count stored rows, of which there are as many."""
        self._stored(start, stop)

    def _check_layout(self) -> None:
        archive, status = self._archive, self.path.stat()
        self._identity = self.path.absolute(), status.st_size, status.st_mtime_ns
        self.seats = archive.seats(self._layout.arrays(0))
        self.slots = self._layout.slots(self.seats)
        fields = stored_fields(self._layout, self.seats)
        self.rows = archive.commonest(fields, axis=0)
        self._arrays = {name: archive.shaped(name, self.rows, fields[name]) for name in fields}
        self._bounds = stored_bounds(self._layout)
        self.block_rows = block_rows(archive, fields)
        if self._identity not in _stretches:
            _stretches[self._identity] = self._unbroken(archive.lengths(self.rows))
        edges, ticks = _stretches[self._identity], self.spec.decision_ticks
        stretches, phases = np.nonzero(np.diff(edges)[:, None] > np.arange(ticks))
        begins, ends = edges[stretches], edges[stretches + 1]
        self._origins = np.stack((begins, ends, phases), axis=1)
        self.lengths = -(-(ends - begins - phases) // ticks)
        self.starts = np.cumsum(self.lengths) - self.lengths

    def _unbroken(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """The edges of the stretches in which each row is the tick after the one before."""
        edges, held = [np.cumsum([0, *lengths])], dict[str, NDArray[np.generic]]()
        for start in range(0, self.rows, self.block_rows):
            rows = super().read(start, start + self.block_rows, self._layout.motion_arrays)
            held = {name: np.concatenate((held[name][-1:], rows[name])) for name in held} or rows
            edges.append(max(start, 1) + np.flatnonzero(self._layout.jumps(held)))
        return np.unique(np.concatenate(edges))

    def _stored(self, start: int, stop: int) -> Rows:
        size, parts = self.block_rows, []
        for at in range(start - start % size, stop, size):
            span = slice(max(start - at, 0), stop - at)
            parts.append({name: values[span] for name, values in self._block(at).items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in self._arrays}

    def _block(self, start: int) -> Rows:
        with _lock:
            key = self._identity, start
            if key in _blocks:
                _blocks[key] = _blocks.pop(key)
            else:
                block = super().read(start, start + self.block_rows, self._arrays)
                while (
                    sum(a.nbytes for rows in _blocks.values() for a in rows.values()) > CACHE_BYTES
                ):
                    del _blocks[next(iter(_blocks))]
                _blocks[key] = block
            return _blocks[key]


def block_rows(archive: Archive, fields: dict[str, Field]) -> int:
    """How many rows to read at once, so that no chunk is unpacked twice."""
    chunks = [archive.array(name).chunks or [0] for name in fields]
    return int(
        max(CHUNK_ROWS, min(max(rows for rows, *_ in chunks), BLOCK_BYTES // row_bytes(fields)))
    )
