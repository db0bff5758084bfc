"""Flattens points to two dimensions, and draws them. Shapes: N points, D width."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

PACMAP_ITERATIONS = (100, 100, 250)  # of its three phases; the defaults of the package
COLUMNS, PANEL_INCHES = 5, 3.0
MOST_CATEGORIES = 10
COLOURED_PERCENTILES = (1, 99)  # so that a few outliers do not take the whole scale


class Projection(NamedTuple):
    title: str
    points_N2: NDArray[np.float32]


def pca(points_ND: NDArray[np.float32]) -> Projection:
    centred_ND = points_ND - points_ND.mean(0)
    _, spreads_D, axes_DD = np.linalg.svd(centred_ND, full_matrices=False)
    kept = np.square(spreads_D[:2]).sum() / np.square(spreads_D).sum()
    return Projection(f"PCA ({kept:.0%} of the variance)", centred_ND @ axes_DD[:2].T)


def pacmap(
    points_ND: NDArray[np.float32], seed: int, iterations: tuple[int, ...] = PACMAP_ITERATIONS
) -> Projection:
    """Needs the `pacmap` extra, which compiles when it is first imported."""
    from pacmap import PaCMAP

    logging.getLogger("pacmap").setLevel(logging.ERROR)  # it warns of being seeded
    reducer = PaCMAP(random_state=seed, num_iters=iterations)
    return Projection("PaCMAP", reducer.fit_transform(points_ND))


def plot_latents(
    projections: Sequence[Projection], features: Mapping[str, NDArray[Any]], title: str
) -> Figure:
    """Each projection, once for each feature that colours it."""
    rows = math.ceil(len(features) / COLUMNS)
    columns = math.ceil(len(features) / rows)
    width, height = max(columns * 1.15, 2.5), len(projections) * (rows * 0.95 + 0.1)
    figure = Figure(
        figsize=(PANEL_INCHES * width, PANEL_INCHES * height + 0.6), layout="constrained"
    )
    figure.suptitle(title, color="0.3")
    blocks = figure.subfigures(len(projections), 1, squeeze=False)
    for block, projection in zip(blocks.flat, projections, strict=True):
        block.suptitle(projection.title, fontsize="x-large", fontweight="bold")
        for number, (name, values_N) in enumerate(features.items(), 1):
            axes = block.add_subplot(rows, columns, number, title=name, xticks=[], yticks=[])
            _scatter(axes, projection.points_N2, values_N)
    return figure


def _scatter(axes: Axes, points_N2: NDArray[np.float32], values_N: NDArray[Any]) -> None:
    known_N = np.isfinite(values_N)
    style: dict[str, Any] = {"s": np.clip(16_000 / len(values_N), 1, 20), "linewidths": 0}
    axes.spines[:].set_color("0.8")
    axes.scatter(*points_N2[~known_N].T, color="0.88", **style)
    if not known_N.any():
        return
    points_N2, values_N = points_N2[known_N], values_N[known_N]
    levels, level_N, counts = np.unique(values_N, return_inverse=True, return_counts=True)
    if len(levels) <= MOST_CATEGORIES and (levels == levels.round()).all():
        order_N = np.argsort(-counts[level_N], kind="stable")  # rare ones on top
        dots = axes.scatter(
            points_N2[order_N, 0],
            points_N2[order_N, 1],
            c=level_N[order_N],
            cmap=ListedColormap(colormaps["tab10"](range(len(levels)))),
            norm=BoundaryNorm(np.arange(len(levels) + 1) - 0.5, len(levels)),
            **style,
        )
        bar = axes.figure.colorbar(dots, pad=0.02)
        bar.set_ticks(range(len(levels)), labels=[f"{level:g}" for level in levels])
        bar.minorticks_off()
        return
    low, high = np.percentile(values_N, COLOURED_PERCENTILES)
    norm = Normalize(low, high) if low < high else None
    dots = axes.scatter(points_N2[:, 0], points_N2[:, 1], c=values_N, norm=norm, **style)
    axes.figure.colorbar(dots, pad=0.02)
