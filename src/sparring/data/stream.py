"""Packs matches end to end into parallel lanes, and cuts the lanes into segments.

A lane holds one match in memory at a time, so memory does not grow with the data set.
Shapes: B lanes, T decisions.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from sparring.data.layout import Rows
from sparring.data.reader import DataSet

Span = tuple[int, int]  # rows from, and up to
Lanes = list[list[Span]]


def shuffled_lanes(
    data: DataSet, matches: Sequence[int], lanes: int, rng: np.random.Generator
) -> Lanes:
    """Cut one shuffled stream into equal lanes. Most begin inside a match, out of step."""
    share = -(-int(data.lengths[matches].sum()) // lanes)
    result: Lanes = [[]]
    room = share
    for match in rng.permutation(matches):
        start, stop = int(data.starts[match]), int(data.starts[match] + data.lengths[match])
        while start < stop:
            if room == 0:
                result.append([])
                room = share
            taken = min(room, stop - start)
            result[-1].append((start, start + taken))
            start, room = start + taken, room - taken
    return result


def whole_lanes(data: DataSet, matches: Sequence[int], lanes: int) -> Lanes:
    """Deal whole matches to the lanes."""
    spans = [(int(data.starts[m]), int(data.starts[m] + data.lengths[m])) for m in matches]
    return [spans[lane::lanes] for lane in range(min(lanes, len(spans)))]


def segment_count(lanes: Lanes, length: int) -> int:
    return -(-max(sum(stop - start for start, stop in spans) for spans in lanes) // length)


def segments(data: DataSet, lanes: Lanes, length: int, count: int) -> Iterator[dict[str, Tensor]]:
    """`count` batches (B, length + 1, ...); the extra row is the next batch's first.

    Besides the stored fields, `first` marks where a span begins, and `real` is false for the
    rows that fill a lane after its end.
    """
    readers = [_lane_segments(data, spans, length) for spans in lanes]
    for _ in range(count):
        parts = [next(reader) for reader in readers]
        yield {name: torch.from_numpy(np.stack([p[name] for p in parts])) for name in parts[0]}


def _lane_segments(data: DataSet, spans: list[Span], length: int) -> Iterator[Rows]:
    held: Rows = {}
    for rows in _lane_rows(data, spans, length):
        held = {name: np.concatenate((held[name], rows[name])) for name in held} or rows
        while len(held["first"]) > length:
            yield {name: values[: length + 1] for name, values in held.items()}
            held = {name: values[length:] for name, values in held.items()}


def _lane_rows(data: DataSet, spans: list[Span], length: int) -> Iterator[Rows]:
    for start, stop in spans:
        rows = data.read(start, stop)
        rows["first"], rows["real"] = np.arange(stop - start) == 0, np.ones(stop - start, bool)
        yield rows
    filler = {name: values[-1:].repeat(length, axis=0) for name, values in rows.items()}
    while True:
        yield {**filler, "first": np.ones(length, bool), "real": np.zeros(length, bool)}
