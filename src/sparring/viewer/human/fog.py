"""What one seat of a kit game sees of the state, and the shade over the rest of the world.

Shapes: S seats, A projectile slots, F fields, R rays, W walls, P points.
"""

import functools
import itertools
import math

import numpy as np
import torch

from sparring.core.devices import CPU
from sparring.core.source import Maps
from sparring.games.interface import Snapshot
from sparring.games.kit.game import KitGame
from sparring.games.kit.state import Venue
from sparring.games.view import AWAY, Bodies, Box, Point, Polygon, Shape
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, inline_rule

SHADE = "#05070c94"
RAYS, GRID = 180, 48  # round the player; cells along the world's longer side
INTO_WALLS = 6  # pixels, so that a wall in sight shows its face
NUDGE = 0.25  # pixels


def hides(game: KitGame) -> bool:
    """Whether there is any state that a seat does not see."""
    marked = any(field.hidden for group in game.columns.values() for field in group.values())
    return marked or _has_blind_spots(game) or bool(game.columns["private"])


def _has_blind_spots(game: KitGame) -> bool:
    return game.has_fog or bool(game.look and not game.public)


class Fog:
    def __init__(self, game: KitGame, maps: Maps, map_id: int, seat: int) -> None:
        self._game, self._maps, self._seat = game, maps, seat
        self._world, walls = maps.scenery(map_id)
        self._walls_W4 = np.array(walls, float).reshape(-1, 4)
        self._boxes: list[Shape] = []
        self._places, self._hidden = {}, {}
        for group, fields in game.columns.items():
            self._places[group] = [at for at, name in enumerate(fields) if name in ("x", "y")]
            # Where a thing in sight is, is no secret: hiding that only spares a network the number.
            self._hidden[group] = [
                at
                for at, field in enumerate(fields.values())
                if field.hidden and at not in self._places[group]
            ]

    def seen(self, snapshot: Snapshot) -> Bodies:
        """Of one match. All else is 0, and a player out of sight is AWAY.

        Each row of the players goes on with the private fields, which are the seat's own alone.
        """
        game, seat = self._game, self._seat
        players_SF, projectiles_AF, private_SF = (part[0].numpy().copy() for part in snapshot[:3])
        seats, own = len(players_SF), len(game.columns["player"])
        if _has_blind_spots(game):
            visible = game.visible(snapshot, self._maps)[0, seat].numpy()
            visible[seat] = True
            shown_SF = np.repeat(visible[:seats, None], own, axis=1)
            if game.look and not game.has_fog:
                self._ask_look(snapshot, shown_SF, visible[seats:])
            players_SF[:, :own][~shown_SF] = 0
            for column in self._places["player"]:
                players_SF[~shown_SF.any(axis=1), column] = AWAY
            projectiles_AF[~visible[seats:]] = 0
        private_SF[np.arange(seats) != seat] = 0
        parts = players_SF, projectiles_AF, private_SF, players_SF[:, own:]
        for part, group in zip(parts, ("player", "projectile", "private", "match"), strict=True):
            part[:, self._hidden[group]] = 0
        if game.sees:
            self._boxes = self._survey(snapshot)
        return np.concatenate((players_SF, private_SF), axis=1), projectiles_AF

    def shade(self, place: Point) -> list[Shape]:
        """For the seat's player at that place."""
        if (sight := self._game.sight) is None:
            return self._boxes
        left, top, width, height = self._world
        angles_R = np.linspace(0, math.tau, RAYS + 1) + 1e-4  # so that no ray runs along an axis
        ways_R2 = np.stack((np.cos(angles_R), np.sin(angles_R)), axis=1)
        corners_W2, sizes_W2 = self._walls_W4[:, :2] - place, self._walls_W4[:, 2:]
        near_W = (np.maximum(corners_W2, -corners_W2 - sizes_W2) < sight).all(axis=1)
        sides = [each[near_W] / ways_R2[:, None] for each in (corners_W2, corners_W2 + sizes_W2)]
        enters_RW, leaves_RW = np.minimum(*sides).max(axis=2), np.maximum(*sides).min(axis=2)
        hits_RW = np.where(leaves_RW >= np.maximum(enters_RW, 0), enters_RW + INTO_WALLS, sight)
        reach_R = hits_RW.min(axis=1, initial=sight).clip(0, math.hypot(width, height))
        lit_R2 = (place + ways_R2 * reach_R[:, None]).clip(
            (left, top), (left + width, top + height)
        )
        # Round the world one way and round the light the other, which leaves a hole.
        edge = [
            (left, top),
            (left, top + height),
            (left + width, top + height),
            (left + width, top),
        ]
        return [Polygon([*edge, edge[0], *map(tuple, lit_R2.round(1).tolist())], SHADE)]

    def _ask_look(self, snapshot: Snapshot, shown_SF: Array, shown_A: Array) -> None:
        """A `look` may show a thing in any feature. It does, if it notices the thing change."""
        if place := self._places["projectile"]:
            slots = np.flatnonzero(shown_A)
            shown_A[slots] = self._notices(snapshot, "projectiles", slots, place)
        if place := self._places["player"]:
            seats = np.flatnonzero(~shown_SF.any(axis=1))
            shown_SF[seats] = self._notices(snapshot, "players", seats, place)[:, None]
        else:
            values_SF = snapshot.players[0, :, : shown_SF.shape[1]].numpy()
            rows, columns = np.nonzero(~shown_SF & (values_SF != 0))
            shown_SF[rows, columns] = self._notices(snapshot, "players", rows, [columns], True)

    def _notices(
        self, snapshot: Snapshot, part: str, rows: Array, columns: list[Array], clears: bool = False
    ) -> Array:
        """For each of the rows: whether the seat's view changes if those columns of it do."""
        trial = Snapshot._make(each.repeat_interleave(len(rows) + 1, 0) for each in snapshot)
        values = getattr(trial, part).numpy()
        for at in ((np.arange(len(rows)), rows, column) for column in columns):
            values[at] = 0 if clears else values[at] + NUDGE
        seen = self._game.observe(trial, self._maps)
        features = torch.cat([each[:, self._seat].flatten(1) for each in seen[:3]], dim=1)
        return (features[:-1] != features[-1]).any(dim=1).numpy()

    def _survey(self, snapshot: Snapshot) -> list[Shape]:
        """Boxes over the cells of a grid that the game's `sees` hides."""
        _, _, width, height = self._world
        side = max(width, height) / GRID
        rows, columns = (torch.arange(side / 2, end + side / 2, side) for end in (height, width))
        points_P2 = torch.cartesian_prod(rows, columns).float().contiguous()
        lit_P = CPU.zeros(len(points_P2), dtype=torch.bool)
        venue = self._game.venue(self._maps, snapshot.players.shape[1], CPU.device)
        given = snapshot, venue, np.int64(self._seat), points_P2, lit_P
        _surveyor(self._game).bind(CPU, len(lit_P), *given)()
        boxes: list[Shape] = []
        for row, cells in enumerate(lit_P.view(len(rows), -1).tolist()):
            column = 0
            for is_lit, run in itertools.groupby(cells):
                count = len(list(run))
                boxes += [Box(column * side, row * side, count * side, side, SHADE)] * (not is_lit)
                column += count
        return boxes


@functools.cache
def _surveyor(game: KitGame) -> Kernel:
    sees, match_at = game.sees, game.rules.match_at
    assert sees is not None

    @inline_rule
    def survey(
        at: int, snapshot: Snapshot, venue: Venue, seat: int, points: Array, lit: Array
    ) -> None:
        lit[at] = sees(match_at(0, snapshot, venue), seat, points[at, 1], points[at, 0])

    return Kernel(survey)
