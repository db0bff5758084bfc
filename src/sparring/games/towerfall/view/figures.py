"""Archers, their graves and their arrows."""

import math

from sparring.games.towerfall import state as s
from sparring.games.view import (
    Box,
    Disc,
    Figure,
    Label,
    Line,
    Point,
    Polygon,
    Rows,
    Shape,
    arc,
    faded,
    mixed,
    placed,
)

RADIUS, SHAFT = float(s.RADIUS), float(s.SHAFT)
INK, WOOD, STEEL, GOLD = "#12131c", "#e3b778", "#f4f6fb", "#ffe27a"
BOW = arc(8, 0, 21, -1.05, 2.1)
HEAD = ((3, 0), (-5, -3.6), (-3.5, 0), (-5, 3.6))
FEATHERS = placed([(6, 0), (1, -4), (-4, -4), (-1, 0), (-4, 4), (1, 4)], -SHAFT, 0, 0)
STREAK_SECONDS = 0.11


def aim_of(player: list[float], players: Rows, point: Point | None) -> float:
    """The state holds no aim, so without a point an archer faces its nearest enemy."""
    x, y = player[:2]
    enemies = [(row[s.X], row[s.Y]) for row in players if row is not player and not row[s.DEAD]]
    ahead = (x + math.copysign(1, player[s.VX]), y)
    to_x, to_y = point or min(enemies, key=lambda enemy: math.dist(enemy, (x, y)), default=ahead)
    return math.atan2(to_y - y, to_x - x)


def archer(player: list[float], angle: float, colour: str, name: str) -> Figure:
    x, y, vx, vy = player[:4]
    look_x, look_y = 5 * math.cos(angle), 4 * math.sin(angle)
    tip = (x - 2.2 * look_x - vx / 35, y - RADIUS - 9 - min(vy, 200) / 50)  # the hood trails
    shade = mixed(colour, INK, 0.35)
    shapes: list[Shape] = [
        Polygon([(x - 15, y - 12), tip, (x + 15, y - 12)], shade),
        Disc(x, y, RADIUS, shade),
        Disc(x, y - 1.5, RADIUS - 2, colour),
        Line([(x + look_x + side, y + look_y - 2) for side in (-4, 4)], INK, 16),
        *(Disc(x + 1.4 * look_x + side, y + 1.4 * look_y - 2, 2.6, STEEL) for side in (-4.5, 4.5)),
    ]
    charge = min(max(player[s.CHARGE] / float(s.FULL_CHARGE), 0), 1)
    bow = placed(BOW, x, y, angle)
    if player[s.DRAWING]:
        nock, point = placed([(14 - 12 * charge, 0), (42 - 12 * charge, 0)], x, y, angle)
        shapes += [
            Line(arc(x, y, RADIUS + 4, -math.pi / 2, math.tau * charge), faded(GOLD, 0.85), 2.5),
            Line([bow[0], nock, bow[-1]], STEEL, 1),
            Line([nock, point], WOOD, 2),
            Polygon(placed(HEAD, *point, angle), STEEL),
        ]
    shapes.append(Line(bow, WOOD if player[s.ARROWS] else faded(WOOD, 0.3), 3))
    for number in range(int(s.QUIVER)):
        held = number < player[s.ARROWS]
        shapes.append(Box(x - 13 + 7 * number, y - 40, 5, 5, GOLD if held else "#ffffff28"))
    shapes.append(Label(x, y - 51, name, colour, 13))
    return Figure(x, y, 60, shapes)


def grave(player: list[float], colour: str, name: str) -> Figure:
    x, y, left = player[s.X], player[s.Y], player[s.RESPAWN_IN]
    share = min(max(left / float(s.RESPAWN_SECONDS), 0), 1)
    shapes: list[Shape] = [
        Disc(x, y, RADIUS - 4, faded(colour, 0.14)),
        Line(arc(x, y, RADIUS - 4, -math.pi / 2, math.tau * share), faded(colour, 0.7), 2.5),
        Label(x, y - 30, f"{name} in {max(math.ceil(left), 1)}", faded(colour, 0.6), 13),
    ]
    return Figure(x, y, 40, shapes)


def arrow(row: list[float], colour: str) -> Figure:
    x, y, vx, vy = row[:4]
    shapes: list[Shape] = []
    if row[s.KIND] == s.FLYING:
        angle = math.atan2(vy, vx)
        x, y = placed([(SHAFT, 0)], x, y, angle)[0]  # the state holds the tail, and this is the tip
        streak = math.hypot(vx, vy) * STREAK_SECONDS + SHAFT
        shapes.append(
            Polygon(placed([(0, 3), (-streak, 0), (0, -3)], x, y, angle), faded(colour, 0.4))
        )
    else:  # its direction is lost as it lands, so it is shown as the pick-up that it now is
        shapes.append(Disc(x, y, 13, faded(GOLD, 0.16)))
        angle, x, y, colour = 0.75 * math.pi, x - 7, y + 7, GOLD
    shapes += [
        Line(placed([(-2, 0), (-SHAFT, 0)], x, y, angle), WOOD, 2.2),
        Polygon(placed(FEATHERS, x, y, angle), colour),
        Polygon(placed(HEAD, x, y, angle), STEEL),
    ]
    return Figure(x, y, 90, shapes)
