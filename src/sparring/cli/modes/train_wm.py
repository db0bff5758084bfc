"""mode=train_wm: pretrain a network, or sweep its learning rate."""

from sparring.cli.modes.train import run

__all__ = ["run"]
