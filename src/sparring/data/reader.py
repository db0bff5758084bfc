"""Opens a data set, refuses one that is not sound, and reads spans of its rows."""

import functools
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from sparring.core.provenance import check_stamp
from sparring.core.source import Maps, Source
from sparring.data.archive import Archive
from sparring.data.layout import (
    FORMAT_VERSION,
    Rows,
    feature_lists,
    index_bounds,
    row_fields,
    training_fields,
)


class DataSet(AbstractContextManager["DataSet"]):
    """Opening checks the layout. Values are checked when read, and maps when built."""

    block_rows = 1  # reading any row of such a block costs as much as reading all

    def __init__(self, path: Path, game: Source) -> None:
        self.path, self.spec, self._game = path, game.spec, game
        self._archive, self._training_fields = Archive(path), training_fields(game.spec)
        try:
            self._check_layout()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._archive.close()

    def documents(self) -> list[str]:
        """The maps that `map_ids` index."""
        return self._archive.documents()

    @functools.cached_property
    def maps(self) -> Maps:
        return self._game.read_maps(self.documents(), f"{self.path}: `maps`")

    def read(self, start: int, stop: int, names: Iterable[str] = ()) -> Rows:
        """By default what training needs. Values are checked, since kernels index with some."""
        rows = {}
        for name in names or self._training_fields:
            rows[name] = self._archive.read(name, self._arrays[name], start, stop)
            self._archive.check_values(name, rows[name], start, self._bounds.get(name))
        return rows

    def check(self, start: int, stop: int) -> None:
        """Refuse damage to any field of these rows, whether training reads it or not."""
        for name in self._arrays:
            self.read(start, stop, [name])

    def _check_layout(self) -> None:
        spec, archive = self.spec, self._archive
        stamp = archive.attributes()
        check_stamp(self.path, stamp, "data set", FORMAT_VERSION, spec.name, spec.rules_version)
        for name, columns in feature_lists(spec).items():
            if name != "token_features":  # training rebuilds them
                archive.check_columns(name, columns)
        self.seats, self.slots = archive.seats(), archive.slots(spec)
        fields = row_fields(spec, self.seats, self.slots)
        self.rows = archive.commonest(fields, axis=0)
        self._arrays = {name: archive.shaped(name, self.rows, fields[name]) for name in fields}
        self.lengths = archive.lengths(self.rows)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self._bounds = index_bounds(spec, len(archive.array("maps")))
