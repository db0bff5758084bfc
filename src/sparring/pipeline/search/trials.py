"""Runs a sweep's trials, each an ordinary training run for each seed, in one group."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from filelock import FileLock, Timeout

from sparring.config.compose import Job, given_keys, load_job
from sparring.config.space import search_space, value_of
from sparring.core.files import check_writable, is_number, user_path, write_json, writing
from sparring.core.plain_text import plain
from sparring.core.progress import Progress
from sparring.errors import SparringError, TemporaryError
from sparring.pipeline.context import Context
from sparring.pipeline.display import Display
from sparring.pipeline.search import results
from sparring.pipeline.search.ledger import (
    FAILED,
    FINISHED,
    PRUNED,
    RUNNING,
    Trial,
    find_ledger,
    read_ledger,
)
from sparring.pipeline.search.pruning import Pruner
from sparring.pipeline.search.study import Study
from sparring.pipeline.sweep import attempt, check_job
from sparring.pipeline.training import train
from sparring.runs.run_state import LOCK, labelled
from sparring.runs.settings import flattened, spelt

LOWER_IS_BETTER = ("val_loss", "real_steps")
NO_LIVE_PLAY = "train.validation.every_steps=0"  # it has no say in a score


class Sweep:
    """All is checked as it is made."""

    def __init__(self, job: Job) -> None:
        self._command, self._say, asked = job.command, Display().say, job.config
        self._settings, self._out = asked.sweep, user_path(asked.out)
        self._report = user_path(asked.report) if asked.report else None
        if self._report:
            check_writable(self._report)
        self._seeds = self._settings.seeds or [asked.seed]
        check_job(base := self._job({}, NO_LIVE_PLAY))
        config = asdict(base.config)
        self._space = search_space(base.config, given_keys(job.command))
        used = copy.deepcopy(base.config)
        used.train.rl = used.train.rl.for_size(used.policy_size(on_gpu=False))
        values = asdict(used)
        self._given = {key: spelt(value_of(values, key)) for key in self._space}
        for key, span in self._space.items() if self._settings.space else ():
            for text in span.extremes:
                self._check(key, text)
        self._metric = self._settings.metric or _usual_metric(base)
        lower = self._settings.minimize
        self._sign = -1 if (self._metric in LOWER_IS_BETTER if lower is None else lower) else 1
        search = {
            "sweep.space": {key: asdict(each) for key, each in self._space.items()},
            "sweep.seeds": self._seeds,
            "sweep.metric": self._metric,
            "sweep.minimize": self._sign < 0,
        }
        self._ledger = find_ledger(self._out, asked.resume, config, search)
        self._seed = asked.seed

    def run(self) -> None:
        with self._held():
            ledger = self._ledger
            self._say(plain(results.opening(ledger, self._space, self._settings)))
            try:
                self._try_all(Study(self._space, ledger.trials, self._sign, self._seed))
            finally:  # at a Ctrl-C too
                found = results.conclude(ledger, self._command, self._job, self._say)
                if self._report:
                    write_json(self._report, found)
        if all(trial.state == FAILED for trial in ledger.trials):
            raise SparringError(f"every trial failed; the first: {ledger.trials[0].error}")

    def _try_all(self, study: Study) -> None:
        trials, settings = self._ledger.trials, self._settings
        while True:
            if not (trials and trials[-1].state == RUNNING):
                if len(trials) >= settings.trials:
                    return
                if settings.seconds and sum(each.seconds for each in trials) >= settings.seconds:
                    self._say(f"sweep.seconds={settings.seconds:g} is spent")
                    return
                if (proposed := study.propose() if trials else self._given) is None:
                    self._say("all of sweep.space has been tried")
                    return
                trials.append(Trial(len(trials), proposed))
                self._ledger.save()
            trial, started = trials[-1], time.perf_counter()
            try:
                self._try(trial, study)
            finally:
                trial.seconds += time.perf_counter() - started
                self._ledger.save()
            if trial.state == RUNNING:
                self._say("the sweep is stopped: the same command with resume=true carries it on")
                return
            self._say(plain(results.outcome(trial, self._metric)))

    def _try(self, trial: Trial, study: Study) -> None:
        """The first has the given settings. One that the user stops is left as running."""
        name, scores = f"{self._ledger.folder.name}-trial-{trial.number}", list[float]()
        trial.runs, changes = [], trial.settings if trial.number else {}
        for seed in self._seeds:
            try:
                job = self._job(changes, NO_LIVE_PLAY, f"seed={seed}")
            except SparringError as error:  # its settings do not go together
                trial.state, trial.error = FAILED, str(error)
                return
            own = name + f"-seed-{seed}" * (len(self._seeds) > 1)
            resume = own if labelled(self._out, "name", own) else False
            config = replace(job.config, group=self._ledger.group, name=own, resume=resume)
            job = job._replace(config=config)
            pruner = Pruner(trial, config, lambda it: self._settings.prune and study.is_behind(it))

            def work(context: Context, pruner: Pruner = pruner) -> None:
                if not scores and context.config.resume:
                    _ = context.journal.log  # which cuts the metrics back to the checkpoint
                    pruner.recall(context.journal.folder)
                train(context)

            display = _TrialDisplay(f"trial {trial.number}")
            run, report, failure = attempt(job, work, display, None if scores else pruner)
            trial.runs += [run] if run else []
            if isinstance(failure, TemporaryError):
                raise failure
            if failure:
                trial.state, trial.error = FAILED, str(failure)
                return
            if report.get("stopped"):
                trial.state = PRUNED if pruner.pruned else RUNNING
                return
            trial.weights = trial.weights or report.get("weights")
            scores.append(self._score(report))
        trial.state, trial.score = FINISHED, statistics.fmean(scores)

    def _score(self, report: Mapping[str, Any]) -> float:
        numbers = {key: value for key, value in flattened(report).items() if is_number(value)}
        if self._metric not in numbers:
            raise SparringError(
                f"sweep.metric={self._metric} is not in a run's report, which has "
                f"{', '.join(key for key in numbers if not key.startswith('explanation.'))}"
            )
        return float(numbers[self._metric])

    def _job(self, changes: Mapping[str, str], *more: str) -> Job:
        name, overrides = self._command
        own = [f"{key}={text}" for key, text in changes.items()]
        return load_job(
            name, [*overrides, "mode=train", "resume=false", "report=null", *own, *more]
        )

    def _check(self, key: str, text: str) -> None:
        try:
            check_job(self._job({key: text}, NO_LIVE_PLAY))
        except SparringError as error:
            raise type(error)(f"sweep.space has {key}={text}: {error}") from error

    @contextmanager
    def _held(self) -> Iterator[None]:
        folder = self._ledger.folder
        lock = FileLock(folder / LOCK)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(0)
            except Timeout:
                raise TemporaryError(
                    f"{self._ledger.group} is already running in another process: wait for it"
                ) from None
        try:
            if self._ledger.trials:  # another process may have added to it until just now
                self._ledger = read_ledger(folder)
            yield
        finally:
            lock.release()


def _usual_metric(job: Job) -> str:
    config = job.config
    _, pretraining, tuning = config.stages()
    if not (pretraining or tuning):
        raise SparringError("mode=sweep needs pretraining or PPO, and only collection would run")
    if not tuning:
        return "val_loss"
    if not job.source.has_winner(config.environment.resolve(job.source).max_ships):
        return "mean_return"
    if not config.train.evaluation.opponents:
        raise SparringError("mode=sweep needs train.evaluation.opponents, to score its trials")
    return f"simulated.{config.train.evaluation.opponents[-1]}.win_rate"


class _TrialDisplay(Display):
    """A terminal's bars, and no lines."""

    def __init__(self, title: str) -> None:
        self._title = title

    def say(self, text: str) -> None:
        """Says nothing."""

    @contextmanager
    def stage(self, name: str, unit: str) -> Iterator[Callable[[Progress], None]]:
        with super().stage(f"{self._title}: {name}", unit) as show:
            yield show
