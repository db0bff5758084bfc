"""mode=collect: a small data set of demonstrations."""

from sparring.cli.modes.train import run

__all__ = ["run"]
