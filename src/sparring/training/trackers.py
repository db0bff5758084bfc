"""The experiment trackers that a run's metrics can also go to."""

from dataclasses import dataclass

from sparring.errors import check_choice


@dataclass
class LoggingConfig:
    tensorboard: bool
    wandb: bool
    wandb_mode: str
    wandb_project: str
    wandb_entity: str | None

    def check(self) -> None:
        check_choice("logging.wandb_mode", self.wandb_mode, ("offline", "online"))
