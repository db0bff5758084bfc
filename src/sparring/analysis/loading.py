"""Checks a feed against a direct read of its files, which shares no code with it.

A feed does not say where a row came from. So each row is known by a 64-bit hash, and each side
adds up its hashes: the sums agree, in whatever order, only if the rows do. Memory stays bounded.
Another program's file is the exception: both sides turn its ticks into decisions with one reader.
Shapes: B lanes, T decisions, N rows.
"""

import functools
import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import psutil
import torch
from numpy.typing import NDArray

from sparring.core.source import Maps, Source
from sparring.data.feed import Feed, Segment
from sparring.data.foreign import ForeignDataSet
from sparring.data.layout import Rows, training_fields
from sparring.data.opening import open_data_set
from sparring.games.interface import Game, Snapshot

BLOCK_ROWS, BLOCK_BYTES = 4096, 32 << 20  # at most
TOKEN_TOLERANCE = 1e-4  # a GPU that collected the file may round differently

ONCE = "each row arrives once, on its own map"
ORDER = "rows follow each other as in their match"
JOIN = "segments join"
FIRST = "`first` marks the start of each match and lane"
TOKENS = "observations rebuilt from the raw state equal the stored `tokens`"

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Loading:
    faults: dict[str, str | None]  # for each check, what went wrong
    rows_per_second: float
    peak_bytes: int  # of the whole process, while the feed ran alone


def check_loading(paths: Sequence[Path], game: Source, new_feed: Callable[[], Feed]) -> Loading:
    """`new_feed` must give the same pass each time, over all the rows of files that are sound."""
    faults: dict[str, str | None] = dict.fromkeys((ONCE, ORDER, JOIN, FIRST))
    fields = training_fields(game.spec)
    rate, peak, lane_starts = _run_alone(new_feed(), fields)
    fed, stored = _Sums(lane_starts, fields), _Sums(lane_starts, fields)
    for check, fault in _follow(new_feed(), fed):
        faults[check] = faults[check] or fault
    for path in paths:
        with open_data_set(path, game) as data:
            if isinstance(data, ForeignDataSet):  # which stores no tokens
                _add_rows(data.read, data.lengths, data.maps, stored)
                continue
        difference = _read_directly(path, game, stored)
        if isinstance(game, Game):  # any other's observations are stored, and never rebuilt
            faults[TOKENS] = faults.get(TOKENS) or difference
    for check in (ONCE, ORDER, FIRST):
        if fed.counts[check] != stored.counts[check]:
            fault = f"the feed has {fed.counts[check]:,} such rows, not {stored.counts[check]:,}"
            faults[check] = faults[check] or fault
        elif fed.sums[check] != stored.sums[check]:
            faults[check] = faults[check] or "the feed's rows differ from the files'"
    return Loading(faults, rate, peak)


class _Sums:
    def __init__(self, lane_starts: Hashes, fields: Sequence[str]) -> None:
        self._lane_starts, self.fields = lane_starts, fields
        self.counts: Counter[str] = Counter()
        self.sums: Counter[str] = Counter()

    def add(self, rows_N: Hashes, previous_N: Hashes, first_N: NDArray[np.bool_]) -> None:
        # A lane may begin inside a match, so there the feed rightly differs from the file.
        plain_N = ~np.isin(rows_N, self._lane_starts)
        for check, hashes in (
            (ONCE, rows_N),
            (ORDER, _mixed(rows_N + _mixed(previous_N))[plain_N & ~first_N]),
            (FIRST, rows_N[plain_N & first_N]),
        ):
            self.counts[check] += len(hashes)
            self.sums[check] = (self.sums[check] + int(hashes.sum())) % 2**64


def _run_alone(feed: Feed, fields: Sequence[str]) -> tuple[float, int, Hashes]:
    """Rows a second, peak memory, and the rows with which lanes begin."""
    process, peak, count, starts = psutil.Process(), 0, 0, [np.zeros(0, np.uint64)]
    idle: dict[int, NDArray[np.bool_]] = {}
    began = time.perf_counter()
    with feed:
        for batch in feed:
            for share, segment in enumerate(batch):
                real_BT = segment.rows["real"].numpy()
                count += int(real_BT[:, :-1].sum())
                if (begins_B := real_BT[:, 0] & idle.get(share, True)).any():
                    starts.append(_segment_hashes(segment, fields)[begins_B, 0])
                idle[share] = ~real_BT[:, -1]
            peak = max(peak, process.memory_info().rss)
    return count / (time.perf_counter() - began), peak, np.concatenate(starts)


def _follow(feed: Feed, sums: _Sums) -> Iterator[tuple[str, str]]:
    """Add a pass to `sums`, and yield the faults that need no comparison with the files."""
    tails: dict[int, tuple[Hashes, NDArray[np.bool_], NDArray[np.bool_]]] = {}
    number = 0
    with feed:
        for number, batch in enumerate(feed, 1):
            for share, segment in enumerate(batch):
                rows_BT = _segment_hashes(segment, sums.fields)
                first_BT, real_BT = segment.rows["first"].numpy(), segment.rows["real"].numpy()
                nothing_B = np.zeros(len(rows_BT), bool)
                tail_B2, was_first_B, goes_on_B = tails.get(
                    share, (rows_BT[:, :2], nothing_B, nothing_B)
                )
                same_B = (tail_B2[:, 1] == rows_BT[:, 0]) & (was_first_B == first_BT[:, 0])
                if not (same_B & real_BT[:, 0])[goes_on_B].all():
                    yield JOIN, f"batch {number} does not begin with the last row of the one before"
                if not (first_BT[~goes_on_B, 0].all() and first_BT[~real_BT].all()):
                    yield FIRST, f"batch {number} leaves a lane's start or its padding unmarked"
                tails[share] = rows_BT[:, -2:], first_BT[:, -1], real_BT[:, -1]
                previous_BT, kept_BT = np.hstack((tail_B2[:, :1], rows_BT[:, :-2])), real_BT[:, :-1]
                sums.add(rows_BT[:, :-1][kept_BT], previous_BT[kept_BT], first_BT[:, :-1][kept_BT])
    if number != feed.count:
        yield ONCE, f"the feed promised {feed.count:,} batches and gave {number:,}"


def _read_directly(path: Path, game: Source, sums: _Sums) -> str | None:
    """Add a file to `sums`, and say where its tokens first differ from those rebuilt."""
    faults: list[str] = []

    def read(start: int, stop: int) -> Rows:
        rows = {name: file[name][start:stop] for name in sums.fields}
        if not isinstance(game, Game):
            return rows
        snapshot = Snapshot(*(torch.from_numpy(rows[name]) for name in Snapshot._fields))
        gaps = np.abs(game.observe(snapshot, maps).tokens.numpy() - file["tokens"][start:stop])
        for row, _, column in np.argwhere(~(gaps <= TOKEN_TOLERANCE))[:1]:
            faults.append(
                f"{path}: {game.spec.token_features[column]} differs at row {start + row}"
            )
        return rows

    with h5py.File(path, "r", rdcc_nbytes=0) as file:
        maps = game.read_maps(list(file["maps"].asstr()[:]), str(path))
        _add_rows(read, file["episode_lengths"][:], maps, sums)
    return faults[0] if faults else None


def _add_rows(
    read: Callable[[int, int], Rows], lengths: NDArray[np.int64], maps: Maps, sums: _Sums
) -> None:
    stops, last = np.cumsum(lengths, dtype=np.int64), np.zeros(1, np.uint64)
    row_bytes = sum(field.nbytes for field in read(0, 1).values())
    block = max(1, min(BLOCK_ROWS, BLOCK_BYTES // row_bytes))
    for start in range(0, int(stops[-1]), block):
        rows_N = _hashes(read(start, min(start + block, int(stops[-1]))), maps, sums.fields)
        numbers_N = start + np.arange(len(rows_N))
        first_N = (numbers_N == 0) | (stops[np.searchsorted(stops, numbers_N)] == numbers_N)
        sums.add(rows_N, np.concatenate((last, rows_N[:-1])), first_N)
        last = rows_N[-1:]


def _segment_hashes(segment: Segment, fields: Sequence[str]) -> Hashes:
    rows = {name: segment.rows[name].flatten(0, 1).numpy() for name in fields}
    return _hashes(rows, segment.maps, fields).reshape(segment.rows["real"].shape)


def _hashes(rows: Rows, maps: Maps, fields: Sequence[str]) -> Hashes:
    """A map counts by its text, because a feed numbers maps in its own way."""
    count = len(rows["map_ids"])
    rows = rows | {"map_ids": _map_hashes(maps)[rows["map_ids"]]}
    parts = [rows[name].reshape(count, -1).view(np.uint8) for name in fields]
    padding = np.zeros((count, -sum(part.shape[1] for part in parts) % 8), np.uint8)
    words = np.hstack((*parts, padding)).view(np.uint64)
    words += _mixed(np.arange(words.shape[1], dtype=np.uint64))  # so that places matter
    return _mixed(_mixed(words).sum(axis=1))


@functools.lru_cache(maxsize=1)
def _map_hashes(maps: Maps) -> Hashes:
    digests = (hashlib.sha256(text.encode()).digest()[:8] for text in maps.documents())
    return np.frombuffer(b"".join(digests), np.uint64)


def _mixed(words: Hashes) -> Hashes:
    """SplitMix64's finalizer."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
