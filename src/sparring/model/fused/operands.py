"""What an operation of a program is given.

Each operation is a pair of rules that take its result and its inputs, after a `Tile` if they need
one. The first writes the result. The second, named `_back`, adds to the gradients of the inputs.

Some are compiled twice: for any sizes, and with the `small` model's as constants, so that their
short loops unroll.
"""

from typing import NamedTuple

from sparring.model.fused.vectors import Pointer


class Tile(NamedTuple):
    """A few matches. Their rows go by match, then decision, then seat."""

    matches: int
    decisions: int
    seats: int
    batch: int  # matches in all the tiles


class Rows(NamedTuple):
    """A tile's share of a value, or a parameter with its matrix transposed."""

    data: Pointer
    grad: Pointer  # laid out as `data` is
    learns: bool  # whether there is a `grad`
    height: int
    width: int
    stride: int  # 0 gives the same row to all
