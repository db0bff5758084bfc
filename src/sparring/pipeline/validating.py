"""A training run's live matches: rounds beside PPO, and a last one beside the closing matches."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from sparring.core.devices import torch_threads, usable_cores
from sparring.core.progress import Progress
from sparring.errors import SparringError
from sparring.live.interface import LiveReport, load_wire
from sparring.live.validator import Validation, Validator
from sparring.pipeline import live_play
from sparring.pipeline.context import Context

LIVE_RIVAL = "train.validation.opponent"
START_SECONDS = 5.0  # of the validator and its server
PACE_SECONDS = 2.0  # of training, before its pace is trusted


class LiveRounds:
    """No process starts until there is a round to play, and none is begun that PPO would not
    outlast. So a short run has the machine to itself.
    """

    def __init__(self, context: Context, weights: Path) -> None:
        self._context, self._weights = context, weights
        self._settings, self._environment = context.config.train.validation, context.environment
        self._length = ""
        if (most := self._settings.match_seconds) and most < self._environment.match_seconds:
            self._environment = replace(self._environment, match_seconds=most)
            self._length = f", in matches of {most:g} s"
        self._processes = ExitStack()
        self._validator: Validator | None = None
        self._playing: int | None = None  # the step at which the round in play was begun
        self._first: tuple[float, int] | None = None  # when PPO first reported, and its step then
        # A server that is being trained on has no room for more.
        self._due = self._settings.every_steps if context.config.train.rl.on_server else 0

    def close(self) -> None:
        self._processes.close()
        self._validator = self._playing = None

    def watch(self, progress: Progress) -> None:
        """Of PPO. It never blocks."""
        step, run = progress.done, self._context.run
        try:
            if self._validator and self._playing is not None:
                if report := self._validator.poll():
                    run.say("\n".join(self._lines(f"live at step {self._playing:,},", report)))
                    live_play.log_result(run, self._playing, report)
                    self._playing = None
            elif self._outlasts_a_round(progress) and step >= self._due and self._weights.exists():
                self._playing, self._due = step, step + self._settings.every_steps
                self._begin(
                    self._settings.opponent, self._settings.rooms, self._context.seed + step
                )
        except SparringError as error:
            run.say(f"live play at step {self._playing:,} failed, and training goes on: {error}")
            self.close()

    @contextmanager
    def closing_round(self) -> Iterator[None]:
        """Begins it, and leaves it a core for the length of the block."""
        context, name = self._context, self._settings.opponent
        if self._playing is not None:
            self.close()
        wire = load_wire(context.config.game, context.config.live)
        rival = live_play.live_agent(context, wire, name, LIVE_RIVAL)
        # By its file, since `best` may be another before the validator has started.
        name = str(rival.weights) if rival and rival.weights else name
        self._begin(name, context.config.live.rooms, context.seed_for("live"))
        with torch_threads(max(1, usable_cores() - 1)):
            yield

    def result(self) -> list[str]:
        """Waits for the closing round. Gives lines for the summary."""
        assert self._validator
        run, config = self._context.run, self._context.config
        run.journal.log.draw()  # while there is nothing else to do
        report = run.follow("live", load_wire(config.game).counts, self._validator.rest())
        run.report.update(live=live_play.report_fields(report))
        run.report["live"].update(match_seconds=self._environment.match_seconds)
        live_play.log_result(run, config.train.rl.steps, report)
        return self._lines("live", report)

    def _outlasts_a_round(self, progress: Progress) -> bool:
        now = time.perf_counter()
        began, first = self._first = self._first or (now, progress.done)
        if now - began < PACE_SECONDS or progress.done == first:
            return False
        left = (progress.total - progress.done) * (now - began) / (progress.done - first)
        return left > START_SECONDS + self._environment.match_seconds

    def _begin(self, opponent: str, rooms: int, seed: int) -> None:
        config = self._context.config
        self._validator = self._validator or self._processes.enter_context(Validator())
        played = config.game, self._environment, str(self._weights), opponent
        self._validator.begin(Validation(*played, config.out, rooms, seed, config.live))

    def _lines(self, title: str, report: LiveReport) -> list[str]:
        rivals = ", ".join(self._context.config.live.bots) or self._settings.opponent
        against = f" against {rivals}" * report.has_winner
        return [
            f"{title}{against} on {report.server}{self._length}:",
            f"  {live_play.describe(report, self._context.source.spec)}",
        ]
