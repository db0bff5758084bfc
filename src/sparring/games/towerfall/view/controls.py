"""Playing an archer with WASD and the mouse."""

import math

import torch

from sparring.core.devices import CPU
from sparring.games.controls import BUTTON, Controls, Hands
from sparring.games.simulator import AIM_STEPS, FREE_AIM
from sparring.games.towerfall import controller as c
from sparring.games.towerfall import state as s
from sparring.games.view import Fields
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, rule

CHOICE_NAMES = {
    "move": ("stay", "left", "right"),
    "vertical": ("level", "jump", "dive"),
    "bow": ("let go", "hold"),
    "target": ("nearest", "second", "third"),
    "aim": tuple(f"{degrees}°" for degrees in c.LIFT_DEGREES),
}


@rule
def bearing_of(seat: int, players: Array, found: Array) -> None:
    found[seat, 0], found[seat, 1] = c.bearing_to(players, seat, 0)


BEARINGS = Kernel(bearing_of)


class TowerfallControls(Controls):
    driver, aims = FREE_AIM, True

    def legend(self) -> list[tuple[str, str]]:
        return [
            ("A D", "run"),
            ("W", "jump, twice"),
            ("S", "dive"),
            ("Mouse", "hold to draw, let go to shoot"),
        ]

    def action(self, players_SF: Fields, seat: int, hands: Hands) -> list[int]:
        lift = _lift(players_SF, seat, hands)
        errors = [abs(math.remainder(lift - each, math.tau)) for each in map(float, c.LIFTS)]
        return [*_keys(players_SF, seat, hands), 0, errors.index(min(errors))]

    def exact_aim(self, players_SF: Fields, seat: int, hands: Hands) -> tuple[int, int]:
        return c.AIM_HEAD, round(_lift(players_SF, seat, hands) / math.pi * AIM_STEPS)


def _keys(players_SF: Fields, seat: int, hands: Hands) -> list[int]:
    left, right = bool(hands.held & {"a", "left"}), bool(hands.held & {"d", "right"})
    move = c.STAY if left == right else c.LEFT if left else c.RIGHT
    # A held key would spend both jumps at once.
    jump, dive = hands.pressed & {"w", "up", "space"}, hands.pressed & {"s", "down"}
    # A new click on a drawn bow means that the button was let go in between.
    holding = BUTTON in hands.held and not (BUTTON in hands.pressed and players_SF[seat, s.DRAWING])
    return [move, c.JUMP if jump else c.DIVE if dive else c.LEVEL, c.HOLD if holding else c.LET_GO]


def _lift(players_SF: Fields, seat: int, hands: Hands) -> float:
    """The angle to the pointer, as the controller takes it: above the nearest enemy."""
    (x, y), (to_x, to_y) = players_SF[seat, :2].tolist(), hands.pointer
    found = CPU.zeros(len(players_SF), 2)
    BEARINGS.bind(CPU, len(players_SF), torch.from_numpy(players_SF), found)()
    bearing, up = found[seat].tolist()
    return math.remainder(up * (math.atan2(to_y - y, to_x - x) - bearing), math.tau)
