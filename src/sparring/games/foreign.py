"""How a game reads the HDF5 files of another program, in which a row is one tick of one match.

Such a file has `episode_lengths` and the attribute `max_ships`, and a match's rows adjoin.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Arrays: TypeAlias = dict[str, NDArray[Any]]


class ForeignLayout(ABC):
    program: str  # its name, for messages
    map_document: str  # every match is on this map
    tops: Mapping[str, tuple[int, ...]]  # these arrays' columns run from 0 to just under these
    motion_arrays: tuple[str, ...]  # what `jumps` reads
    history_ticks: int  # how many rows before a decision `decisions` needs

    @abstractmethod
    def arrays(self, seats: int) -> dict[str, tuple[tuple[int, ...], type]]:
        """Each stored array's name, the shape of one row, and its type."""

    @abstractmethod
    def slots(self, seats: int) -> int:
        """For projectiles, as in the game's own simulator."""

    @abstractmethod
    def jumps(self, ticks: Arrays) -> NDArray[np.bool_]:
        """For each row but the first, whether it cannot be the tick after the row before."""

    @abstractmethod
    def decisions(self, ticks: Arrays, starts: NDArray[np.int64]) -> Arrays:
        """The fields that training reads, for the decisions that begin at these rows.

        `ticks` is part of one match. It has `history_ticks` before the first decision, and the
        whole of the last, unless the match begins or ends sooner.
        """
