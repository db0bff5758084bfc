"""The error that reaches a user as one line, and the checks that raise it."""

from collections.abc import Collection
from typing import Annotated

# The type of a setting that is one of some names. It may be written in any letter case.
Choice = Annotated[str, "in any case"]


class SparringError(Exception):
    """Bad input or a failed run. The message names the value, the cause and the way out."""

    exit_status = 1


class TemporaryError(SparringError):
    """A failure that may pass by itself, such as a lost server, so it is worth trying again."""

    exit_status = 75  # EX_TEMPFAIL of sysexits.h


def check_range(key: str, value: float, low: float, high: float) -> None:
    """Refuse a value outside `low` to `high`, ends included. NaN is outside every range."""
    if not low <= value <= high:
        raise SparringError(f"{key}={value} is out of range: use {low:,} to {high:,}")


def check_choice(key: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise SparringError(f"{key}={value} is unknown: use one of {', '.join(choices)}")
