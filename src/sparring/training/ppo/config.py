"""PPO's settings, and their limits."""

from dataclasses import dataclass, field

from sparring.errors import SparringError, check_choice, check_range
from sparring.games.interface import GameSpec
from sparring.training.optimizer import OPTIMIZERS
from sparring.training.ppo.rewards import RewardConfig

SELF = "self"
MOST_MATCHES = 1 << 18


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

    def check(self, spec: GameSpec) -> None:
        limits = {
            "steps": (1, 10**12),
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
