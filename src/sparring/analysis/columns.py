"""Statistics of columns that arrive a block of rows at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Columns:
    """Values that are not finite are left out."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self._squares = np.zeros((3, width))
        self.least, self.most = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, block: NDArray[Any]) -> None:
        values = block.reshape(-1, len(self.count)).T.astype(np.float64, order="C")
        finite = np.isfinite(values)
        self.least = np.minimum(self.least, values.min(axis=1, where=finite, initial=np.inf))
        self.most = np.maximum(self.most, values.max(axis=1, where=finite, initial=-np.inf))
        # Chan's merge of two samples: a plain sum of squares loses a small spread far from zero.
        count = finite.sum(axis=1)
        mean = values.sum(axis=1, where=finite) / np.maximum(count, 1)
        squares = np.square(values - mean[:, None]).sum(axis=1, where=finite)
        shift, weight = mean - self.mean, count / np.maximum(self.count + count, 1)
        self._squares += squares + shift**2 * self.count * weight
        self.mean += shift * weight
        self.count += count

    def table(self) -> NDArray[np.float64]:
        """For each column: least, mean, standard deviation and most. NaN if it had no values."""
        spread = np.sqrt(self._squares / np.maximum(self.count, 1))
        table = np.stack((self.least, self.mean, spread, self.most), axis=1)
        return np.where(self.count[:, None] > 0, table, np.nan)
