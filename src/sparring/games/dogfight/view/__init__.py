"""How dogfight looks and is flown. In a folder of its own, so that edits recompile no kernel."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from sparring.core.source import Maps
from sparring.games.controls import Controls, Hands
from sparring.games.dogfight import state as s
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
    faded,
    mixed,
    placed,
    stars,
)

SPACE, NEBULAE = "#0a0e1c", ((0.25, 0.3, "#5a48c8"), (0.75, 0.72, "#1f7fa8"))
TRACER, FLAME, HEALTHY, HURT, POWER = "#ffeeb0", "#ffc857", "#7ee081", "#ff5c6c", "#8fa6ff"
HULL = ((20, 0), (3, 6), (-11, 15), (-8, 5), (-11, 0), (-8, -5), (-11, -15), (3, -6))
SPINE = ((20, 0), (-2, 4), (-9, 0), (-2, -4))
TRACER_SECONDS, BAR = 0.025, 32

CHOICE_NAMES = {
    "power": ("coast", "boost", "reverse"),
    "turn": ("↑", "←", "→", "←←", "→→", "↓", "↓↓"),
    "shoot": ("hold", "fire"),
}
# By left and right: gently, and sharply. Both ways at once is the air brake.
STEERING = {
    (True, False): (s.LEFT, s.SHARP_LEFT),
    (False, True): (s.RIGHT, s.SHARP_RIGHT),
    (True, True): (s.SHARP_RIGHT + 1, s.SHARP_RIGHT + 2),
    (False, False): (s.STRAIGHT, s.STRAIGHT),
}


class DogfightControls(Controls):
    def legend(self) -> list[tuple[str, str]]:
        return [
            ("← →", "turn"),
            ("↑ ↓", "boost, reverse"),
            ("Space", "shoot"),
            ("Shift", "sharply"),
            ("← + →", "air brake"),
        ]

    def action(self, players_SF: Fields, seat: int, hands: Hands) -> list[int]:
        def held(*keys: str) -> bool:
            return not hands.held.isdisjoint(keys)

        throttle = s.BOOST if held("up", "w") else s.REVERSE if held("down", "s") else s.COAST
        steer = STEERING[held("left", "a"), held("right", "d")][held("left shift", "right shift")]
        return [throttle, steer, int(held("space"))]


class DogfightRenderer(Renderer):
    gliding = (s.HX, s.HY, s.POWER)
    choice_names = CHOICE_NAMES
    trail_seconds = 1.2

    def backdrop(self, maps: Maps, index: int) -> Backdrop:
        world = maps.scenery(index).world
        _, _, width, height = world
        clouds = [
            Disc(x * width, y * height, 0.035 * ring * min(width, height), faded(colour, 0.012))
            for x, y, colour in NEBULAE
            for ring in range(2, 14)
        ]
        return Backdrop(world, [Box(*world, SPACE), *clouds, *stars(world, 160)])

    def figures(
        self, players: Rows, projectiles: Rows, names: list[str], aims: Aims
    ) -> Iterator[Figure]:
        for x, y, vx, vy, _ in projectiles:
            tail = (x - vx * TRACER_SECONDS, y - vy * TRACER_SECONDS)
            yield Figure(x, y, 20, [Line([tail, (x, y)], TRACER, 2.5)])
        for ship, colour, name in zip(players, self.colours(len(names)), names, strict=True):
            yield Figure(ship[s.X], ship[s.Y], 56, _ship(ship, colour, name))

    def controls(self) -> Controls:
        return DogfightControls(self.game.spec.heads)

    def alive(self, players_F: Fields) -> NDArray[np.bool_]:
        return np.greater(players_F[..., s.HEALTH], 0)


def _ship(ship: list[float], colour: str, name: str) -> list[Shape]:
    x, y, vx, vy = ship[:4]
    angle, health = math.atan2(ship[s.HY], ship[s.HX]), ship[s.HEALTH] / float(s.FULL)
    if health <= 0:  # a wreck drifts on, and nothing can hit it
        return [Polygon(placed(HULL, x, y, angle), faded(colour, 0.13))]
    flame = 13 + min(math.hypot(vx, vy), 250) / 11
    left = x - BAR / 2
    shapes: list[Shape] = [
        Polygon(placed([(-9, 4), (-flame, 0), (-9, -4)], x, y, angle), FLAME),
        Polygon(placed(HULL, x, y, angle), colour),
        Polygon(placed(SPINE, x, y, angle), mixed(colour, "#ffffff", 0.65)),
        Box(left, y - 31, BAR, 4, "#ffffff30"),
        Box(left, y - 31, BAR * health, 4, HEALTHY if health > 0.35 else HURT),
        Box(left, y - 26, BAR * ship[s.POWER] / float(s.FULL), 2, POWER),
        Label(x, y - 43, name, faded(colour, 0.8), 15),
    ]
    if ship[s.FIRED]:
        shapes.append(Disc(*placed([(22, 0)], x, y, angle)[0], 5, TRACER))
    return shapes
