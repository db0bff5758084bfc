"""Plays a training run's published weights on a live server, in a process of its own.

Training never waits for it, and its results never steer training, so a run repeats exactly.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from sparring.agents.agent import load_agent
from sparring.core.files import user_path
from sparring.core.processes import Child, child_messages, reply
from sparring.core.progress import finish
from sparring.core.source import EnvironmentConfig
from sparring.errors import SparringError
from sparring.evaluation.results import MatchResult
from sparring.games.registry import load_game
from sparring.live.interface import SERVER_BOT, LiveReport, load_wire


@dataclass(frozen=True)
class Validation:
    game: str
    url: str
    environment: EnvironmentConfig
    weights: str
    opponent: str
    out: str
    rooms: int
    seed: int


class Validator:
    """Starts a round of matches when weights first appear, then at most one each `every_steps`."""

    def __init__(self, job: Validation, every_steps: int) -> None:
        self._job, self._every_steps = job, every_steps
        self._stack = ExitStack()
        self._due, self._stopped = 0, False
        self._playing: int | None = None  # the step at which the round in play was started

    def __enter__(self) -> Self:
        self._child = self._stack.enter_context(Child(__name__))
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stack.close()

    def poll(self, step: int) -> Iterator[tuple[int, LiveReport | str]]:
        """Never blocks. Yields a finished round's step, and its report or why it has none."""
        if self._stopped:
            return
        try:
            if self._playing is not None and (answer := self._child.receive(0)) is not None:
                started, self._playing = self._playing, None
                yield started, answer.get("error") or _report_from(answer)
            if self._playing is None and step >= self._due and Path(self._job.weights).exists():
                self._child.send(asdict(self._job) | {"seed": self._job.seed + step})
                self._playing, self._due = step, step + self._every_steps
        except SparringError as error:
            self._stopped = True
            yield step, str(error)


def _report_from(answer: dict[str, Any]) -> LiveReport:
    answer["results"] = [MatchResult(**each) for each in answer["results"]]
    return LiveReport(**answer)


def _play(job: Validation) -> LiveReport:
    spec, out = load_game(job.game).spec, user_path(job.out)
    opponent = None if job.opponent.lower() == SERVER_BOT else load_agent(job.opponent, spec, out)
    teams = load_agent(job.weights, spec, out), opponent
    wire = load_wire(job.game)
    return finish(wire.play(job.url, job.environment, teams, job.rooms, job.rooms, job.seed))


if __name__ == "__main__":
    for message in child_messages():
        message["environment"] = EnvironmentConfig(**message["environment"])
        try:
            reply(asdict(_play(Validation(**message))))
        except SparringError as error:
            reply({"error": str(error)})
