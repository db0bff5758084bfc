"""mode=eval_wm: roll a world model forward on held-out maps, and report on it in HTML."""

from sparring.pipeline.rolling_out import roll_forward as run

__all__ = ["run"]
