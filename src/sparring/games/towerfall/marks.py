"""Sets of arrows as bits, so that a loop visits the few that matter without a test of the rest.

A place is a slot or an age. Those past the last bit always count as marked, so marks only save
time: a loop must still test each arrow that it visits.
"""

from sparring.kernels.instructions import lowest_bit
from sparring.kernels.rule import i64, inline_rule

ALL = -1
_LAST = 63
_LAST_BIT = i64(-1 << _LAST)


@inline_rule
def mark(place: int, condition: bool) -> int:
    return i64(condition) << min(place, _LAST)


@inline_rule
def marked_from(marks: int, place: int) -> int:
    """The first marked place that is not before this one."""
    return place + lowest_bit((marks | _LAST_BIT) >> min(place, _LAST))
