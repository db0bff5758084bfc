"""Opens a data set, refuses one that is not sound, and reads spans of its rows."""

import functools
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np

from sparring.core.provenance import check_stamp
from sparring.data.archive import Archive
from sparring.data.layout import FEATURE_LISTS, FORMAT_VERSION, Rows, index_tops, row_fields
from sparring.games.interface import Game, Maps

# Observations are rebuilt from the raw state, so training does not read the stored tokens.
TRAINING_FIELDS = (
    *("players", "projectiles", "private", "map_ids"),
    *("actions", "expert_actions", "action_masks", "returns"),
)


class DataSet:
    """Opening checks the layout. Values are checked when read, and maps when built."""

    block_rows = 1  # reading any row of such a block costs as much as reading all

    def __init__(self, path: Path, game: Game) -> None:
        self.path, self.spec, self._game = path, game.spec, game
        self._archive = Archive(path)
        try:
            self._check_layout()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self._archive.close()

    def documents(self) -> list[str]:
        """The maps that `map_ids` index."""
        return self._archive.documents()

    @functools.cached_property
    def maps(self) -> Maps:
        return self._game.read_maps(self.documents(), f"{self.path}: `maps`")

    def read(self, start: int, stop: int, names: Iterable[str] = TRAINING_FIELDS) -> Rows:
        """The values are checked, because kernels index with some of them."""
        rows = {}
        for name in names:
            rows[name] = self._archive.read(name, self._arrays[name], start, stop)
            self._archive.check_values(name, rows[name], start, self._tops.get(name))
        return rows

    def check(self, start: int, stop: int) -> None:
        """Refuse damage to any field of these rows, whether training reads it or not."""
        for name in self._arrays:
            self.read(start, stop, [name])

    def _check_layout(self) -> None:
        spec, archive = self.spec, self._archive
        stamp = archive.attributes()
        check_stamp(self.path, stamp, "data set", FORMAT_VERSION, spec.name, spec.rules_version)
        for name in FEATURE_LISTS[1:]:
            archive.check_columns(name, getattr(spec, name))
        self.seats, self.slots = archive.seats(), archive.slots()
        fields = row_fields(spec, self.seats, self.slots)
        self.rows = archive.commonest(fields, axis=0)
        self._arrays = {name: archive.shaped(name, self.rows, fields[name]) for name in fields}
        self.lengths = archive.lengths(self.rows)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self._tops = index_tops(spec, len(archive.array("maps")))
