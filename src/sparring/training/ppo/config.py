"""PPO's settings and their limits, with the reward: the game's own, and terms that shape it.

Shapes: M matches, T decisions, S seats, R reward terms, P parts (the game's reward, then R).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from sparring.core.files import is_number
from sparring.core.spaces import EnvSpec
from sparring.errors import Choice, SparringError, check_choice, check_range
from sparring.training.optimizer import OPTIMIZERS

SELF = "self"
MOST_MATCHES = 1 << 18
GAME = "game"  # among the weights: the reward of the game's own rules


@dataclass
class RewardConfig:
    preset: Choice = "sparse"
    # Each maps terms to weights. OmegaConf cannot merge a mapping of mappings that says so.
    presets: dict[str, Any] = field(default_factory=lambda: {"sparse": {}})
    weights: dict[str, float] = field(default_factory=dict)  # changes to the preset
    fade_share: float = 1.0  # of the steps, over which the shaping falls in a line
    fade_to: float = 1.0  # the share of the shaping that is left then
    team_share: float = 0.0  # of a seat's reward, which is its team's mean and not its own
    rival_share: float = 0.0  # of the mean of its rivals' rewards, which is taken from it

    def check(self, spec: EnvSpec) -> None:
        check_choice("train.rl.rewards.preset", self.preset, self.presets)
        preset = self.presets[self.preset]
        if not isinstance(preset, dict) or not all(map(is_number, preset.values())):
            raise SparringError(f"train.rl.rewards.presets.{self.preset} must map terms to numbers")
        for name, weight in self.chosen().items():
            check_choice("train.rl.rewards.weights", name, (GAME, *spec.reward_terms))
            check_range(f"train.rl.rewards.weights.{name}", weight, -1000, 1000)
        for name in ("fade_share", "fade_to", "team_share", "rival_share"):
            check_range(f"train.rl.rewards.{name}", getattr(self, name), 0, 1)

    def chosen(self) -> dict[str, float]:
        return {GAME: 1.0, **self.presets[self.preset], **self.weights}

    def shaping(self, share: float) -> float:
        """How much of the shaping is left, at this share of the steps."""
        faded = min(1.0, share / self.fade_share) if self.fade_share else 1.0
        return 1 - faded * (1 - self.fade_to)


class Rewards:
    """For matches of one size."""

    def __init__(
        self, config: RewardConfig, terms: Sequence[str], teams: Sequence[int], device: torch.device
    ) -> None:
        chosen, self.names = config.chosen(), (GAME, *terms)
        self.weighted = [name for name in self.names if chosen.get(name)]
        self._weights_P = torch.tensor([chosen.get(n, 0.0) for n in self.names], device=device)
        teams_S = torch.tensor(teams, device=device)
        mates_SS = (teams_S[:, None] == teams_S).float()
        own_SS = torch.eye(len(teams), device=device)
        self._shares_SS = own_SS.lerp(mates_SS / mates_SS.sum(dim=0), config.team_share)
        rivals_SS = 1 - mates_SS
        self._shares_SS -= config.rival_share * rivals_SS / rivals_SS.sum(dim=0).clamp(min=1)

    def parts(self, rewards_MTS: Tensor, terms_MTSR: Tensor, shaping: float) -> Tensor:
        """MTSP: each seat's own rewards, weighted."""
        parts_MTSP = torch.cat((rewards_MTS[..., None], shaping * terms_MTSR), dim=3)
        return parts_MTSP * self._weights_P

    def total(self, parts_MTSP: Tensor) -> Tensor:
        """MTS: what each seat learns from, with its team's share and less its rivals'."""
        return parts_MTSP.sum(dim=3) @ self._shares_SS


@dataclass
class PpoConfig:
    steps: int  # decisions of seats that learn
    matches: int
    segment: int  # decisions of each match between updates
    minibatches: int
    epochs: int
    optimizer: str
    learning_rate: float  # falls in a line, to a tenth
    gamma: float
    gae_lambda: float
    clip: float
    value_weight: float
    entropy_weight: float
    state_weight: float  # of next-state prediction, for the world model
    value_warmup: float  # the share of the steps in which only a pretrained critic learns
    anchor_weight: float  # of the KL divergence from the pretrained policy, at the start
    anchor_share: float  # the share of the steps over which that fades
    opponents: dict[str, float]  # relative shares of the matches, by agent
    rewards: RewardConfig = field(default_factory=RewardConfig, kw_only=True)
    # Steps without improvement, before the learning rate falls. With 0, the run takes `steps`.
    patience: int = field(default=0, kw_only=True)
    target_kl: float = field(default=0.0, kw_only=True)

    def check(self, spec: EnvSpec) -> None:
        limits = {
            "steps": (1, 10**12),
            "patience": (0, 10**12),
            "matches": (1, MOST_MATCHES),
            "segment": (2, 1024),
            "minibatches": (1, self.matches),
            "epochs": (1, 100),
            "learning_rate": (1e-9, 1e9),
        }
        for name, value in vars(self).items():
            if name not in ("opponents", "optimizer", "rewards"):
                other = (0, 1000) if name.endswith("_weight") else (0, 1)
                check_range(f"train.rl.{name}", value, *limits.get(name, other))
        check_choice("train.rl.optimizer", self.optimizer, OPTIMIZERS)
        for name, share in self.opponents.items():
            check_range(f"train.rl.opponents.{name}", share, 0, 1000)
        if not any(self.opponents.values()):
            raise SparringError("train.rl.opponents needs an opponent with a share above 0")
        self.rewards.check(spec)
