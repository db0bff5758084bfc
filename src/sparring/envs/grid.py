"""The whole world as an image of many channels, for convolutional networks.

Unless a game is public, a seat is shown only the players that it has an edge to.

Shapes: M matches, S seats, P of them that agents play, N bodies, C channels, G cells on a side,
W walls.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from sparring.core.source import Maps, Scenery
from sparring.envs.observations import Array, MatchStates, Observer
from sparring.errors import SparringError
from sparring.games.interface import EDGE_PRESENT, Game

CHANNELS = ("walls", "own", "teammates", "enemies", "projectiles", "right", "left", "down", "up")
WALLS, OWN, TEAMMATES, ENEMIES, PROJECTILES, MOTION = range(6)  # one for each head follows them
FULL = 255
HALF_SPEED = 300  # pixels a second, at which a channel of motion is half full


class Grid(Observer):
    def __init__(self, game: Game, maps: Maps, seats: int, size: int) -> None:
        game.require_positions("observation=grid")
        if not game.spec.sees_players:
            raise SparringError(
                f"in game={game.name} a seat sees only its own features: use observation=flat"
            )
        self._public = game.spec.public
        self._shape = len(CHANNELS) + len(game.spec.heads), size, size
        self._teams_S = np.array(game.teams(seats))
        sceneries = [maps.scenery(index) for index in range(len(maps.documents()))]
        self._worlds = np.array([scenery.world for scenery in sceneries], np.float32)
        self._walls = np.stack([_cover(scenery, size) for scenery in sceneries])
        self._has_projectiles = game.spec.projectile_fields[:4] == game.spec.player_fields[:4]

    def space(self) -> Box:
        return Box(0, FULL, self._shape, np.uint8)

    def __call__(self, moment: MatchStates, seats: Sequence[int]) -> Array:
        grid_MPCGG: Array = np.zeros((len(moment.players), len(seats), *self._shape), np.uint8)
        grid_MPCGG[:, :, WALLS] = self._walls[moment.map_ids, None]
        if self._has_projectiles:
            flying_MA = np.asarray(moment.projectiles.any(axis=2))
            match_N, _, row_N, column_N = self._move(
                grid_MPCGG, moment, moment.projectiles, flying_MA
            )
            grid_MPCGG[match_N, :, PROJECTILES, row_N, column_N] = FULL
        for place, seat in enumerate(seats):
            shown_MS, own_M1CGG = moment.masks.any(axis=2), grid_MPCGG[:, place : place + 1]
            if not self._public:
                shown_MS &= moment.edges[:, seat, : len(self._teams_S), EDGE_PRESENT] != 0
            match_N, seat_N, row_N, column_N = self._move(
                own_M1CGG, moment, moment.players, shown_MS
            )
            channels_S = np.where(self._teams_S == self._teams_S[seat], TEAMMATES, ENEMIES)
            channels_S[seat] = OWN
            grid_MPCGG[match_N, place, channels_S[seat_N], row_N, column_N] = FULL
            grid_MPCGG[:, place, len(CHANNELS) :][moment.masks[:, seat]] = FULL
        return grid_MPCGG

    def _move(
        self, grid_MPCGG: Array, moment: MatchStates, bodies: Array, shown: Any
    ) -> list[Array]:
        """Write the motion of some bodies. Returns the match, slot, row and column of each."""
        (match_N, slot_N), size = shown.nonzero(), self._shape[-1]
        place_N2, speed_N2 = np.hsplit(bodies[match_N, slot_N, :4], 2)
        corner_N2, sides_N2 = np.hsplit(self._worlds[moment.map_ids[match_N]], 2)
        column_N, row_N = np.floor((place_N2 - corner_N2) / sides_N2 * size).astype(int).T % size
        ways_N4 = np.stack((speed_N2, -speed_N2), axis=2).reshape(-1, 4).clip(min=0)
        shades_N4 = np.rint(FULL * ways_N4 / (ways_N4 + HALF_SPEED))
        grid_MPCGG[match_N, :, MOTION : MOTION + 4, row_N, column_N] = shades_N4[:, None]
        return [match_N, slot_N, row_N, column_N]


def _cover(scenery: Scenery, size: int) -> Array:
    """GG: how much of each cell is wall."""
    walls_W4, shares = np.array(scenery.walls, float).reshape(-1, 4), []
    for axis in range(2):
        scale = size / scenery.world[2 + axis]
        start_W1 = (walls_W4[:, [axis]] - scenery.world[axis]) * scale
        end_W1, cells_G = start_W1 + walls_W4[:, [2 + axis]] * scale, np.arange(size)
        shares.append((end_W1 - cells_G).clip(0, 1) - (start_W1 - cells_G).clip(0, 1))
    cover_GG: Array = np.rint(FULL * (shares[1].T @ shares[0]).clip(0, 1)).astype(np.uint8)
    return cover_GG
