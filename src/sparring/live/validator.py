"""Plays a training run's published weights on a live server, in a process of its own.

Training never waits for it, and its results never steer training, so a run repeats exactly.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sparring.agents.agent import load_agent
from sparring.core.files import user_path
from sparring.core.processes import Child, child_messages, reply
from sparring.core.progress import finish
from sparring.core.source import EnvironmentConfig
from sparring.errors import SparringError
from sparring.evaluation.results import MatchResult
from sparring.live.interface import LiveConfig, LiveReport, load_wire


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
    live: LiveConfig = field(default_factory=LiveConfig)


class Validator(Child):
    """Starts a round of matches when weights first appear, then at most one each `every_steps`."""

    def __init__(self, job: Validation, every_steps: int) -> None:
        super().__init__(__name__)
        self._job, self._every_steps = job, every_steps
        self._due, self._stopped = 0, False
        self._playing: int | None = None  # the step at which the round in play was started

    def poll(self, step: int) -> Iterator[tuple[int, LiveReport | str]]:
        """Never blocks. Yields a finished round's step, and its report or why it has none."""
        if self._stopped:
            return
        try:
            if self._playing is not None and (answer := self.receive(0)) is not None:
                started, self._playing = self._playing, None
                yield started, answer.get("error") or _report_from(answer)
            if self._playing is None and step >= self._due and Path(self._job.weights).exists():
                self.send(asdict(self._job) | {"seed": self._job.seed + step})
                self._playing, self._due = step, step + self._every_steps
        except SparringError as error:
            self._stopped = True
            yield step, str(error)


def _report_from(answer: dict[str, Any]) -> LiveReport:
    answer["results"] = [MatchResult(**each) for each in answer["results"]]
    return LiveReport(**answer)


def _play(job: Validation) -> LiveReport:
    wire, out = load_wire(job.game, job.live), user_path(job.out)
    spec = wire.game.spec
    opponent = wire.agent(job.opponent, lambda name: load_agent(name, spec, out))
    teams = load_agent(job.weights, spec, out), opponent
    return finish(wire.play(job.url, job.environment, teams, job.rooms, job.rooms, job.seed))


if __name__ == "__main__":
    for message in child_messages():
        message["environment"] = EnvironmentConfig(**message["environment"])
        message["live"] = LiveConfig(**message["live"])
        try:
            reply(asdict(_play(Validation(**message))))
        except SparringError as error:
            reply({"error": str(error)})
