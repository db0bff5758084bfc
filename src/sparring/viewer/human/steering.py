"""Finds out which way each choice of a head moves a player, by trying them all.

So a stick that a game does not declare works in whatever order, or frame, its choices count.
Directions are x + iy, with y down. Shapes: C choices of one head, S seats, H action heads.
"""

import numpy as np
import torch

from sparring.core.source import Maps
from sparring.games.interface import Snapshot
from sparring.games.kit.game import KitGame
from sparring.games.view import Rectangle, shortest
from sparring.viewer.human.sticks import Ways

DECISIONS = 2  # for which a choice is tried: a push shows in a position only later
LEAST_PIXELS = 1e-3
RESTING, SHORTEST = 0.25, 0.65  # of the longest move: a square's side is 0.71 of its diagonal


def effects(
    game: KitGame,
    snapshot: Snapshot,
    maps: Maps,
    world: Rectangle,
    seat: int,
    place: tuple[int, int],
    at: int,
) -> Ways:
    """How far each choice of a head takes the player, beyond where they all take it on average."""
    count, seats = game.heads[at].size, snapshot.players.shape[1]
    trial = Snapshot._make(part.repeat_interleave(count, 0) for part in snapshot)
    actions_CSH = torch.zeros(count, seats, len(game.heads), dtype=game.spec.action_dtype)
    actions_CSH[:, seat, at] = torch.arange(count)
    game.advance(trial, actions_CSH, maps, DECISIONS * game.decision_ticks)
    moved_C2 = (trial.players - snapshot.players).numpy()[:, seat, place]
    moved_C: Ways = np.nan_to_num(shortest(moved_C2, world)) @ np.array([1, 1j])
    centred_C: Ways = moved_C - moved_C.mean()
    return centred_C


def as_stick(moved_C: Ways) -> Ways | None:
    """Their directions, if they spread evenly all round. Against a wall, for one, they do not."""
    if (longest := np.abs(moved_C).max()) < LEAST_PIXELS:
        return None
    sizes_C = np.abs(moved_C) / longest
    going_C = sizes_C > RESTING
    angles = np.sort(np.angle(moved_C[going_C]))
    gaps = np.diff(angles, append=angles[0] + 2 * np.pi) * len(angles) / (2 * np.pi)
    is_even = np.abs(gaps - 1).max() < RESTING and sizes_C[going_C].min() > SHORTEST
    if not (is_even and len(angles) >= max(len(moved_C) - 1, 3)):
        return None
    ways_C: Ways = np.exp(1j * np.angle(moved_C)) * going_C
    return ways_C


def as_axis(moved_C: Ways) -> tuple[str, tuple[int, ...]] | None:
    """The axis and the choices in their order along it, if they lie evenly on one."""
    for by, turned_C in (("horizontal", moved_C), ("vertical", moved_C / 1j)):
        steps, aside = np.diff(np.sort(turned_C.real)), np.abs(turned_C.imag).max()
        is_even = steps.min() > max(RESTING * steps.max(), LEAST_PIXELS)
        if len(moved_C) % 2 and is_even and aside < RESTING * steps.max():
            return by, tuple(turned_C.real.argsort().tolist())
    return None
