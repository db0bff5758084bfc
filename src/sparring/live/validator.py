"""Plays a training run's weights on a live server, in a process of its own.

Training never waits for it, and its results never steer training, so a run repeats exactly.
"""

import functools
import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field

from sparring.agents.agent import load_agent
from sparring.core.files import user_path
from sparring.core.processes import Child, child_messages, reply
from sparring.core.progress import Progress, Stage, finish, relayed
from sparring.core.source import EnvironmentConfig
from sparring.errors import SparringError, TemporaryError
from sparring.evaluation.results import MatchResult
from sparring.live.interface import LiveConfig, LiveReport, load_wire


@dataclass(frozen=True)
class Validation:
    game: str
    environment: EnvironmentConfig
    weights: str
    opponent: str
    out: str
    rooms: int
    seed: int
    live: LiveConfig = field(default_factory=LiveConfig)


class Validator(Child):
    """Plays one round at a time."""

    def __init__(self) -> None:
        super().__init__(__name__)

    def begin(self, job: Validation) -> None:
        self.send(asdict(job))

    def poll(self) -> LiveReport | None:
        """Never blocks. A round that has failed raises its error."""
        while isinstance(news := self._news(0), Progress):
            pass
        return news

    def rest(self) -> Stage[LiveReport]:
        """What is left of the round."""
        while not isinstance(news := self._news(None), LiveReport):
            assert news
            yield news
        return news

    def _news(self, timeout: float | None) -> Progress | LiveReport | None:
        if (answer := self.receive(timeout)) is None:
            return None
        if "error" in answer:
            raise (TemporaryError if answer["temporary"] else SparringError)(answer["error"])
        if "done" in answer:
            return Progress(**answer)
        return LiveReport(**answer | {"results": [MatchResult(**r) for r in answer["results"]]})


def _play(job: Validation, embedded: Callable[[str], str]) -> LiveReport:
    """`embedded` gives the URL of a game's own server."""

    def tell(progress: Progress) -> Progress:
        reply({"done": progress.done, "total": progress.total, "note": progress.note})
        return progress

    wire, out = load_wire(job.game, job.live), user_path(job.out)
    spec = wire.game.spec
    opponent = wire.agent(job.opponent, lambda name: load_agent(name, spec, out))
    teams = load_agent(job.weights, spec, out), opponent
    url = job.live.url or embedded(job.game)
    stage = wire.play(url, job.environment, teams, job.rooms, job.rooms, job.seed)
    return finish(relayed(stage, tell))


def _serve() -> None:
    gc.freeze()  # or a full collection would walk all of torch, and decisions would be late
    with ExitStack() as servers:

        @functools.cache
        def embedded(game: str) -> str:
            return servers.enter_context(load_wire(game).embedded_server())

        for message in child_messages():
            message["environment"] = EnvironmentConfig(**message["environment"])
            message["live"] = LiveConfig(**message["live"])
            try:
                reply(asdict(_play(Validation(**message), embedded)))
            except SparringError as error:
                reply({"error": str(error), "temporary": isinstance(error, TemporaryError)})


if __name__ == "__main__":
    _serve()
