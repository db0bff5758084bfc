"""What an experiment tracker is to a run's metrics, and the settings that turn each one on."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sparring.errors import Choice, SparringError, check_choice

NOT_IN_PROJECT_NAMES = "/\\#?%:"  # these two limits are wandb's
LONGEST_PROJECT_NAME = 128


@dataclass
class LoggingConfig:
    tensorboard: bool
    wandb: bool
    wandb_mode: Choice
    wandb_project: str
    wandb_entity: str | None

    def check(self) -> None:
        check_choice("logging.wandb_mode", self.wandb_mode, ("offline", "online"))
        name = self.wandb_project
        if not 0 < len(name) <= LONGEST_PROJECT_NAME or set(name) & set(NOT_IN_PROJECT_NAMES):
            raise SparringError(
                f"logging.wandb_project={name} must have 1 to {LONGEST_PROJECT_NAME} characters, "
                f"and none of {NOT_IN_PROJECT_NAMES}"
            )


class Tracker(Protocol):
    def write(
        self, stage: str, step: int, metrics: Mapping[str, float], pictures: Mapping[str, Path]
    ) -> None:
        """Each stage counts its own steps, and stages may interleave. Pictures are PNG files."""

    def close(self, failed: bool) -> None: ...
