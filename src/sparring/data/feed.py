"""Streams a part of a corpus as batches, which a thread reads ahead.

Shapes: B lanes of one share, T decisions.
"""

import functools
import queue
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sparring.core.source import Maps
from sparring.data.corpus import Corpus, Part, Spans, span_rows
from sparring.data.groups import Group
from sparring.data.lanes import cut_evenly, deal_whole, lane_segments
from sparring.data.layout import Rows

PREFETCHED_BATCHES = 8
STRETCH_SEATS, MOST_STRETCHED = 24_576, 16  # decisions of seats, and batches, that are read at once
ALL_LANES = slice(None)

Plan = list[tuple[Group, list[Spans]]]  # the groups in order, each with what every lane reads


class Segment(NamedTuple):
    rows: dict[str, Tensor]  # the training fields, `first` and `real`, as (B, T, ...)
    maps: Maps  # what rows["map_ids"] index
    # Segments that were read together, one's lanes after another's, and this one's number there.
    stretch: "Segment | None" = None
    number: int = 0


class Feed:
    """One pass. Each batch is a segment for each share, of `length` + 1 rows to a lane.

    The extra row is the next batch's first, except at the end of a group of files, where all
    lanes end together and it is not `real`. The first `skipped` batches are not read, and
    nor are any lanes but `own`.
    """

    def __init__(
        self,
        corpus: Corpus,
        plan: Plan,
        length: int,
        shares: int,
        skipped: int = 0,
        own: slice = ALL_LANES,
    ) -> None:
        self._corpus, self._plan, self._length, self._skipped = corpus, plan, length, skipped
        seats = len(plan[0][1]) * length * corpus.seats
        self._stretch = min(max(1, STRETCH_SEATS // seats), MOST_STRETCHED)
        self._own, lanes = own, len(plan[0][1][own])
        shares = min(shares, lanes)
        self.lanes = [len(range(share, lanes, shares)) for share in range(shares)]  # in each share
        self._counts = [
            -(-max(int(span_rows(spans).sum()) for spans in lanes) // length) for _, lanes in plan
        ]
        self.count = sum(self._counts)
        self.waited = 0.0  # seconds
        self._left = 0
        self._ready: queue.Queue[list[Segment] | BaseException] = queue.Queue(PREFETCHED_BATCHES)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._produce, name="feed", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._left = self.count - self._skipped
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._left = 0
        self._drain()  # frees the thread if it waits for room; it adds one more batch at most
        self._thread.join()
        self._drain()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[Segment]:
        if self._thread.ident is None:
            raise RuntimeError("a Feed is read inside a `with` block")
        if not self._left:
            raise StopIteration
        started = time.perf_counter()
        batch = self._ready.get()
        self.waited += time.perf_counter() - started
        if isinstance(batch, BaseException):
            self._left = 0
            raise batch
        self._left -= 1
        return batch

    def _drain(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._ready.get_nowait()

    def _produce(self) -> None:
        try:
            with closing(self._batches()) as batches:
                for batch in batches:
                    self._ready.put(batch)
                    if self._stopped.is_set():
                        return
        except BaseException as error:
            self._ready.put(error)

    def _batches(self) -> Generator[list[Segment], None, None]:
        if self._skipped == self.count:
            return
        first, skipped = 0, self._skipped
        while skipped >= self._counts[first]:
            first, skipped = first + 1, skipped - self._counts[first]
        # Maps take seconds to build, so the next group's are built while this one is read.
        # A build cannot be interrupted, and nobody who leaves early should wait for it.
        builder, shares, stretch = ThreadPoolExecutor(1, "maps"), len(self.lanes), self._stretch
        try:
            coming = builder.submit(self._corpus.maps, self._plan[first][0])
            for index, (group, lanes) in enumerate(self._plan[first:], first):
                while not coming.done():
                    if self._stopped.wait(0.002):
                        return
                maps, read = coming.result(), functools.partial(self._corpus.read, group)
                file, start, _ = next(spans[0] for spans in lanes if len(spans)).tolist()
                filler = read(file, start, start + 1)
                readers = [
                    lane_segments(read, spans, stretch * self._length, filler, skipped // stretch)
                    for spans in lanes[self._own]
                ]
                # By this batch the consumer has let go of the last group's maps.
                build_at = min(skipped + PREFETCHED_BATCHES + 2, self._counts[index] - 1)
                for batch in range(skipped, self._counts[index]):
                    if batch == build_at and index + 1 < len(self._plan):
                        coming = builder.submit(self._corpus.maps, self._plan[index + 1][0])
                    if batch == skipped or batch % stretch == 0:
                        parts = [next(reader) for reader in readers]
                        count = min(stretch, self._counts[index] - batch // stretch * stretch)
                        own = [
                            _cut(parts[at::shares], self._length, count, maps)
                            for at in range(shares)
                        ]
                    yield [segments[batch % stretch] for segments in own]
                skipped = 0
        finally:
            builder.shutdown(wait=False, cancel_futures=True)


def shuffled(
    part: Part,
    lanes: int,
    length: int,
    shares: int,
    rng: np.random.Generator,
    skipped: int = 0,
    own: slice = ALL_LANES,
) -> Feed:
    """One epoch: the groups in a random order, and the matches of each group's files mixed."""
    groups, lanes, gathered = list(part.matches), min(lanes, part.rows), part.corpus.gathered
    plan = [
        (groups[at], cut_evenly(gathered(rng.permutation(part.matches[groups[at]])), lanes))
        for at in rng.permutation(len(groups))
    ]
    return Feed(part.corpus, plan, length, shares, skipped, own)


def in_order(part: Part, lanes: int, length: int, shares: int) -> Feed:
    """Whole matches, so that memory is what it would be in play."""
    lanes = min(lanes, max(map(len, part.matches.values())))
    plan = [(group, deal_whole(spans, lanes)) for group, spans in part.matches.items()]
    return Feed(part.corpus, plan, length, shares)


def windows(part: Part, count: int, length: int, rng: np.random.Generator) -> Segment | None:
    """Up to `count` different stretches of `length` rows, each inside a match. They may overlap.

    A segment has one set of maps, so all come from the group that offers the most.
    """
    offers = {g: np.maximum(span_rows(spans) - length + 1, 0) for g, spans in part.matches.items()}
    # Of equals take the last, whose maps `in_order` has just built.
    group = max(reversed(offers), key=lambda group: int(offers[group].sum()))
    ends = np.cumsum(offers[group])
    if not ends[-1] or count < 1:
        return None
    parts = []
    for pick in np.sort(rng.choice(ends[-1], min(count, ends[-1]), replace=False)):
        match = np.searchsorted(ends, pick, side="right")
        file, _, stop = part.matches[group][match].tolist()
        stop -= int(ends[match] - 1 - pick)
        marks = {"first": np.arange(length) == 0, "real": np.ones(length, bool)}
        parts.append(part.corpus.read(group, file, stop - length, stop) | marks)
    return Segment(_stacked(parts), part.corpus.maps(group))


def _cut(lanes: Sequence[Rows], length: int, count: int, maps: Maps) -> list[Segment]:
    """The first `count` segments of these lanes' rows."""
    cuts = [slice(at * length, (at + 1) * length + 1) for at in range(count)]
    whole = {name: np.stack([lane[name] for lane in lanes]) for name in lanes[0]}
    cut = {name: np.stack([values[:, own] for own in cuts]) for name, values in whole.items()}
    flat = {name: each.reshape(count * len(lanes), *each.shape[2:]) for name, each in cut.items()}
    stretch = Segment({name: torch.from_numpy(each) for name, each in flat.items()}, maps)
    return [
        Segment({name: torch.from_numpy(each[at]) for name, each in cut.items()}, maps, stretch, at)
        for at in range(count)
    ]


def _stacked(parts: Sequence[Rows]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(np.stack([part[name] for part in parts])) for name in parts[0]}
