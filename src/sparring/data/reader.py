"""Opens a data set, refuses one that is not sound, and reads spans of its rows."""

from pathlib import Path
from types import TracebackType
from typing import Self

import h5py
import numpy as np

from sparring.data.layout import FEATURE_LISTS, FORMAT_VERSION, Rows, row_fields
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.provenance import check_stamp

# Observations are rebuilt from the raw state, so training does not read the stored tokens.
TRAINING_FIELDS = (
    *("players", "projectiles", "private", "map_ids"),
    *("actions", "expert_actions", "action_masks", "returns"),
)


class DataSet:
    def __init__(self, path: Path, game: Game) -> None:
        if not path.is_file():
            raise SparringError(
                f"there is no data set at {path}: make one with mode=collect_massive"
            )
        self.path, self.spec = path, game.spec
        try:
            self._file = h5py.File(path, "r")
        except OSError as error:
            raise SparringError(f"{path} is not a whole HDF5 file: {error}") from error
        try:
            self._check()
            documents = list(self._array("maps").asstr()[:])
            self.maps, self._map_count = game.read_maps(documents, f"{path}: maps"), len(documents)
        except (OSError, KeyError, TypeError, ValueError, IndexError) as error:
            self._file.close()
            raise SparringError(f"{path} is damaged: {error}") from error
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._file.close()

    def read(self, start: int, stop: int) -> Rows:
        """The values are checked, because kernels index with some of them."""
        rows = {}
        for name, array in self._training_arrays.items():
            try:
                rows[name] = values = array[start:stop]
            except OSError as error:
                raise self._damaged(name, f"cannot be read at row {start}") from error
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise self._damaged(name, f"holds NaN or infinity in rows {start} to {stop}")
        sizes = [head.size for head in self.spec.heads]
        for name, top in (
            ("actions", sizes),
            ("expert_actions", sizes),
            ("map_ids", [self._map_count]),
        ):
            if ((rows[name] < 0) | (rows[name] >= top)).any():
                raise self._damaged(name, f"is out of range in rows {start} to {stop}")
        return rows

    def _check(self) -> None:
        spec, attributes = self.spec, self._file.attrs
        check_stamp(
            self.path, attributes, "data set", FORMAT_VERSION, spec.name, spec.rules_version
        )
        for name in FEATURE_LISTS[1:]:
            if tuple(attributes[name]) != getattr(spec, name):
                raise self._damaged(name, f"differs from that of {spec.name}")
        self.lengths = self._array("episode_lengths")[:].astype(np.int64)
        if self.lengths.ndim != 1 or not len(self.lengths) or self.lengths.min() < 1:
            raise self._damaged("episode_lengths", "must list one positive length for each match")
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.rows, self.seats = int(self.lengths.sum()), int(attributes["max_ships"])
        fields = row_fields(spec, self.seats, self._array("projectiles").shape[1])
        self._training_arrays = {name: self._array(name) for name in TRAINING_FIELDS}
        for name, array in self._training_arrays.items():
            shape, dtype = (self.rows, *fields[name].shape), np.dtype(fields[name].dtype)
            if (array.shape, array.dtype) != (shape, dtype):
                raise self._damaged(name, f"is {array.dtype} {array.shape}, not {dtype} {shape}")

    def _array(self, name: str) -> h5py.Dataset:
        if not isinstance(self._file.get(name), h5py.Dataset):
            raise self._damaged(name, "is missing")
        return self._file[name]

    def _damaged(self, name: str, cause: str) -> SparringError:
        return SparringError(f"{self.path}: `{name}` {cause}; collect the data again")
