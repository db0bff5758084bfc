"""mode=ablation: what pretraining is worth, against PPO from scratch and against the MLP."""

from sparring.pipeline.ablation import ablate as run

__all__ = ["run"]
