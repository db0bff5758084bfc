"""Follows a trial's training, and stops it if it falls behind the others."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from sparring.config.schema import Config
from sparring.pipeline.run import Update
from sparring.pipeline.search.ledger import Trial
from sparring.runs.metrics import read_records
from sparring.training.ppo.config import SELF

LOOKS, LOOKS_A_PATIENCE = 10, 2
REWARD = "reward_vs_"


class Pruner:
    """A run's callback. Each look is at the mean of what training logged since the one before."""

    def __init__(self, trial: Trial, config: Config, is_behind: Callable[[Trial], bool]) -> None:
        self._trial, self._is_behind, tuning = trial, is_behind, config.stages().tuning
        self._stage = "ppo" if tuning else "pretrain"
        self._patience = config.train.rl.patience * tuning
        self._values: dict[int, list[float]] = defaultdict(list)  # by the look that follows them
        self._earlier: list[tuple[int, Mapping[str, float]]] = []
        self.pruned = False

    def recall(self, folder: Path) -> None:
        """What a resumed run had logged."""
        records = read_records(folder)
        self._earlier = [(step, found) for stage, step, found in records if stage == self._stage]
        self._trial.curve.clear()

    def __call__(self, update: Update) -> None:
        if update.stage != self._stage or self.pruned:
            return
        # With no budget, a run's end moves, so its steps are counted in patiences.
        period = self._patience / LOOKS_A_PATIENCE or update.total / LOOKS
        for step, metrics in (*self._earlier, (update.step, update.metrics)):
            look = int(step / period) + 1
            if (value := promise(metrics)) is not None:
                self._values[look].append(value)
        self._earlier.clear()
        curve = {str(at): statistics.fmean(its) for at, its in self._values.items() if at < look}
        if len(curve) > len(self._trial.curve):
            self._trial.curve = curve
            if update.step < update.total and self._is_behind(self._trial):
                self.pruned = True
                update.stop()


def promise(metrics: Mapping[str, float]) -> float | None:
    """Higher is better. Self-play has none: its rewards stay level however well it learns."""
    if "action_loss" in metrics:
        return -metrics["action_loss"]
    if "episode_return" in metrics:
        return metrics["episode_return"]
    rewards = [
        v for name, v in metrics.items() if name.startswith(REWARD) and name != REWARD + SELF
    ]
    return statistics.fmean(rewards) if rewards else None
