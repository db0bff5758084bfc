"""The ablation's plot and table."""

import statistics
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from sparring.evaluation.curves import Axis, Curve, by_arm

HALF = 0.5
LOOKS = {
    "scratch": ("world model from scratch", "#7b8794"),
    "imitation": ("imitation, then PPO", "#0072b2"),
    "dynamics": ("imitation and dynamics, then PPO", "#d55e00"),
    "mlp": ("MLP from scratch", "#009e73"),
}
AXES: dict[Axis, tuple[str, float]] = {
    "steps": ("PPO steps, millions", 1e6),
    "seconds": ("wall time, minutes, with collection and pretraining", 60),
}


def plot_ablation(curves: Sequence[Curve], opponent: str, matches: int) -> Figure:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, (axis, (title, unit)) in zip(panels, AXES.items(), strict=True):
        for arm, seeds in by_arm(curves).items():
            name, colour = LOOKS[arm]
            x = np.array([[getattr(p, axis) / unit for p in each.points] for each in seeds])
            y = np.array([[p.win_rate for p in each.points] for each in seeds])
            panel.plot(x.T, y.T, color=colour, linewidth=0.7, alpha=0.4)
            panel.plot(x.mean(0), y.mean(0), "o-", color=colour, markersize=3.5, label=name)
        panel.axhline(HALF, color="black", linewidth=0.6, linestyle=":")
        panel.set(xlabel=title, xlim=(0, None), ylim=(0, 1))
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(f"wins against {opponent}")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    handles, names = panels[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=len(names), frameon=False)
    figure.suptitle(
        f"Thin lines are seeds, and thick ones their mean. A point is {matches:,} matches.",
        fontsize=10,
    )
    return figure


def tabulate(curves: Sequence[Curve]) -> list[str]:
    """Markdown. Each cell is the seeds' mean, then their range."""
    lines = [
        "| arm | steps to win half | seconds to win half | wins at the end | seconds in all |",
        "| --- | --- | --- | --- | --- |",
    ]
    for arm, seeds in by_arm(curves).items():
        cells = (
            _spread([each.reaches(HALF, "steps") for each in seeds], lambda n: f"{n / 1e6:.2f}M"),
            _spread([each.reaches(HALF, "seconds") for each in seeds], "{:.0f}".format),
            _spread([each.points[-1].win_rate for each in seeds], "{:.1%}".format),
            _spread([each.points[-1].seconds for each in seeds], "{:.0f}".format),
        )
        lines.append(f"| {LOOKS[arm][0]} | {' | '.join(cells)} |")
    return lines


def _spread(values: Sequence[float | None], show: Callable[[float], str]) -> str:
    known = [value for value in values if value is not None]
    if len(known) < len(values):  # a mean of the others would flatter the arm
        return f"not reached by {len(values) - len(known)} of {len(values)} seeds"
    spread = f" ({show(min(known))} to {show(max(known))})" if len(known) > 1 else ""
    return show(statistics.fmean(known)) + spread
