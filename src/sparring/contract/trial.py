"""Seeded matches of any game, with every kind of driver, for the contract's checks to watch.

Shapes: M matches, S seats, H action heads.
"""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from sparring.core.source import EnvironmentConfig
from sparring.core.spaces import Head
from sparring.core.vec_env import DEMONSTRATOR, EXPERT, EXTERNAL, SimulatorConfig
from sparring.errors import SparringError
from sparring.games.interface import Game, Simulator, SimulatorEnv
from sparring.kernels.launch import MATCHES_PER_THREAD

SEED, MAPS = 5, 4
THREADS = 3
MOST_MATCHES = THREADS * MATCHES_PER_THREAD + 16
BRIEF, LONGEST = 30, 500  # decisions


class Skipped(Exception):
    """A check cannot be made, for the reason given."""


class Trial:
    """A match's drivers and actions depend on its number alone, as its random numbers should."""

    def __init__(self, game: Game, environment: EnvironmentConfig) -> None:
        self.game, self.spec, self.seats = game, game.spec, environment.max_ships
        self.environment = replace(environment, generated_maps=MAPS)
        self.maps = game.maps(self.environment, SEED, held_out=False)
        self.sizes_H = torch.tensor([head.size for head in self.spec.heads])
        heads = self.spec.heads
        bounds = [(0, h.size - 1) if isinstance(h, Head) else (h.low, h.high) for h in heads]
        self.lows_H, self.highs_H = torch.tensor(bounds).t()
        self._whole_H = torch.tensor([isinstance(head, Head) for head in heads])
        self.teams_S = torch.tensor(game.teams(self.seats))
        others = [DEMONSTRATOR] * (EXPERT in self.spec.scripted) + [*range(len(self.spec.scripted))]
        drivers = torch.tensor([EXTERNAL] * max(len(others), 1) + others)
        self._drivers_MS = drivers[self._draw(-1)[..., 0] % len(drivers)]

    def env(self, config: SimulatorConfig, decisions: int = BRIEF) -> SimulatorEnv:
        """Matches with about this time limit."""
        seconds = max(1, decisions * self.spec.decision_seconds)
        env = self.game.vec_env(replace(self.environment, match_seconds=seconds), self.maps, config)
        env.drivers.copy_(self._drivers_MS[_rows(config)])
        env.skills.fill_(0.5)
        return env

    def start(self, config: SimulatorConfig, decisions: int = BRIEF) -> Simulator:
        return self.env(config, decisions).simulator

    def start_long(self, config: SimulatorConfig) -> Simulator:
        """Long enough, in most games, for players to fall and for matches to be won."""
        return self.start(config, min(LONGEST, self.game.match_decisions(self.environment)))

    def actions(self, step: int, config: SimulatorConfig, hostile: bool = False) -> Tensor:
        """MSH. If `hostile`, six in sixteen are out of range, some of them by far."""
        draws_MSH = self._draw(step)[_rows(config)]
        actions_MSH, kind_MSH = draws_MSH % self.sizes_H, draws_MSH >> 16 & 15
        if not self._whole_H.all():
            between_MSH = self.lows_H + (self.highs_H - self.lows_H) * (draws_MSH % 256 / 255)
            actions_MSH = between_MSH.where(~self._whole_H, actions_MSH)
        if hostile:
            wrong = (-1, -self.sizes_H - 1, self.sizes_H, 255, -(2**31), 2**31 - 1)
            for kind, value in enumerate(wrong):
                actions_MSH = torch.as_tensor(value).where(kind_MSH == kind, actions_MSH)
        return actions_MSH.to(self.spec.action_dtype)

    def play(
        self, config: SimulatorConfig, hostile: bool = False, decisions: int = BRIEF
    ) -> Simulator:
        """Through a restart."""
        simulator = self.start(config, decisions)
        for step in range(simulator.decisions + 10):
            simulator.step(self.actions(step, config, hostile))
        return simulator

    def _draw(self, step: int) -> Tensor:
        shape, generator = (MOST_MATCHES, self.seats, len(self.sizes_H)), torch.Generator()
        return torch.randint(1 << 20, shape, generator=generator.manual_seed(step + 1))


def _rows(config: SimulatorConfig) -> Tensor:
    """Of the draws, which a batch of more than MOST_MATCHES uses again."""
    return (config.first_match + torch.arange(config.matches)) % MOST_MATCHES


def visible(simulator: Simulator) -> dict[str, Tensor]:
    """All that the rest of Sparring reads, by name."""
    groups = ("snapshot", "observation", "last_observation", "outcome")
    return {
        f"{group}.{name}": tensor
        for group in groups
        for name, tensor in getattr(simulator, group)._asdict().items()
    }


def require(condition: object, breach: str) -> None:
    if not condition:
        raise SparringError(breach)


def require_equal(ours: dict[str, Tensor], theirs: dict[str, Tensor], when: str) -> None:
    """Exactly, for each of `ours`. A NaN is a fault for another check to find."""
    for name, tensor in ours.items():
        one, other = tensor.cpu(), theirs[name].cpu()
        same = torch.equal(one, other) or torch.equal(one.nan_to_num(1e30), other.nan_to_num(1e30))
        require(same, f"{name} differs {when}")


def require_finite(tensors: Iterable[tuple[str, Tensor]]) -> None:
    for name, tensor in tensors:
        # A sum is NaN or infinite if any of its terms is, and is quicker to find.
        require(not tensor.is_floating_point() or tensor.sum().isfinite(), f"{name} is not finite")
