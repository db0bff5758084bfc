"""What is timed, and what is found."""

import itertools
import statistics
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch

from sparring.bench.phases import Targets
from sparring.pipeline.context import Context

# Each `next` does some work, and gives its amount. A lap that gives 0 is not timed.
Laps: TypeAlias = Generator[int, None, None]


@dataclass(frozen=True)
class Case:
    name: str
    laps: Callable[[int], Laps]  # given the batch
    batch: int
    threads: int
    settings: Mapping[str, int | bool] = field(default_factory=dict)
    key: str | None = None  # under which the report also has its median
    operations: float | None = None  # of its matrix products, for each unit of work
    needed: Callable[[int], int] = lambda _: 0  # about how many bytes, given the batch


@dataclass(eq=False)
class Result:
    case: Case
    repeats: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    peak_gpu_bytes: int | None = None
    time_shares: dict[str, float] = field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.repeats)


@dataclass(frozen=True)
class Series:
    """Cases that take turns, so that a change in the machine's speed falls on all alike."""

    game: str | None
    part: str
    title: str
    unit: str
    device: torch.device
    cases: Sequence[Case]
    weight: float  # its part of the time, relative to the others'
    batch_name: str = "matches"
    fewest: int = 2  # the batch of a rehearsal
    own_threads: bool = False  # it starts some, however few torch is given
    steady: bool = False  # it allocates nothing as it runs
    new_process: bool = False  # each lap is one, and its figure is a time and not a rate
    phases: Callable[[], Targets] = dict
    explain: Callable[[list[Result]], None] = lambda _: None  # fills in what `phases` cannot see

    @property
    def label(self) -> str:
        return f"{self.game} {self.title}" if self.game else self.title

    def describe(self, case: Case) -> dict[str, Any]:
        """What tells a case from the others."""
        threads = {"threads": case.threads} if self.device.type == "cpu" else {}
        return {"name": case.name, **case.settings, self.batch_name: case.batch, **threads}


def sweep(
    context: Context,
    device: torch.device,
    usual: Case,
    given: list[int] | None,
    batches: Sequence[int] = (),
    threads: Sequence[int] = (),
) -> list[Case]:
    """The usual case, with other `batches` and with other `threads`, or else as the user chose.

    `given` are the user's batches, which are for the run's own device.
    """
    given, chosen = given if device == context.device else None, context.config.bench.threads
    batches, threads = given or [usual.batch, *batches], chosen or [usual.threads, *threads]
    threads = threads if device.type == "cpu" else [usual.threads]
    pairs = [(batches[0], count) for count in threads]
    pairs += itertools.product(batches[1:], threads if given and chosen else threads[:1])
    keys = {(usual.batch, usual.threads): usual.key}
    return [
        replace(usual, batch=batch, threads=count, key=keys.get((batch, count)))
        for batch, count in dict.fromkeys(pairs)
    ]


def tenfold(batch: int, fewest: int = 1) -> tuple[int, int]:
    """A batch below this one, and ten times that."""
    return max(fewest, batch // 4), 10 * max(fewest, batch // 4)


def matches_of(context: Context, seats: int) -> int:
    """As many as have these seats in all, for a minute. Longer matches are fewer."""
    environment = context.environment
    return max(1, int(seats / environment.max_ships / max(1, environment.match_seconds / 60)))
