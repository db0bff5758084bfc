"""Games with no walls, whose only map is a rectangle that wraps at its edges."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparring.core.source import EnvironmentConfig, Maps, Scenery
from sparring.errors import SparringError, check_range
from sparring.games.interface import Game

MIN_SIDE, MAX_SIDE = 128, 16384  # pixels; at more, float32 holds a position too coarsely


class OpenWorlds(Maps):
    """A simulator has one. Data sets that are read together may bring more."""

    def __init__(self, sizes: Sequence[tuple[int, int]]) -> None:
        self._sizes = list(sizes)
        self._tensors: dict[torch.device, Tensor] = {}

    def documents(self) -> list[str]:
        return [json.dumps({"width": width, "height": height}) for width, height in self._sizes]

    def scenery(self, index: int) -> Scenery:
        return Scenery((0, 0, *self._sizes[index]), [])

    def describe_held_out(self) -> str:
        return "an open world of {} by {}".format(*self._sizes[0])

    def sizes(self, device: torch.device) -> Tensor:
        """(maps, 2): each one's width and height."""
        if device not in self._tensors:
            self._tensors[device] = torch.tensor(self._sizes, dtype=torch.float32, device=device)
        return self._tensors[device]


class OpenWorldGame(Game):
    min_seats = 2
    max_seats: int

    def check(self, environment: EnvironmentConfig) -> None:
        environment.check()
        check_range("environment.max_ships", environment.max_ships, self.min_seats, self.max_seats)
        checked_size("environment.world_size", environment.world_size)
        if environment.maps:
            raise SparringError(f"game={self.spec.name} has no maps: leave out environment.maps")

    def maps(self, environment: EnvironmentConfig, seed: int, held_out: bool) -> Maps:
        return OpenWorlds([checked_size("environment.world_size", environment.world_size)])

    def read_maps(self, documents: Sequence[str], source: str) -> Maps:
        try:
            sides = [[world["width"], world["height"]] for world in map(json.loads, documents)]
        except (ValueError, LookupError, TypeError) as error:
            raise SparringError(f"{source}: a map is not JSON with a width and a height") from error
        return OpenWorlds([checked_size(f"{source}: a map's size", each) for each in sides])


def world_sizes(maps: Maps, device: torch.device) -> Tensor:
    assert isinstance(maps, OpenWorlds)
    return maps.sizes(device)


def checked_size(
    key: str, sides: list[Any], limits: tuple[int, int] = (MIN_SIDE, MAX_SIDE)
) -> tuple[int, int]:
    if [type(side) for side in sides] != [int, int]:
        raise SparringError(f"{key} must be [width,height], in pixels")
    for side in sides:
        check_range(key, side, *limits)
    return sides[0], sides[1]
