"""What a stage yields as it runs. Its mode shows and logs it."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")

# All that a stage needs to carry on: tensors and JSON values, in lists and string-keyed dicts.
State: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    metrics: Mapping[str, float] = field(default_factory=dict)
    curves: Mapping[str, Sequence[float]] = field(default_factory=dict)  # each a heat map's row
    # Where the stage can be resumed from this point. The state is good until the stage goes on.
    state: Callable[[], State] | None = field(default=None, compare=False)
    stage: str | None = None  # what to log the metrics under, if not the stage's own name
    note: str | None = None  # a line for the user


Stage: TypeAlias = Generator[Progress, None, Result]


def finish(stage: Stage[Result]) -> Result:
    """Run a stage to its end, unobserved."""
    while True:
        try:
            next(stage)
        except StopIteration as stop:
            result: Result = stop.value
            return result


def rescaled(stage: Stage[Result], before: float, total: int, scale: float = 1) -> Stage[Result]:
    """One stage as a part of another, in which each of its own steps counts `scale`."""
    return relayed(stage, lambda own: Progress(int(before + scale * own.done), total))


def relayed(stage: Stage[Result], change: Callable[[Progress], Progress]) -> Stage[Result]:
    """With other progress in place of its own."""
    with closing(stage):
        while True:
            try:
                yield change(next(stage))
            except StopIteration as stop:
                result: Result = stop.value
                return result
