"""What a game gives the world model: the changes to predict, and how predictions become state.

A player's raw state begins with x, y, vx and vy, in every game that has them.

Shapes: N rows, S seats, A projectile slots, H action heads, Q projectiles in flight, F features.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from sparring.core.vec_env import VecEnv
from sparring.games.spec import Snapshot


class Changes(NamedTuple):
    """How things changed over one decision: the world model's targets."""

    motion: Tensor  # (..., F) residuals, scaled to about 1
    events: Tensor  # (..., F) 0 or 1
    motion_valid: Tensor  # (...) bool
    events_valid: Tensor  # (...) bool


class Forecast(NamedTuple):
    """The changes that a model expects."""

    motion: Tensor  # (..., F)
    events: Tensor  # (..., F) bool


class Flights(NamedTuple):
    """The projectiles that fly during a decision, with those that its actions launch."""

    rows: Tensor  # (Q,)
    slots: Tensor  # (Q,); A + s for the one that seat s launches
    seats: Tensor  # (Q,) the seat that each is most likely to hit
    states: Tensor  # (Q, F) as each begins the decision
    features: Tensor  # (Q, F)


class Transitions(ABC):
    """For one set of maps, on one device. Nothing here steps the simulator."""

    seconds: float  # of a decision
    periods: Tensor  # (maps, 2): the distances after which each world repeats
    motion_units: Tensor  # (4,): what a motion of 1 adds to x, y, vx and vy
    player_scales: Tensor  # (F,): the usual size of each field of a player

    @abstractmethod
    def player_features(self, players_NSF: Tensor, map_ids_N: Tensor) -> Tensor:
        """NSF: what decides a player's next move, more finely than an observation has it."""

    @abstractmethod
    def player_changes(self, old_NSF: Tensor, new_NSF: Tensor, map_ids_N: Tensor) -> Changes: ...

    @abstractmethod
    def flights(self, snapshot: Snapshot, actions_NSH: Tensor) -> Flights: ...

    @abstractmethod
    def flight_changes(self, flights: Flights, before: Snapshot, after: Snapshot) -> Changes: ...

    @abstractmethod
    def apply(
        self,
        snapshot: Snapshot,
        actions_NSH: Tensor,
        players: Forecast,
        flights: Flights,
        projectiles: Forecast,
        rng: torch.Generator,
    ) -> Snapshot:
        """The state after these changes. `rng` picks what nobody could predict."""

    @abstractmethod
    def respawned(self, old_NSF: Tensor, new_NSF: Tensor) -> Tensor:
        """NS: the players that a random draw has put somewhere else."""

    def coast(self, players_NSF: Tensor) -> Tensor:
        """The players after a decision at constant velocity. A game with gravity adds that."""
        moved_NSF = players_NSF.clone()
        moved_NSF[..., :2] += players_NSF[..., 2:4] * self.seconds
        return moved_NSF

    def moved(self, bodies_F: Tensor, motion_F: Tensor) -> Tensor:
        """Players or projectiles with this motion added, and not wrapped."""
        moved_F = bodies_F.clone()
        moved_F[..., :4] += motion_F[..., :4] * self.motion_units
        return moved_F

    def difference(self, old_F: Tensor, new_F: Tensor, map_ids: Tensor) -> Tensor:
        """New less old, with x and y taken across the wrap. `map_ids` fits the first dimension."""
        change_F = new_F - old_F
        periods_2 = self.periods[map_ids.long()].view(-1, *[1] * (change_F.ndim - 2), 2)
        change_F[..., :2] -= periods_2 * (change_F[..., :2] / periods_2).round()
        return change_F


# With the raw state that the transitions take from before a step, and from after it.
Targets = tuple[Transitions, dict[str, Tensor], dict[str, Tensor]]


@runtime_checkable
class Predictable(Protocol):
    """A capability of a VecEnv."""

    def targets(self) -> Targets | None: ...


def transitions_of(env: VecEnv) -> Targets | None:
    return env.targets() if isinstance(env, Predictable) else None
