"""For Stable-Baselines3: the batched simulator as a VecEnv, and a trained model as an agent."""

from sparring.core.extras import require_extra

require_extra("sb3", "sparring.envs.sb3")

from sparring.envs.sb3_export import export_onnx  # noqa: E402
from sparring.envs.sb3_vector import SparringVecEnv  # noqa: E402

__all__ = ["SparringVecEnv", "export_onnx"]
