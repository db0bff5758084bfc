"""What a stage yields as it runs. Its mode shows and logs it."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    metrics: Mapping[str, float] = field(default_factory=dict)
    curves: Mapping[str, Sequence[float]] = field(default_factory=dict)  # each a heat map's row


Stage: TypeAlias = Generator[Progress, None, Result]


def finish(stage: Stage[Result]) -> Result:
    """Run a stage to its end, unobserved."""
    while True:
        try:
            next(stage)
        except StopIteration as stop:
            result: Result = stop.value
            return result
