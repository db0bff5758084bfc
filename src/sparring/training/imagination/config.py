"""The settings of training in imagination, and the size of a round."""

import math
from dataclasses import dataclass, field, replace

from sparring.core.spaces import Continuous, EnvSpec
from sparring.errors import check_range
from sparring.model.predictor.network import PredictorConfig
from sparring.training.ppo.config import MOST_MATCHES, SELF, PpoConfig, RewardConfig

AUTO, REAL, IMAGINED = SOURCES = "auto", "real", "imagined"
KEY = "train.imagination"
# Weights. With less, a bot's choices are soon all but certain, and the model sees no other play.
LEAST_ENTROPY, CHOICE_ENTROPY = 0.01, 0.04


@dataclass
class ImaginationConfig:
    copies: int | None  # of the real game
    round_steps: int  # real ones, at least
    growth: float  # a round's share of the real steps so far, if that is more
    # These two are of the smallest round, and grow with the root of its size.
    fit_updates: int
    imagined_steps: int
    learning_rate: float  # the world model's
    horizon: int
    matches: int
    minibatches: int
    entropy_weight: float | None
    patience: int
    model: PredictorConfig = field(default_factory=PredictorConfig)

    def check(self) -> None:
        limits = {
            "copies": (1, 1 << 16),
            "round_steps": (1, 10**7),
            "growth": (0, 1),
            "fit_updates": (1, 10**6),
            "imagined_steps": (1, 10**9),
            "learning_rate": (1e-9, 1),
            "horizon": (2, 1024),
            "matches": (1, MOST_MATCHES),
            "minibatches": (1, self.matches),
            "entropy_weight": (0, 1000),
            "patience": (1, 10**12),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None:
                check_range(f"{KEY}.{name}", value, low, high)
        self.model.check(f"{KEY}.model")

    def next_round(self, done: int) -> int:
        return max(self.round_steps, round(self.growth * done))

    def effort(self, done: int) -> float:
        """Of the round that has so many real steps to learn from."""
        return math.sqrt(self.next_round(done) / self.round_steps)

    def ppo(self, real: PpoConfig, spec: EnvSpec, seats: int) -> PpoConfig:
        """An imagined step is cheap, so it is learnt from once. Its reward is weighted already."""
        entropy_weight = self.entropy_weight
        if entropy_weight is None:
            steers = any(isinstance(head, Continuous) for head in spec.heads)
            entropy_weight = max(LEAST_ENTROPY, 0 if steers else CHOICE_ENTROPY / len(spec.heads))
        return replace(
            real,
            matches=max(self.minibatches, self.matches // seats),
            segment=self.horizon,
            minibatches=self.minibatches,
            epochs=1,
            entropy_weight=entropy_weight,
            state_weight=0.0,
            opponents={SELF: 1.0},
            rewards=RewardConfig(),
            patience=0,
        )
