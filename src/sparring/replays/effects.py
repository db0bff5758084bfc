"""What is drawn of a match's recent past: a trail behind each player, and a burst at each death.

The last of the T moments is the present. Shapes: T moments, S seats, F fields.
"""

import math

import numpy as np
from numpy.typing import NDArray

from sparring.games.view import (
    Disc,
    Fields,
    Figure,
    Line,
    Polygon,
    Rectangle,
    Renderer,
    Shape,
    across_the_wrap,
    faded,
    placed,
    shortest,
)

BURST_SECONDS, BURST_RADIUS, SPARKS = 0.55, 70, 10
TRAIL_WIDTH, TRAIL_OPACITY = 9, 0.22


def trails(
    view: Renderer, ages_T: NDArray[np.float64], players_TSF: Fields, frame: Rectangle
) -> list[Shape]:
    steps_TS2 = shortest(np.diff(players_TSF[..., :2], axis=0), frame)
    steps_TS2 *= view.alive(players_TSF[:-1])[..., None]  # a respawn leaves no trail
    behind_TS2 = players_TSF[-1, :, :2] - steps_TS2[::-1].cumsum(axis=0)[::-1]
    places_TS = np.concatenate((behind_TS2, players_TSF[-1:, :, :2])) @ np.array([1, 1j])
    # Resampled at even ages, so that the tail slides and does not jump from moment to moment.
    shares_P = np.linspace(0, 1, 3 + int(view.trail_seconds * 10))
    colours, figures = view.colours(players_TSF.shape[1]), []
    for seat in np.flatnonzero(view.alive(players_TSF[-1])).tolist():
        spine_P = np.interp(shares_P * view.trail_seconds, ages_T[::-1], places_TS[::-1, seat])
        along_P = np.gradient(spine_P)
        aside_P = 0.5j * TRAIL_WIDTH * (1 - shares_P) * along_P / (np.abs(along_P) + 1e-6)
        outline = np.concatenate((spine_P + aside_P, (spine_P - aside_P)[::-1])).tolist()
        ribbon = Polygon([(z.real, z.imag) for z in outline], faded(colours[seat], TRAIL_OPACITY))
        reach = float(np.abs(spine_P - spine_P[0]).max())
        figures.append(Figure(*ribbon.points[0], reach, [ribbon]))
    return across_the_wrap(figures, frame)


def bursts(
    view: Renderer, ages_T: NDArray[np.float64], players_TSF: Fields, frame: Rectangle
) -> list[Shape]:
    alive_TS, colours = view.alive(players_TSF), view.colours(players_TSF.shape[1])
    figures = []
    for before, seat in np.argwhere(alive_TS[:-1] & ~alive_TS[1:]).tolist():
        share = float(ages_T[before + 1]) / BURST_SECONDS
        if not 0 <= share < 1:
            continue
        x, y = players_TSF[before + 1, seat, :2].tolist()
        radius = BURST_RADIUS * (1 - 0.8 * (1 - share) ** 3)
        colour = faded(colours[seat], 1 - share)
        spark = [(radius * (0.6 + 0.4 * share), 0), (radius, 0)]
        shapes: list[Shape] = [
            Disc(x, y, 0.6 * radius, faded("#ffffff", 0.8 - 2.5 * share)),
            Disc(x, y, 0.7 * radius, colour, 2),
            *(Line(placed(spark, x, y, math.tau * n / SPARKS), colour, 3) for n in range(SPARKS)),
        ]
        figures.append(Figure(x, y, BURST_RADIUS, shapes))
    return across_the_wrap(figures, frame)
