"""How the game looks and is driven. In a folder of its own, so that edits recompile no kernel."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from sparring.core.source import Maps
from sparring.games.controls import Controls, Hands
from sparring.games.tankroyale import observation as o
from sparring.games.tankroyale.bot import controls as c
from sparring.games.tankroyale.bot import layout
from sparring.games.view import (
    Aims,
    Backdrop,
    Box,
    Disc,
    Fields,
    Figure,
    Label,
    Line,
    Polygon,
    Renderer,
    Rows,
    Shape,
    arc,
    faded,
    mixed,
    placed,
)

GROUND, GRID, EDGE, TRACKS, STEEL = "#151a20", "#ffffff0c", "#56627a", "#3b4350", "#d9dfe8"
HEALTHY, HURT = "#7ee081", "#ff5c6c"
TREADS = ((17, 16), (-17, 16), (-17, -16), (17, -16))
HULL = ((18, 6), (14, 10), (-15, 10), (-15, -10), (14, -10), (18, -6))
DISH = ((5, 8), (1, 4), (1, -4), (5, -8), (-2, -5), (-2, 5))
BEAM, BAR, GRID_STEP = 150, 36, 100
GUNS = ("head on", "linear", "circular", "learnt")


def _rate(degrees: float) -> str:
    return f"{'←' if degrees > 0 else '→'}{abs(degrees):g}" if degrees else "0"


CHOICE_NAMES = {
    "drive": tuple(f"{speed:g}" for speed in c.SPEEDS),
    "turn": tuple(map(_rate, c.TURN_RATES)),
    "gun": (*map(_rate, c.GUN_RATES), *GUNS, *(f"{factor:+.2f}" for factor in c.FACTORS)),
    "radar": (*map(_rate, c.RADAR_RATES), "lock"),
    "fire": ("hold", *(f"{power:g}" for power in c.POWERS[1:])),
}


class TankControls(Controls):
    """The radar locks on by itself, and the gun leads its target until a person turns it."""

    _by_hand = False

    def legend(self) -> list[tuple[str, str]]:
        return [
            ("↑ ↓ ← →", "drive"),
            ("Space", "fire"),
            ("Shift", "heavily"),
            ("A D", "turn the gun"),
            ("S", "aim for me"),
        ]

    def action(self, players_SF: Fields, seat: int, hands: Hands) -> list[int]:
        def either(first: str, second: str) -> int:
            return ((first in hands.held) + 2 * (second in hands.held)) % 3

        turned = either("a", "d")
        self._by_hand = bool(turned) or (self._by_hand and "s" not in hands.held)
        gun = (turned and turned + 2) if self._by_hand else c.FIRST_GUN + layout.CIRCULAR
        heavily = not hands.held.isdisjoint(("left shift", "right shift"))
        fire = c.POWERS.index(3 if heavily else 1) * ("space" in hands.held)
        return [either("up", "down"), either("left", "right"), gun, c.LOCK, fire]


class TankRenderer(Renderer):
    gliding = (o.HEADING_X, o.HEADING_Y, o.GUN_X, o.GUN_Y, o.RADAR_X, o.RADAR_Y)
    choice_names = CHOICE_NAMES
    trail_seconds = 1.0

    def backdrop(self, maps: Maps, index: int) -> Backdrop:
        _, _, width, height = world = maps.scenery(index).world
        lines = [[(x, 0), (x, height)] for x in np.arange(GRID_STEP, width, GRID_STEP).tolist()]
        lines += [[(0, y), (width, y)] for y in np.arange(GRID_STEP, height, GRID_STEP).tolist()]
        edge = Line([(0, 0), (width, 0), (width, height), (0, height), (0, 0)], EDGE, 4)
        return Backdrop(world, [Box(*world, GROUND), *(Line(each, GRID) for each in lines), edge])

    def figures(
        self, players: Rows, projectiles: Rows, names: list[str], aims: Aims
    ) -> Iterator[Figure]:
        """With no reach, since nothing wraps."""
        colours = self.colours(len(names))
        for tank, colour, name in sorted(
            zip(players, colours, names, strict=True), key=lambda each: each[0][o.ALIVE]
        ):
            yield Figure(tank[o.X], tank[o.Y], 0, _tank(tank, colour, name))
        for x, y, vx, vy, power, owner in projectiles:
            colour = mixed(colours[int(owner) % len(colours)], "#ffffff", 0.5)
            tail = Line([(x - vx / 25, y - vy / 25), (x, y)], faded(colour, 0.35), 1 + power)
            yield Figure(x, y, 0, [tail, Disc(x, y, 2 + power, colour)])

    def controls(self) -> Controls:
        return TankControls(self.game.spec.heads)

    def alive(self, players_F: Fields) -> NDArray[np.bool_]:
        return np.greater(players_F[..., o.ALIVE], 0)


def _tank(tank: list[float], colour: str, name: str) -> list[Shape]:
    x, y, energy = tank[o.X], tank[o.Y], tank[o.ENERGY]
    body, gun, radar = (
        math.atan2(tank[at + 1], tank[at]) for at in (o.HEADING_X, o.GUN_X, o.RADAR_X)
    )
    if not tank[o.ALIVE]:
        return [Polygon(placed(TREADS, x, y, body), faded(colour, 0.1))]
    sweep = math.radians(tank[o.SWEEP])
    left, above = x - BAR / 2, y - 30 if y > 52 else y + 42
    return [
        Polygon([(x, y), *arc(x, y, BEAM, radar - sweep, sweep)], faded(colour, 0.09)),
        Polygon(placed(TREADS, x, y, body), TRACKS),
        Polygon(placed(HULL, x, y, body), colour),
        Line(placed([(0, 0), (27, 0)], x, y, gun), STEEL, 4),
        Disc(x, y, 8, mixed(colour, "#000000", 0.35)),
        Polygon(placed(DISH, x, y, radar), STEEL),
        Box(left, above, BAR, 4, "#ffffff30"),
        Box(left, above, BAR * min(energy / 100, 1), 4, HEALTHY if energy > 25 else HURT),
        Label(x, above - 11, f"{name} {energy:.0f}", faded(colour, 0.85), 13),
    ]
