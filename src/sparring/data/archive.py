"""One HDF5 file, whose every way of failing becomes an error that names the field."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sparring.core.spaces import EnvSpec
from sparring.data.layout import CHUNK_ROWS, Bounds, Field
from sparring.errors import SparringError
from sparring.games.interface import GameSpec

if TYPE_CHECKING:
    import h5py

# Left alone, this cache grows with the index of chunks, and so with the file.
METADATA_CACHE_BYTES = 128 << 10
SEATED_FIELDS = ("players", "private", "tokens", "actions")
_HDF5_ERRORS = (OSError, KeyError, RuntimeError, TypeError, ValueError)


class Damage(SparringError):
    def __init__(self, path: Path, field: str, cause: str) -> None:
        super().__init__(f"{path}: `{field}` {cause}; collect the data again")
        self.field, self.cause = field, cause


class Archive:
    def __init__(self, path: Path) -> None:
        import h5py

        if not path.is_file():
            raise SparringError(
                f"there is no data set at {path}: make one with mode=collect_massive"
            )
        self.path = path
        path.open("rb").close()  # the system explains a lack of rights better than HDF5 does
        try:
            # A pass seldom wants a chunk twice, so a cache of them would only take memory.
            self._file = h5py.File(path, "r", rdcc_nbytes=0)
        except BlockingIOError as error:
            raise SparringError(f"{path} is locked: close the program that writes it") from error
        except _HDF5_ERRORS as error:
            raise SparringError(f"{path} is not a whole HDF5 file: {error}") from error
        cache = self._file.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = METADATA_CACHE_BYTES
        self._file.id.set_mdc_config(cache)

    def close(self) -> None:
        self._file.close()

    def names(self) -> list[str]:
        with self._reading("/"):
            return list(map(str, self._file))

    def attributes(self) -> dict[str, Any]:
        with self._reading("attributes"):
            return dict(self._file.attrs)

    def attribute(self, name: str) -> Any:
        with self._reading(name):
            if name not in self._file.attrs:
                raise Damage(self.path, name, "is missing")
            return self._file.attrs[name]

    def array(self, name: str) -> "h5py.Dataset":
        import h5py

        with self._reading(name):
            array = self._file.get(name)
            if not isinstance(array, h5py.Dataset):
                raise Damage(self.path, name, "is missing")
            if not array.shape:
                raise Damage(self.path, name, "has no rows")
            return array

    def shaped(self, name: str, rows: int, field: Field) -> "h5py.Dataset":
        array, shape, dtype = self.array(name), (rows, *field.shape), np.dtype(field.dtype)
        with self._reading(name):
            if (array.shape, array.dtype) != (shape, dtype):
                cause = f"is {array.dtype} {array.shape}, not {dtype} {shape}"
                raise Damage(self.path, name, cause)
        return array

    def check_columns(self, name: str, expected: tuple[str, ...]) -> None:
        if tuple(np.ravel(self.attribute(name)).tolist()) != expected:
            raise Damage(self.path, name, "does not list the game's columns")

    def seats(self, seated: Iterable[str] = SEATED_FIELDS) -> int:
        seats = self.attribute("max_ships")
        if not isinstance(seats, np.integer) or seats < 1:
            raise Damage(self.path, "max_ships", "must be a positive whole number")
        if (stored := self.commonest(seated, axis=1)) not in (0, seats):
            raise Damage(self.path, "max_ships", f"is {seats}, but the rows have {stored} seats")
        return int(seats)

    def slots(self, spec: EnvSpec) -> int:
        if not isinstance(spec, GameSpec):
            return 0
        shape = self.array("projectiles").shape
        if len(shape) != 3:
            raise Damage(self.path, "projectiles", f"is {shape}, not (rows, slots, fields)")
        return int(shape[1])

    def commonest(self, names: Iterable[str], axis: int) -> int:
        """The size that most of these fields share, so that the odd one out takes the blame."""
        counts: Counter[int] = Counter()
        for name in names:
            with suppress(Damage):  # `shaped` reports it
                counts.update(self.array(name).shape[axis : axis + 1])
        return max(counts, key=counts.__getitem__, default=0)

    def lengths(self, rows: int) -> NDArray[np.int64]:
        name = "episode_lengths"
        array = self.array(name)
        with self._reading(name):
            listed = array.ndim == 1 and array.dtype.kind in "iu" and 0 < len(array) <= rows
            lengths = np.asarray(array[:] if listed else [0], np.int64)
        if lengths.min() < 1 or lengths.max() > rows:
            raise Damage(self.path, name, f"must give each match a length from 1 to {rows}")
        if lengths.sum() != rows:
            raise Damage(self.path, name, f"adds up to {lengths.sum()} rows, not {rows}")
        return lengths

    def documents(self) -> list[str]:
        import h5py

        array = self.array("maps")
        with self._reading("maps"):
            if array.ndim != 1 or not len(array) or not h5py.check_string_dtype(array.dtype):
                raise Damage(self.path, "maps", "must list one JSON text for each map")
            return list(array.asstr()[:])

    def read(self, name: str, array: "h5py.Dataset", start: int, stop: int) -> NDArray[Any]:
        try:
            values: NDArray[Any] = array[start:stop]
        except _HDF5_ERRORS as error:
            edge = start - start % CHUNK_ROWS + CHUNK_ROWS
            if edge < stop:  # find the first chunk that fails
                for at in (start, *range(edge, stop, CHUNK_ROWS)):
                    self.read(name, array, at, at - at % CHUNK_ROWS + CHUNK_ROWS)
            cause = f"fails its checksum or cannot be read, from row {start}"
            raise Damage(self.path, name, cause) from error
        return values

    def check_values(
        self, name: str, values: NDArray[Any], start: int, bounds: Bounds | None
    ) -> None:
        """Floats must be finite. With `bounds`, values must lie within those."""
        if values.dtype.kind == "f":
            self._require(name, np.isfinite(values), start, "holds NaN or infinity")
        if bounds is not None:
            self._require(
                name, (values >= bounds[0]) & (values < bounds[1]), start, "is out of range"
            )

    def _require(self, name: str, sound: NDArray[np.bool_], start: int, cause: str) -> None:
        if not sound.all():
            row = start + int(sound.reshape(len(sound), -1).all(axis=1).argmin())
            raise Damage(self.path, name, f"{cause} at row {row}")

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except _HDF5_ERRORS as error:
            raise Damage(self.path, name, f"cannot be read ({error})") from error
