"""A match as a series of moments, which can be added to and looked up by time.

Shapes: S seats, A projectile slots, F fields.
"""

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparring.games.interface import Game
from sparring.games.view import Aims, Backdrop, Fields, Shape
from sparring.replays.effects import BURST_SECONDS, bursts, trails

MAX_BYTES, MAX_MOMENTS = 128 << 20, 500_000  # of one replay, unpacked
LONGEST_NAME = 64


class Moment(NamedTuple):
    seconds: float  # since the match began
    players: Fields  # (S, F)
    projectiles: Fields  # (A, F)
    scores: NDArray[np.int32]  # (S,)

    @property
    def size(self) -> int:
        """In bytes, in a file."""
        return 4 * (1 + self.players.size + self.projectiles.size + self.scores.size)


class Replay:
    """Make one, `add` each moment, and save it with `replays.storage.save_replay`."""

    def __init__(
        self, game: Game, map_document: str, names: Sequence[str], source: str = "simulator"
    ) -> None:
        """`map_document` is one of `Maps.documents()`, and `source` says where it was played."""
        self.game, self.map_document, self.source = game, map_document, source
        self.names = [name[:LONGEST_NAME] for name in names]  # one for each seat
        self.moments: list[Moment] = []
        self.results: list[int] | None = None  # once it has ended: 1 ahead, 0 level, -1 behind
        self.view, self.has_positions = game.view().on(map_document), game.spec.has_positions
        self.teams = game.teams(len(names))  # by seat

    def add(
        self, seconds: float, players_SF: ArrayLike, projectiles_AF: ArrayLike, scores_S: ArrayLike
    ) -> None:
        """Copy in a later moment, of the same shapes. Past the limits, the oldest one goes."""
        players = np.asarray(players_SF, np.float32).copy()
        projectiles = np.asarray(projectiles_AF, np.float32).copy()
        moment = Moment(seconds, players, projectiles, np.asarray(scores_S, np.int32).copy())
        self.moments.append(moment)
        if len(self.moments) > min(MAX_BYTES // moment.size, MAX_MOMENTS):
            del self.moments[0]

    @property
    def start(self) -> float:
        return self.moments[0].seconds

    @property
    def end(self) -> float:
        return self.moments[-1].seconds

    @functools.cached_property
    def backdrop(self) -> Backdrop:
        return self.view.backdrop(self.game.read_maps([self.map_document], "the replay"), 0)

    def team_scores(self, scores_S: NDArray[np.int32]) -> list[int]:
        totals: list[int] = np.bincount(self.teams, scores_S).astype(int).tolist()
        return totals

    def standings(self) -> list[int]:
        """Each seat's result, if the last moment's scores decide it."""
        totals = self.team_scores(self.moments[-1].scores)
        best = int(totals.count(max(totals)) == 1 < len(totals))
        return [best if totals[team] == max(totals) else -1 for team in self.teams]

    def index_at(self, seconds: float) -> int:
        """Of the last moment that is not later, or else the first."""
        return max(bisect.bisect(self.moments, seconds, key=lambda each: each.seconds) - 1, 0)

    def at(self, seconds: float) -> Moment:
        """Any time, with motion filled in between the recorded moments."""
        index = self.index_at(seconds)
        old = self.moments[index]
        if index + 1 == len(self.moments) or seconds <= old.seconds:
            return old
        new, frame = self.moments[index + 1], self.backdrop.frame
        apart, ends = new.seconds - old.seconds, (old[1:3], new[1:3])
        bodies = self.view.glide(*ends, (seconds - old.seconds) / apart, apart, frame)
        return Moment(seconds, *bodies, old.scores)

    def draw(self, seconds: float, aims: Aims | None = None) -> list[Shape]:
        """What goes over `backdrop` at that time: the view's shapes, with trails and bursts."""
        now, view, frame = self.at(seconds), self.view, self.backdrop.frame
        shapes = view.draw(now.players, now.projectiles, self.names, frame, aims)
        if not self.has_positions:
            return shapes
        first = self.index_at(seconds - max(view.trail_seconds, BURST_SECONDS))
        past = [*self.moments[first : self.index_at(seconds) + 1], now]
        ages_T = np.array([seconds - each.seconds for each in past])
        recent = view, ages_T, np.stack([each.players for each in past]), frame
        return trails(*recent) + shapes + bursts(*recent)


class Keeper(NamedTuple):
    """Asks whatever plays a series for the replays of its first matches."""

    matches: int
    keep: Callable[[Replay], object]  # given each as it ends, perhaps on another thread
