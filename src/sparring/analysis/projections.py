"""Flattens points to two dimensions. Shapes: N points, D width."""

import logging
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

PACMAP_ITERATIONS = (100, 100, 250)  # of its three phases; the defaults of the package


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
