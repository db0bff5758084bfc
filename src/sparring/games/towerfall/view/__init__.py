"""How towerfall looks. It has a folder of its own, so that edits recompile no kernel."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from sparring.core.source import Maps
from sparring.games.controls import Controls
from sparring.games.towerfall import state as s
from sparring.games.towerfall.transitions import LONGEST_STRIKE
from sparring.games.towerfall.view.controls import CHOICE_NAMES, TowerfallControls
from sparring.games.towerfall.view.figures import aim_of, archer, arrow, grave
from sparring.games.towerfall.view.scenery import masonry, night
from sparring.games.view import PROJECTILE, Aims, Backdrop, Fields, Figure, Renderer, Rows


class TowerfallRenderer(Renderer):
    gliding = (s.RESPAWN_IN, s.CHARGE)
    choice_names = CHOICE_NAMES
    respawns = True
    trail_seconds = 0.2

    def backdrop(self, maps: Maps, index: int) -> Backdrop:
        world, walls = maps.scenery(index)
        return Backdrop(world, [*night(world), *masonry(walls)])

    def figures(
        self, players: Rows, projectiles: Rows, names: list[str], aims: Aims
    ) -> Iterator[Figure]:
        colours = self.colours(len(players))
        for player, colour, name in zip(players, colours, names, strict=True):
            if player[s.DEAD]:
                yield grave(player, colour, name)
        for row in projectiles:
            owner = int(row[s.OWNER])  # on a live server, it may be a stranger
            yield arrow(row, colours[owner] if 0 <= owner < len(colours) else PROJECTILE)
        for seat, player in enumerate(players):
            if not player[s.DEAD]:
                angle = aim_of(player, players, aims.get(seat))
                yield archer(player, angle, colours[seat], names[seat])

    def controls(self) -> Controls:
        return TowerfallControls(self.game.spec.heads)

    def alive(self, players_F: Fields) -> NDArray[np.bool_]:
        return np.equal(players_F[..., s.DEAD], 0)

    def killer(self, players_SF: Fields, projectiles_AF: Fields, victim: int) -> int:
        """The owner of the nearest arrow that could have hit, if it was already in the air."""
        place = players_SF[victim, :2].tolist()
        threats = [
            (math.dist(row[:2], place), int(row[s.OWNER]))
            for row in projectiles_AF.tolist()
            if row[s.KIND] == s.FLYING and row[s.OWNER] not in (victim, -1)
        ]
        if threats and min(threats)[0] < LONGEST_STRIKE:
            return min(threats)[1]
        return super().killer(players_SF, projectiles_AF, victim)
