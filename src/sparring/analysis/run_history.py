"""What a training run has left in its folder so far. Whatever cannot be read is named."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.agents.registry import ID
from sparring.core.files import is_number
from sparring.evaluation.results import Returns, Summary
from sparring.runs.comparison import SavedRun
from sparring.runs.listing import SUMMARY, read_run
from sparring.runs.metrics import JSONL
from sparring.runs.run_state import read_status

WIN_RATE, EXPLOITABILITY = "win_rate_vs_", "exploitability"
GENERATIONS = "earlier generations"  # stands for them all, as an opponent
EXPLOITER_NAME = re.compile(r"_vs_exploiter_[0-9]+$")
WHOLE_STAGES = ("league", "live")  # they report seldom, and each record matters
FEWEST_SMOOTHED = 6  # points


class MetricCurve(NamedTuple):
    steps: NDArray[np.float64]
    values: NDArray[np.float64]

    def smoothed(self) -> "MetricCurve":
        """Means of neighbouring points, under a bell that widens with their number."""
        if (count := len(self.values)) < FEWEST_SMOOTHED:
            return self
        deviation = max(min(count / 6, 3), count / 16)
        bell = np.exp(-0.5 * (np.arange(1 - count, count) / deviation) ** 2)
        sums, weights = (np.convolve(bell, each, "valid") for each in (self.values, [1] * count))
        return MetricCurve(self.steps, sums / weights)


class Thinned:
    """Means over runs of points that double in length, so that any number of points fits."""

    def __init__(self, most: int) -> None:
        self._most, self._width = most, 1
        self._sums: list[list[float]] = []  # of steps, of values, and their count

    def add(self, step: float, value: float) -> None:
        if not self._sums or self._sums[-1][2] == self._width:
            if len(self._sums) == self._most:
                self._sums = np.reshape(self._sums, (-1, 2, 3)).sum(axis=1).tolist()
                self._width *= 2
            self._sums.append([0, 0, 0])
        last = self._sums[-1]
        last[:] = last[0] + step, last[1] + value, last[2] + 1

    def curve(self) -> MetricCurve:
        steps, values, counts = np.transpose(self._sums)
        return MetricCurve(steps / counts, values / counts)


class RunSeries(NamedTuple):
    """The runs of a page that are drawn as one."""

    number: int = 0
    label: str = ""
    seeds: int = 1


@dataclass
class History:
    run: SavedRun
    state: str
    series: RunSeries = field(default_factory=RunSeries)
    steps: int = 0  # of PPO
    curves: dict[str, dict[str, MetricCurve]] = field(default_factory=dict)  # by stage and metric
    records: dict[str, list[dict[str, float]]] = field(default_factory=dict)  # of WHOLE_STAGES
    simulated: dict[str, Summary] = field(default_factory=dict)  # the closing results, by opponent
    live: tuple[str, Summary] | None = None  # the closing round, and its server
    returns: Returns | None = None  # the closing result, in a game with no winner
    problems: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.run.id

    @property
    def label(self) -> str:
        return self.series.label + f", seed {self.run.seed}" * (self.series.seeds > 1)

    def setting(self, key: str) -> str:
        return "" if (value := self.run.all_settings.get(key)) is None else str(value)

    @property
    def league_result_step(self) -> int | None:
        """A league ends by going back to its last promoted generation, or else to its start.

        This is that generation's step. It is None until then, and for any other run.
        """
        judged = self.records.get("league", [])
        if str(len(judged)) != self.setting("league.generations") or not judged:
            return None
        return max((int(each["step"]) for each in judged if each.get("promoted")), default=0)

    @property
    def result_step(self) -> int:
        """Of the weights that the closing results are of."""
        return self.steps if (step := self.league_result_step) is None else step


def read_history(folder: Path, points: int) -> History:
    """No curve has more than `points`, an even number."""
    history = History(read_run(folder), read_status(folder).state)
    if (folder / JSONL).exists():
        _read_metrics(folder / JSONL, history, points)
    if (folder / SUMMARY).exists():
        _read_summary(folder / SUMMARY, history)
    if history.live and history.league_result_step is not None and "live" in history.records:
        _move_closing_rounds(history.records["live"], history.result_step)
    return history


def _move_closing_rounds(rounds: list[dict[str, float]], step: int) -> None:
    """They are logged at the run's end, and again each time that a finished run is resumed."""
    for closing in [each for each in rounds if each["step"] == rounds[-1]["step"]]:
        closing["step"] = step
    rounds.sort(key=lambda each: each["step"])


def _read_metrics(path: Path, history: History, points: int) -> None:
    curves: dict[tuple[str, str], Thinned] = defaultdict(lambda: Thinned(points))
    damaged = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line)
                metrics = {name: value for name, value in record.items() if is_number(value)}
                stage, step = str(record["stage"]), metrics["step"]
            except (AttributeError, KeyError, RecursionError, ValueError):
                if line.strip() and line.endswith(b"\n"):  # or else it is being written
                    damaged.append(number)
                continue
            if stage in WHOLE_STAGES:
                history.records.setdefault(stage, []).append(metrics)
                if EXPLOITABILITY in metrics:
                    curves[stage, EXPLOITABILITY].add(step, metrics[EXPLOITABILITY])
                continue
            if stage == "ppo":
                history.steps = int(step)
            for name, value in _with_generations_joined(metrics).items():
                curves[stage, name].add(step, value)
    for (stage, name), thinned in curves.items():
        history.curves.setdefault(stage, {})[name] = thinned.curve()
    if damaged:
        history.problems.append(
            f"{path}: damaged lines are left out ({len(damaged)}, from line {damaged[0]})"
        )


def _with_generations_joined(metrics: dict[str, float]) -> dict[str, float]:
    """A long league meets hundreds of them, and of exploiters, each for a short while."""
    for pattern, joined in ((ID, GENERATIONS), (EXPLOITER_NAME, "exploiters")):
        kept = {name: v for name, v in metrics.items() if not pattern.search(name)}
        rates = [v for name, v in metrics.items() if name not in kept and name.startswith(WIN_RATE)]
        metrics = kept | {WIN_RATE + joined: fmean(rates)} if rates else kept
    return metrics


def _read_summary(path: Path, history: History) -> None:
    report, damaged = history.run.report, f"{path} is damaged, so its results are left out"
    if not report:
        history.problems.append(damaged)
    try:
        history.simulated = {name: _summary(s) for name, s in report.get("simulated", {}).items()}
        if (live := report.get("live")) and "mean_score" not in live:
            history.live = str(live["server"]), _summary(live)
        if "mean_return" in report:
            history.returns = _returns(report)
    except (AttributeError, LookupError, TypeError, ValueError):
        history.problems.append(damaged)


def _returns(stored: Mapping[str, Any]) -> Returns:
    returns = Returns(*(stored[each.name] for each in fields(Returns)))
    low, high = returns.return_interval or (0, 0)
    if not all(map(is_number, (returns.episodes, returns.mean_return, low, high))):
        raise TypeError("a return is not a number")
    return returns


def _summary(stored: dict[str, Any]) -> Summary:
    s = Summary(**{each.name: stored[each.name] for each in fields(Summary)})
    (low, high), (least, most) = s.win_rate_interval, s.kill_share_interval or (0, 0)
    counts = s.matches, s.wins, s.draws, s.losses, s.kills, s.other_kills
    if not all(map(is_number, (*counts, s.win_rate, low, high, s.kill_share or 0, least, most))):
        raise TypeError("a result is not a number")
    return s
