"""Draws a range test's loss against its learning rate."""

import numpy as np
from matplotlib.figure import Figure

from sparring.analysis.range_test import RangeTest, Reading
from sparring.training.pretrain.schedule import EXPONENTIAL_RANGE_TEST

HEADROOM = 1.3  # times the loss's fall: a diverged loss would flatten the rest of the curve


def plot_range_test(
    test: RangeTest, reading: Reading, suggestion: float | None, highest: float
) -> Figure:
    """Rates above `highest` are left out."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.add_subplot(
        title=f"{test.type.replace('_', ' ')}, {test.folder.absolute().name}",
        xlabel="learning rate",
        ylabel="loss",
        xscale="log" if test.type == EXPONENTIAL_RANGE_TEST else "linear",
    )
    shown = int((test.rates <= highest).sum()) + 1  # one more takes the line to the edge
    rates, losses, smoothed = test.rates[:shown], test.losses[:shown], reading.smoothed[:shown]
    axes.plot(rates, losses, ".", color="0.7", markersize=4, label="each update")
    axes.plot(rates[: len(smoothed)], smoothed, color="C0", linewidth=2, label="smoothed")
    right = min(highest, rates[-1])
    for name, rate, colour, dashes in (
        ("suggested", suggestion, "C2", "-"),
        ("stops falling", reading.floor_rate, "C1", "--"),
        ("diverges", reading.diverged_rate, "C3", ":"),
    ):
        if rate is not None and rate <= highest:
            label = f"{name}: {rate:.2g}"
            axes.axvline(rate, color=colour, linestyle=dashes, linewidth=2, label=label)
    if axes.get_xscale() == "log":
        axes.set_xlim(right=right * (right / rates[0]) ** 0.02)
    else:
        axes.set_xlim(0, right * 1.02)

    falling = losses[: int(smoothed.argmin()) + 1]
    low, start = np.nanmin(losses), max(np.percentile(falling, 95), smoothed[0])
    span = max(start - low, 0.05 * abs(start), 1e-9)
    axes.set_ylim(low - 0.05 * span, low + HEADROOM * span)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure
