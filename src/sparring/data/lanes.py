"""Packs matches end to end into parallel lanes, and reads a lane a segment at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from sparring.data.corpus import Spans, span_rows
from sparring.data.layout import CHUNK_ROWS, Rows

BLOCK_ROWS = 2 * CHUNK_ROWS  # what a lane reads at once, however long its match

Read = Callable[[int, int, int], Rows]  # takes a span


def cut_evenly(matches: Spans, lanes: int) -> list[Spans]:
    """Cut one stream into lanes that differ by a row at most. Most begin inside a match."""
    stops = np.cumsum(span_rows(matches))
    result = []
    for lane in range(lanes):
        low, high = stops[-1] * lane // lanes, stops[-1] * (lane + 1) // lanes
        if low == high:
            result.append(matches[:0])
            continue
        first, last = np.searchsorted(stops, (low, high - 1), side="right")
        spans = matches[first : last + 1].copy()
        spans[0, 1] = spans[0, 2] - (stops[first] - low)
        spans[-1, 2] -= stops[last] - high
        result.append(spans)
    return result


def deal_whole(matches: Spans, lanes: int) -> list[Spans]:
    return [matches[lane::lanes] for lane in range(lanes)]


def lane_segments(
    read: Read, spans: Spans, length: int, filler: Rows, skipped: int = 0
) -> Iterator[Rows]:
    """Endless segments of `length` + 1 rows, of which the last is the next one's first.

    `first` marks where a span begins. After the lane's end come copies of the one row of
    `filler`, which are `first` and not `real`. The first `skipped` segments are not read.
    """
    held: Rows = {}
    for rows in _blocks(read, spans, length, filler, skipped * length):
        held = {name: np.concatenate((held[name], rows[name])) for name in held} or rows
        del rows  # every lane would keep a second block alive
        while len(held["first"]) > length:
            yield {name: values[: length + 1] for name, values in held.items()}
            held = {name: values[length:] for name, values in held.items()}


def _blocks(read: Read, spans: Spans, length: int, filler: Rows, skip: int) -> Iterator[Rows]:
    for span in spans:
        file, start, stop = span.tolist()
        at, skip = start + skip, max(0, skip - (stop - start))
        while at < stop:
            # A block ends where a chunk does, so that no chunk is unpacked twice for one match.
            end = min(stop, at - at % CHUNK_ROWS + BLOCK_ROWS)
            marks = {"first": np.arange(at, end) == start, "real": np.ones(end - at, bool)}
            yield read(file, at, end) | marks
            at = end
    padding = {name: values.repeat(length, axis=0) for name, values in filler.items()}
    while True:
        yield padding | {"first": np.ones(length, bool), "real": np.zeros(length, bool)}
