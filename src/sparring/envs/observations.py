"""What the agents' seats see, as new numpy arrays. Unless a game is public, the unseen is zeros.

It is all numpy, since torch's idle threads spin, and would take a core from the simulator's.

Shapes: M matches, S seats, P of them that agents play, A projectile slots, J edges, F features.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, Space
from numpy.typing import NDArray

from sparring.agents.encodings import flat_features
from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT, GameSpec

FLAT, TOKENS, FULL, GRID = KINDS = "flat", "tokens", "full", "grid"
LARGEST = float(np.finfo(np.float32).max)  # a game promises only that its features are finite

Array = NDArray[Any]
Seen = Array | dict[str, Array]


class MatchStates(NamedTuple):
    """Some matches as they stand: a `GameObservation`, and the public part of a `Snapshot`."""

    tokens: Array  # (M, S, F)
    edges: Array  # (M, S, J, F)
    private: Array  # (M, S, F)
    masks: Array  # (M, S, H)
    players: Array  # (M, S, F)
    projectiles: Array  # (M, A, F)
    map_ids: Array  # (M,)


def part_of(seen: Seen, index: Any) -> Seen:
    if isinstance(seen, dict):
        return {name: array[index] for name, array in seen.items()}
    part: Array = seen[index]
    return part


def features(*shape: int) -> Box:
    return Box(-LARGEST, LARGEST, shape, np.float32)


class Observer(ABC):
    names: tuple[str, ...] = ()  # of the numbers, if they are one vector

    @abstractmethod
    def space(self) -> Space[Any]:
        """Of one seat."""

    @abstractmethod
    def __call__(self, moment: MatchStates, seats: Sequence[int]) -> Seen:
        """(M, P, ...)."""


class Flat(Observer):
    """The numbers of `flat_observation`, for the agents' seats alone."""

    def __init__(self, spec: GameSpec) -> None:
        self.names = flat_features(spec)
        self._size, self._public = len(self.names), spec.public

    def space(self) -> Box:
        return features(self._size)

    def __call__(self, moment: MatchStates, seats: Sequence[int]) -> Array:
        tokens_MSF, (matches, count, _) = moment.tokens, moment.tokens.shape
        flat_MPF = np.empty((matches, len(seats), self._size), np.float32)
        for place, seat in enumerate(seats):
            edges_MJF = moment.edges[:, seat]
            if not self._public:
                edges_MJF = _if_present(edges_MJF, edges_MJF)
            nearest = self._nearest(tokens_MSF, edges_MJF[:, :count], seat)
            projectiles_MF = edges_MJF[:, count:].reshape(matches, -1)
            parts = tokens_MSF[:, seat], *nearest, projectiles_MF, moment.private[:, seat]
            np.concatenate(parts, axis=1, out=flat_MPF[:, place])
        return flat_MPF

    def _nearest(self, tokens_MSF: Array, edges_MSF: Array, seat: int) -> tuple[Array, Array]:
        """Its token, and the edge to it."""
        present_MS = edges_MSF[..., EDGE_PRESENT] != 0
        if present_MS.shape[1] == 2 and present_MS.all():  # slices copy twice as fast as a gather
            return tokens_MSF[:, 1 - seat], edges_MSF[:, 1 - seat]
        present_MS[:, seat] = False
        seats_M = np.where(present_MS, edges_MSF[..., EDGE_DISTANCE], np.inf).argmin(axis=1)
        nearest = np.arange(len(seats_M)), seats_M
        token_MF, edge_MF = tokens_MSF[nearest], edges_MSF[nearest]
        if not self._public:
            token_MF[~present_MS[nearest]] = edge_MF[~present_MS[nearest]] = 0
        return token_MF, edge_MF


def _if_present(rows_F: Array, edges_F: Array) -> Array:
    return np.where(edges_F[..., EDGE_PRESENT, None] != 0, rows_F, np.float32(0))


class Tokens(Observer):
    """All that a seat sees, with the seats turned round so that the own one is first.

    If `full`, it is all that a shared pass of a network reads: what the others see, too.
    """

    def __init__(self, spec: GameSpec, seats: int, full: bool = False) -> None:
        self._spec, self._full = spec, full
        self._order_SS = (np.arange(seats)[:, None] + np.arange(seats)) % seats
        others = np.tile(np.arange(seats, seats + spec.seen_projectiles), (seats, 1))
        self._order_SJ = np.hstack((self._order_SS, others))

    def space(self) -> Dict:
        spec, (seats, edges) = self._spec, self._order_SJ.shape
        parts: dict[str, Space[Any]] = {
            "tokens": features(seats, len(spec.token_features)),
            "edges": features(*[seats] * self._full, edges, len(spec.edge_features)),
            "masks": MultiBinary(len(spec.heads)),
        }
        if spec.private_features:
            parts["private"] = features(len(spec.private_features))
        return Dict(parts)

    def __call__(self, moment: MatchStates, seats: Sequence[int]) -> dict[str, Array]:
        seats_P = np.array(seats)
        order_PS, order_PJ = self._order_SS[seats_P], self._order_SJ[seats_P]
        tokens = moment.tokens[:, order_PS]
        if self._full:
            edges = moment.edges[:, order_PS[:, :, None], order_PJ[:, None]]
        else:
            edges = moment.edges[:, seats_P[:, None], order_PJ]
            if not self._spec.public:
                tokens = _if_present(tokens, edges[:, :, : order_PS.shape[1]])
                edges = _if_present(edges, edges)
        masks, private = moment.masks[:, seats_P].astype(np.int8), moment.private[:, seats_P]
        seen = {"edges": edges, "masks": masks, "private": private, "tokens": tokens}
        return {name: np.ascontiguousarray(part) for name, part in seen.items() if part.size}
