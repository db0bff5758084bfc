"""Many matches in one simulator, as a VecEnv of Stable-Baselines3."""

from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env.base_vec_env import (
    VecEnv,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
)

from sparring.envs.observations import Array
from sparring.envs.vector import VectorMatches
from sparring.errors import SparringError


class SparringVecEnv(VecEnv):
    """Its environments are one object, so they share their attributes."""

    def __init__(self, game: str, num_envs: int = 1, **settings: Any) -> None:
        self._matches = matches = VectorMatches(game, num_envs, AutoresetMode.SAME_STEP, **settings)
        spaces = matches.single_observation_space, matches.single_action_space
        super().__init__(matches.num_envs, *spaces)
        self.metadata["render_fps"] = matches.metadata["render_fps"]
        self._actions: Array | None = None

    def reset(self) -> VecEnvObs:
        seen, _ = self._matches.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._reset_options()
        return seen

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        actions, self._actions = self._actions, None
        seen, rewards, terminated, truncated, info = self._matches.step(actions)
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for m in dones.nonzero()[0]:
            scores = info["final_info"]
            infos[m] = {name: score[m].item() for name, score in scores.items() if name[0] != "_"}
            if "result" in scores:
                infos[m]["is_success"] = infos[m]["result"] == 1
            infos[m]["terminal_observation"] = info["final_obs"][m]
            infos[m]["TimeLimit.truncated"] = truncated[m].item()
        return seen, rewards, dones, infos

    def get_images(self) -> Sequence[Array | None]:
        return list(self._matches.render() or [None] * self.num_envs)

    def close(self) -> None:
        self._matches.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        single = attr_name in ("observation_space", "action_space")
        value = getattr(self._matches, f"single_{attr_name}" if single else attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise SparringError(f"{attr_name} cannot be set: make a new environment with it")

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if method_name != "render":
            raise SparringError(f"{method_name}() cannot be called on one of the batched matches")
        pictures = self.get_images()
        return [pictures[m] for m in self._get_indices(indices)]

    def env_is_wrapped(
        self,
        wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]],
        indices: VecEnvIndices = None,
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
