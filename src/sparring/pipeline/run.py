"""A run as it goes: each stage's progress is shown, logged, checkpointed and passed on."""

import functools
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from sparring.agents.agent import Agent
from sparring.core.progress import Progress, Result, Stage
from sparring.pipeline.display import Display
from sparring.pipeline.setup import StageSetup
from sparring.runs.journal import Journal
from sparring.runs.run_state import ask_to_stop

TRAINING_STAGES = ("collect", "pretrain", "ppo")


@dataclass(frozen=True)
class Update:
    """What a callback is told."""

    stage: str  # pretrain, ppo or league
    step: int
    total: int
    metrics: Mapping[str, float]
    stop: Callable[[], None] = field(repr=False)  # at a checkpoint, from which the run resumes


Callback = Callable[[Update], object]


class Run:
    def __init__(self, journal: Journal, display: Display, callback: Callback | None) -> None:
        self.journal, self._display, self._callback = journal, display, callback
        self.say = display.say
        self.report: dict[str, Any] = journal.report
        self.reached: dict[str, int] = {}  # by each stage, in this process

    def follow(
        self,
        name: str,
        unit: str,
        stage: Stage[Result],
        watch: Callable[[Progress], None] = lambda _: None,
    ) -> Result:
        """Run a stage to its end."""
        journal = self.journal
        with closing(stage), self._display.stage(name, unit) as show:
            while True:
                try:
                    progress = next(stage)
                except StopIteration as stop:
                    result: Result = stop.value
                    return result
                show(progress)
                self.reached[name] = int(progress.done)
                if progress.metrics or progress.curves:
                    self._record(progress.stage or name, progress)
                if progress.note:
                    self.say(progress.note)
                watch(progress)
                journal.note(name, progress, resumable=name in TRAINING_STAGES)

    def pin_maps(self, setup: StageSetup) -> None:
        """For a stage that trains on them."""
        _ = setup.training_maps  # which says what is wrong with a file
        self.journal.pinned("environment.maps", lambda: setup.source.map_files(setup.environment))

    def pinned_agent(self, setup: StageSetup, name: str, key: str, pin: str | None = None) -> Agent:
        """As when the run first asked: `best`, for one, may be another by the time of a resume."""
        agent = setup.agent(name, key)
        if agent.weights is None:
            return agent
        [path] = self.journal.pinned(pin or key, [agent.weights].copy)
        return agent if path == agent.weights else setup.agent(str(path), key)

    def _record(self, stage: str, progress: Progress) -> None:
        self.journal.log.write(stage, progress.done, progress.metrics, progress.curves)
        if self._callback:
            stop = functools.partial(ask_to_stop, self.journal.folder)
            self._callback(
                Update(stage, progress.done, progress.total, dict(progress.metrics), stop)
            )
