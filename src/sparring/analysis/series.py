"""The lines of a dashboard: the seeds of one setting share a label, a colour and a mean."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.analysis.run_history import History, MetricCurve, RunSeries
from sparring.core.statistics import mean_interval
from sparring.runs.comparison import Comparison, SeedSet
from sparring.runs.settings import spelt


class Band(NamedTuple):
    """Over seeds. Where there is only one, the interval has no width."""

    mean: MetricCurve
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def assign_series(runs: Sequence[History], comparison: Comparison) -> None:
    """A run that repeats another's seed is no further sample, and is drawn by itself."""
    places, found = {run.name: place for place, run in enumerate(runs)}, []
    for each, label in zip(comparison.sets, _labels(comparison), strict=True):
        ids = [run.id for run in each.counted]
        repeats = [run.id for run in each.runs if run.id not in ids]
        found += [(ids, label or (ids[0] if len(ids) == 1 else f"{len(ids)} seeds"))]
        found += [([name], f"{label}, {name}" if label else name) for name in repeats]
    for number, (ids, label) in enumerate(sorted(found, key=lambda each: min(each[0]))):
        for name in ids:
            runs[places[name]].series = RunSeries(number, label, len(ids))


def band_of(curves: Sequence[MetricCurve]) -> Band:
    """At the steps of the longest. A seed that has not come so far has no say there."""
    steps = max(curves, key=lambda curve: curve.steps[-1]).steps
    reach = steps[-1] / len(steps)  # seeds report at slightly different steps
    values = np.array([np.interp(steps, *curve) for curve in curves])
    present = np.array(
        [(steps >= c.steps[0] - reach) & (steps <= c.steps[-1] + reach) for c in curves]
    )
    samples = [each[kept].tolist() for each, kept in zip(values.T, present.T, strict=True)]
    low, high = np.transpose([mean_interval(each) or (each[0], each[0]) for each in samples])
    return Band(MetricCurve(steps, values.mean(axis=0, where=present)), low, high)


def _labels(comparison: Comparison) -> list[str]:
    """Of each set: its name if that tells it apart, and else what does."""
    names = Counter(each.name for each in comparison.sets)
    groups_differ = len({each.group for each in comparison.sets}) > 1
    # A key's last word is enough, unless another key ends in it too.
    words = Counter(key.rpartition(".")[2] for key in comparison.keys)

    def label(each: SeedSet) -> str:
        if each.name and names[each.name] == 1:
            return each.name
        parts = [each.name if len(names) > 1 else None, each.group if groups_differ else None]
        for key, value in each.settings.items():
            word = key.rpartition(".")[2]
            parts.append(f"{word if words[word] == 1 else key}={spelt(value)}")
        return ", ".join(filter(None, parts))

    return list(map(label, comparison.sets))
