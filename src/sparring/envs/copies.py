"""What it takes to copy or pickle an environment in mid-episode.

Kernels are bound to their tensors, and numpy views share the tensors' memory. So a copy builds its
own as a reset would, and is then filled with the original's numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.core.source import Maps
from sparring.envs.observations import Array
from sparring.games.interface import Game
from sparring.games.registry import load_game


@dataclass(frozen=True)
class Shared:
    """What no step changes. Copies share it, and a pickle holds it whole, since files change."""

    game: Game
    maps: Maps
    agents: dict[str, Agent]

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Callable[..., "Shared"], tuple[Any, ...]]:
        return _unpickled, (self.game.spec.name, self.maps.documents(), self.agents)


def _unpickled(name: str, documents: list[str], agents: dict[str, Agent]) -> Shared:
    game = load_game(name)
    return Shared(game, game.read_maps(documents, "a pickled environment"), agents)


def saved(tensors: Sequence[Tensor], rng: torch.Generator) -> list[Array]:
    """As arrays, since multiprocessing would share a tensor between processes, not copy it."""
    return [each.numpy() for each in (*tensors, rng.get_state())]


def restore(tensors: Sequence[Tensor], rng: torch.Generator, arrays: Sequence[Array]) -> None:
    for tensor, array in zip(tensors, arrays[:-1], strict=True):
        tensor.numpy()[...] = array
    rng.set_state(torch.tensor(arrays[-1]))
