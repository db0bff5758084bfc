"""What the games share in checking their rules against recorded matches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from sparring.core.files import read_json_values
from sparring.errors import SparringError

MAX_FILE_BYTES, MAX_TICKS = 256 << 20, 200_000  # the ticks of one match
DIFFERENCES_SHOWN = 5

Numbers = NDArray[np.float64]
Compared = tuple[NDArray[np.bool_], Iterable[str]]  # a match's wrong ticks, and how they differ
Trace = TypeVar("Trace")


@dataclass(frozen=True)
class TraceReport:
    """How well the simulator reproduced a file of recordings."""

    ticks: int
    ticks_matched: int
    differences: list[str]  # the first few
    required_share: float = 1.0  # of the ticks, for the simulator to pass
    rounds: int | None = None  # played whole from their inputs alone, where a game does that too
    rounds_matched: int | None = None

    @classmethod
    def of(cls, path: Path | str, matches: Iterable[Compared], share: float = 1.0) -> "TraceReport":
        ticks = matched = 0
        differences: list[str] = []
        for wrong_T, words in matches:
            ticks, matched = ticks + len(wrong_T), matched + int((~wrong_T).sum())
            differences += islice(words, DIFFERENCES_SHOWN - len(differences))
        if ticks == 0:
            raise SparringError(f"{path} holds no recorded ticks")
        return cls(ticks, matched, differences, share)


def read_matches(
    path: Path, game: str, parse: Callable[[Any, int], Trace], ticks: str = "ticks"
) -> Iterator[Trace]:
    """`parse` takes a JSON object that has some ticks, and its line."""
    for line, match in read_json_values(path, MAX_FILE_BYTES):
        refusal = f"{path}, line {line}: not a recorded match of {game}"
        try:
            require(isinstance(match, dict), "expected a JSON object")
            require(1 <= len(match[ticks]) <= MAX_TICKS, f"a match has 1 to {MAX_TICKS} {ticks}")
            yield parse(match, line)
        except KeyError as error:
            raise SparringError(f"{refusal}: it has no field {error}") from error
        except (TypeError, ValueError, IndexError) as error:
            raise SparringError(f"{refusal}: {error}") from error


def require(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)
