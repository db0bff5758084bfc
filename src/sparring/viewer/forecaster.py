"""Where a world model expects the players to go, if each does what the model itself would do.

A forecast takes many of the model's steps, so it is made one step at a time, between frames.

Shapes: T decisions, S seats, F fields, P points.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparring.core.source import Maps
from sparring.games.interface import Game, Snapshot
from sparring.games.view import (
    Disc,
    Fields,
    Figure,
    Line,
    Rectangle,
    Shape,
    across_the_wrap,
    faded,
    shortest,
)
from sparring.model.imagination import Imagination
from sparring.model.networks.world_model import WorldModel

HORIZON_SECONDS, MOST_STEPS = 1.2, 20
MOST_UNSEEN = 2  # states; the model never sees older ones that it had no time for
KEPT = 1000  # forecasts, for rewinding


class Paths(NamedTuple):
    start: float
    players_TSF: Fields  # the true state at the start, and then the predicted ones


class Forecaster:
    def __init__(self, model: WorldModel, game: Game, maps: Maps, start: Snapshot) -> None:
        self._present = Imagination.at(model, game, maps, start)
        self._view, self._period = game.view(), game.spec.decision_seconds
        self._steps = min(max(round(HORIZON_SECONDS / self._period), 1), MOST_STEPS)
        self._now = 0.0
        self._unseen: deque[tuple[float, Snapshot]] = deque(maxlen=MOST_UNSEEN)
        self.forecasts: deque[Paths] = deque(maxlen=KEPT)
        self._work = self._forecast()

    def see(self, seconds: float, snapshot: Snapshot) -> None:
        """Give each true state in turn. Only `work` looks, so hidden paths cost next to nothing."""
        self._unseen.append((seconds, Snapshot._make(part.clone() for part in snapshot)))

    @property
    def newest(self) -> float | None:
        """The start of the last forecast."""
        return self.forecasts[-1].start if self.forecasts else None

    def work(self) -> None:
        """Take one step, unless the newest state has its forecast."""
        if self._unseen:
            self._now, snapshot = self._unseen.popleft()
            self._present.see(snapshot)
        next(self._work)

    def draw(self, seconds: float, frame: Rectangle) -> list[Shape]:
        """What is still to come of the newest forecast at that time."""
        begun = (each for each in reversed(self.forecasts) if each.start <= seconds + self._period)
        if (forecast := next(begun, None)) is None:
            return []
        start, players_TSF = forecast
        steps_TS2 = shortest(np.diff(players_TSF[..., :2], axis=0), frame)
        places_TS2 = players_TSF[0, :, :2] + steps_TS2.cumsum(axis=0)
        # A path ends where its player is expected to be hit.
        living_TS = np.logical_and.accumulate(self._view.alive(players_TSF))[:-1]
        living_TS[: max(int((seconds - start) / self._period), 0)] = False
        figures = []
        for seat, colour in enumerate(self._view.colours(living_TS.shape[1])):
            if len(places_P2 := places_TS2[living_TS[:, seat], seat]) > 1:
                points = [(x, y) for x, y in places_P2.tolist()]
                shapes: list[Shape] = [
                    Line(points, faded(colour, 0.55), 1.5),
                    *(Disc(x, y, 2.5, colour) for x, y in points[-4::-3]),
                    Disc(*points[-1], 7, colour, 1.5),
                ]
                reach = float(np.abs(places_P2 - places_P2[0]).max())
                figures.append(Figure(*points[0], reach, shapes))
        return across_the_wrap(figures, frame)

    def _forecast(self) -> Iterator[None]:
        while True:
            start, future = self._now, self._present.fork()
            players = [future.snapshot.players[0].numpy()]
            for _ in range(self._steps):
                future.step(future.likeliest_actions())
                players.append(future.snapshot.players[0].numpy())
                yield
            self.forecasts.append(Paths(start, np.stack(players)))
            while self._now == start:
                yield
