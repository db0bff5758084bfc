"""bot2's two Gymnasium classes: one match, and a batch that restarts its own episodes.

Shapes: M matches, F features.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from sparring.envs.bot2.episodes import Episodes, Info
from sparring.envs.bot2.inputs import ACTIONS
from sparring.envs.bot2.options import read_options
from sparring.envs.bot2.rooms import RoomPlan, Rooms
from sparring.envs.matches import MAX_MATCHES, MAX_SEED
from sparring.envs.misuse import ResetNeeded, checked_actions, checked_seed
from sparring.envs.observations import Array
from sparring.envs.pictures import Pictures
from sparring.envs.settings import RGB_ARRAY, check_number
from sparring.games.towerfall.state import TICK

MAX_NUMBERS = 1 << 25  # in a batch of observations
CHOICES = Discrete(ACTIONS)
FINAL_INFO = ("episode_timesteps", "episode_kills", "episode_deaths", "termination_reason")


class _Session:
    """What the two classes share."""

    def __init__(self, matches: int, arguments: Mapping[str, Any], numbered: bool) -> None:
        self.options = options = read_options(arguments)
        self._plan, self._numbered = RoomPlan(options), numbered
        check_number("num_envs", matches, 1, min(MAX_MATCHES, MAX_NUMBERS // self._plan.features))
        self.matches, self.started = int(matches), False
        rate = round(1 / float(TICK)) / options.ticks_per_step
        self.metadata: Info = {"render_modes": [RGB_ARRAY], "render_fps": rate}
        self.observation_space = Box(-1, 1, (self._plan.features,), np.float32)
        self._pictures = options.render_mode and Pictures(self._plan.shared, self._plan.names)

    def pool(self, reset_options: Mapping[str, Any] | None) -> list[int]:
        if reset_options and "map_type" in reset_options:
            return self._plan.choose_maps(reset_options["map_type"])
        return self._plan.pool

    def reset(self, pool: list[int], rng: np.random.Generator) -> None:
        self.rooms = Rooms(self._plan, self.matches, pool, int(rng.integers(MAX_SEED)))
        self.episodes = Episodes(self.options, self.matches, self._plan.names, self._numbered)
        self.started = True

    def step(self, actions: Any, shape: tuple[int, ...]) -> tuple[Array, Array, Array, list[Info]]:
        self._require_start("step")
        self.rooms.step(checked_actions(actions, CHOICES, shape))
        return self.episodes.score(self.rooms.world.kills)

    def pictures(self) -> tuple[Array, ...] | None:
        if not self._pictures:
            return None
        self._require_start("render")
        world = self.rooms.world
        return self._pictures(world.map_ids, world.players, world.arrows)

    def _require_start(self, call: str) -> None:
        if not self.started:
            raise ResetNeeded(f"call reset() before {call}()")


class TowerfallEnv(gymnasium.Env[Array, Any]):
    """One match. It takes the arguments of docs/environments.md, by name."""

    metadata: Info = {"render_modes": [RGB_ARRAY]}  # noqa: RUF012  (Gymnasium reads it early)

    def __init__(self, **arguments: Any) -> None:
        self._session = session = _Session(1, arguments, numbered=False)
        self.metadata, self.render_mode = session.metadata, session.options.render_mode
        self.observation_space, self.action_space = session.observation_space, Discrete(ACTIONS)
        self._ended = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        session, pool = self._session, self._session.pool(options)
        super().reset(seed=checked_seed(seed))
        session.reset(pool, self.np_random)
        self._ended = False
        return session.rooms.observe()[0], session.episodes.reset_info(0)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        if self._ended:
            raise ResetNeeded("the episode has ended: call reset() before step()")
        rewards_M, terminated_M, truncated_M, (info,) = self._session.step(action, ())
        terminated, truncated = terminated_M.item(), truncated_M.item()
        self._ended = terminated or truncated
        return self._session.rooms.observe()[0], rewards_M.item(), terminated, truncated, info

    def render(self) -> Any:
        pictures = self._session.pictures()
        return pictures[0] if pictures else None


class VectorizedTowerfallEnv(VectorEnv[Array, Any, Array]):
    """Many matches. The step that ends an episode returns the next one's first observation."""

    def __init__(self, num_envs: int, **arguments: Any) -> None:
        self._session = session = _Session(num_envs, arguments, numbered=True)
        self.num_envs, self.render_mode = session.matches, session.options.render_mode
        self.metadata = session.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = session.observation_space
        self.single_action_space = Discrete(ACTIONS)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        session, pool = self._session, self._session.pool(options)
        super().reset(seed=checked_seed(seed))
        session.reset(pool, self.np_random)
        infos = [session.episodes.reset_info(m) for m in range(self.num_envs)]
        return session.rooms.observe(), {"env_infos": infos}

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, Info]:
        session, count = self._session, self.num_envs
        rewards_M, terminated_M, truncated_M, each = session.step(actions, (count,))
        seen_MF, done_M = session.rooms.observe(), terminated_M | truncated_M
        infos = {"env_infos": each, "_terminal_observation": [None] * count}
        infos["_episode"] = [None] * count
        if done_M.any():
            for m in np.flatnonzero(done_M).tolist():
                self._close_episode(m, seen_MF[m].copy(), infos)
            session.rooms.restart(done_M)
            seen_MF = session.rooms.observe()
        return seen_MF, rewards_M.astype(np.float32), terminated_M, truncated_M, infos

    def _close_episode(self, m: int, last_F: Array, infos: Info) -> None:
        """Report it under bot2's keys, and under Gymnasium's."""
        episodes, info = self._session.episodes, infos["env_infos"][m]
        score, steps = info["episode_kills"] - info["episode_deaths"], info["episode_timesteps"]
        info["terminal_observation"] = infos["_terminal_observation"][m] = last_F
        info["episode"] = infos["_episode"][m] = {"r": score, "l": steps, "t": steps}
        info |= {f"reset_{key}": value for key, value in episodes.reset_info(m).items()}
        final_info = {key: info[key] for key in FINAL_INFO}
        self._add_info(infos, {"final_obs": last_F, "final_info": final_info}, m)
        episodes.restart(m)

    def render(self) -> Any:
        return self._session.pictures()
