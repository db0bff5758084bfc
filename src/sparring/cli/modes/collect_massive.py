"""mode=collect_massive: a large data set of demonstrations."""

from sparring.cli.modes.train import run

__all__ = ["run"]
