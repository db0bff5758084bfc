"""Draws one curve for each epoch as a heat map."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sparring.core.files import replacing

LOG_SCALE_RATIO = 20  # of the largest value to the smallest, beyond which colours are logarithmic


def draw_heat_map(path: Path, name: str, rows: Sequence[Sequence[float]]) -> None:
    """Values that are not finite, or that a short row lacks, are grey."""
    steps = max(map(len, rows))
    grid = np.full((len(rows), steps), np.nan)
    for line, row in zip(grid, rows, strict=True):
        line[: len(row)] = row
    known = grid[np.isfinite(grid)]
    wide = known.size and 0 < known.min() * LOG_SCALE_RATIO < known.max()

    figure = Figure(figsize=(8, min(2 + 0.25 * len(rows), 5)), layout="constrained")
    axes = figure.add_subplot(title=name, xlabel="step", ylabel="epoch", facecolor="0.8")
    image = axes.imshow(
        grid,
        norm=LogNorm() if wide else None,
        extent=(0.5, steps + 0.5, len(rows) + 0.5, 0.5),
        aspect="auto",
        interpolation="nearest",
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, pad=0.02)
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=110)
