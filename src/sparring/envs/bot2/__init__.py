"""The environments of go-towerfall's `bot2`, on the simulator. See docs/environments.md."""

from sparring.envs.bot2.environments import TowerfallEnv, VectorizedTowerfallEnv

__all__ = ["TowerfallEnv", "VectorizedTowerfallEnv"]
