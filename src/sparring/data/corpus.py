"""One or more data sets, read as one."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sparring.core.progress import Progress, Stage
from sparring.core.source import Maps, Source
from sparring.data.cache import DataSetCache
from sparring.data.groups import Group, MapList, group_files
from sparring.data.layout import CHUNK_ROWS, Rows
from sparring.errors import SparringError

VERIFY_ROWS = 16 * CHUNK_ROWS

Spans = NDArray[np.int64]  # (spans, 3): a file's number, the row from, and the row up to


def span_rows(spans: Spans) -> NDArray[np.int64]:
    return spans[:, 2] - spans[:, 1]


@dataclass(frozen=True)
class Part:
    """Some whole matches of a corpus."""

    corpus: "Corpus"
    matches: dict[Group, Spans]  # no group is empty

    @property
    def rows(self) -> int:
        return sum(int(span_rows(spans).sum()) for spans in self.matches.values())


class Corpus(AbstractContextManager["Corpus"]):
    def __init__(self, paths: Sequence[Path], game: Source) -> None:
        if not paths:
            raise SparringError("no data set was given: make one with mode=collect_massive")
        self.paths, self._game, self._cache = list(paths), game, DataSetCache(game)
        self._built: tuple[Group, Maps] | None = None
        self._building = threading.Lock()
        self._matches: list[Spans] = []  # of each file
        self._block_rows: list[int] = []
        try:
            self.groups = group_files([self._add(path) for path in self.paths])
        except BaseException:
            self._cache.close()
            raise
        self.rows = self.whole().rows

    def __exit__(self, *_: object) -> None:
        self._cache.close()
        self._built = None

    def verify(self) -> Stage[None]:
        """Read every row and build every map, so that no damage is first met in training."""
        done = 0
        yield Progress(done, self.rows)
        for group in self.groups:
            self.maps(group)
            for file in group.map_ids:
                rows = int(self._matches[file][-1, 2])
                for start in range(0, rows, VERIFY_ROWS):
                    stop = min(start + VERIFY_ROWS, rows)
                    with self._cache.borrow(self.paths[file]) as data:
                        data.check(start, stop)
                    done += stop - start
                    yield Progress(done, self.rows)

    def whole(self) -> Part:
        return self._part(self._matches)

    def split(self, share: float, player: str | None = None) -> tuple[Part, Part]:
        """The matches to train on, and those held out, which are the last of their files.

        Scoring builds the maps of every group that it visits, so the held-out matches come from
        as few groups as can spare them, with half of their matches or more still trained on.
        With a `player`, both parts have only the matches that it played in.
        """
        matches = self._played_by(player) if player else self._matches
        counts = [len(spans) for spans in matches]
        if sum(counts) < 2:
            raise SparringError(
                f"{self.paths[0]} holds one match, and validation needs another: "
                f"collect with collect.rows={2 * self.rows} or more"
            )
        wanted = min(max(1, round(sum(counts) * share)), sum(counts) - 1)
        givers: list[int] = []
        for group in reversed(self.groups):
            if sum(counts[file] for file in givers) < 2 * wanted:
                givers = [*group.map_ids, *givers]
        totals = np.cumsum([0, *(counts[file] for file in givers)])
        for file, given in zip(givers, np.diff(totals * wanted // totals[-1]), strict=True):
            counts[file] -= int(given)
        cuts = list(zip(matches, counts, strict=True))
        return (
            self._part([spans[:kept] for spans, kept in cuts]),
            self._part([spans[kept:] for spans, kept in cuts]),
        )

    def gathered(self, matches: Spans) -> Spans:
        """Each match moves up to the first that is in the same block of its file, if any is."""
        blocks = matches[:, 1] // np.array(self._block_rows)[matches[:, 0]]
        keys = blocks * len(self.paths) + matches[:, 0]
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        return matches[np.argsort(firsts[which], kind="stable")]

    def read(self, group: Group, file: int, start: int, stop: int) -> Rows:
        """Rows of one of a group's files, whose `map_ids` index `maps(group)`."""
        with self._cache.borrow(self.paths[file]) as data:
            rows = data.read(start, stop)
        return rows | {"map_ids": group.map_ids[file][rows["map_ids"]]}

    def maps(self, group: Group) -> Maps:
        """This takes seconds, unless the same group was the last to be asked for."""
        with self._building:
            if self._built is None or self._built[0] is not group:
                self._built = None  # so that its memory can go first
                self._built = group, self._build(group)
            return self._built[1]

    def _played_by(self, player: str) -> list[Spans]:
        found, names = [spans[:0] for spans in self._matches], set[str]()
        for group in self.groups:
            tables = self.maps(group).players()
            names.update(*tables)
            played = [player.lower() in map(str.lower, table) for table in tables]
            for file in group.map_ids if any(played) else ():
                starts = self._matches[file][:, 1].tolist()
                maps = [self.read(group, file, at, at + 1)["map_ids"][0] for at in starts]
                found[file] = self._matches[file][np.array(played)[maps]]
        if sum(map(len, found)) < 2:
            listed = ", ".join(sorted(filter(None, names))[:20])
            cause = f"has {listed}" if listed else "names nobody: record with mode=collect live.url"
            raise SparringError(
                f"world_model.clone={player} needs two matches of that bot, and the data {cause}"
            )
        return found

    def _add(self, path: Path) -> MapList:
        with self._cache.borrow(path) as data:
            if not self._matches:
                self.seats, self.slots = data.seats, data.slots
            for what, theirs, ours in (
                ("seats (`max_ships`)", data.seats, self.seats),
                ("slots in `projectiles`", data.slots, self.slots),
            ):
                if theirs != ours:
                    raise SparringError(
                        f"{path} has {theirs} {what}, but {self.paths[0]} has {ours}: "
                        "train on them separately"
                    )
            self._block_rows.append(data.block_rows)
            stops = np.cumsum(data.lengths)
            files = np.full_like(stops, len(self._matches))
            self._matches.append(np.stack((files, stops - data.lengths, stops), axis=1))
            return MapList.of(data.documents())

    def _part(self, matches: list[Spans]) -> Part:
        joined = {g: np.concatenate([matches[file] for file in g.map_ids]) for g in self.groups}
        return Part(self, {group: spans for group, spans in joined.items() if len(spans)})

    def _build(self, group: Group) -> Maps:
        documents: dict[int, str] = {}
        givers = []
        for file, places in group.map_ids.items():
            if places.max() >= len(documents):
                givers.append(self.paths[file])
                documents.update(zip(places.tolist(), self._documents(givers[-1]), strict=True))
        source = f"{', '.join(map(str, givers))}: `maps`"
        try:
            return self._game.read_maps([documents[at] for at in range(len(documents))], source)
        except SparringError as error:
            if len(givers) == 1:
                raise
            for path in givers:  # name the one at fault, if there is one
                self._game.read_maps(self._documents(path), f"{path}: `maps`")
            raise SparringError(f"{source} cannot be used together: {error}") from error

    def _documents(self, path: Path) -> list[str]:
        with self._cache.borrow(path) as data:
            return data.documents()
