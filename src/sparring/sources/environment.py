"""A Gymnasium or PettingZoo environment as a Source. Its copies step in turn, in this process.

Shapes: M copies, S seats, H action heads.
"""

import json
import re
from collections.abc import Callable, Container, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.source import EnvironmentConfig, Maps, Source
from sparring.core.spaces import Observation
from sparring.core.vec_env import SimulatorConfig, Step
from sparring.errors import SparringError, check_range
from sparring.games.registry import game_names
from sparring.sources.codec import Codec, action_mask, describe

LONGEST_EPISODE = 10_000  # decisions, by default, in a game that states no limit


class EnvironmentSource(Source):
    """Every seat has the same spaces, and one policy plays them all."""

    threaded, most_copies = False, 64

    def __init__(self, make: Callable[[], Any], name: str | None = None) -> None:
        """`name` is one that `game=` takes, if the game has any."""
        self._make, self._name = make, name
        with closing(self.new_copy()) as env, closing(self.new_copy()) as other:
            if env.unwrapped is other.unwrapped:
                raise SparringError(
                    "it gives the same environment each time, and many are played at once: "
                    "make a new one in each call"
                )
            self._seats = list(env.possible_agents)
            found = [
                [describe(of(seat)) for of in (env.observation_space, env.action_space)]
                for seat in self._seats
            ]
            seen, infos = env.reset(seed=0)
            masked = any(action_mask(seen[seat], infos.get(seat, {})) is not None for seat in seen)
            limits = (getattr(each, "max_cycles", None) for each in (env, env.unwrapped))
            self._limit = next(filter(None, limits), LONGEST_EPISODE)
            # Its own, so that its files are the same by whatever way it is given.
            name = getattr(env, "metadata", {}).get("name") or type(env.unwrapped).__name__
        if any(each != found[0] for each in found):
            raise SparringError(f"the agents of {name} differ in their spaces: give them the same")
        spaces = {"observation": found[0][0], "action": found[0][1], "legal_masks": masked}
        spaces["by_agent"] = not isinstance(env, _OneAgent)
        folder = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-") or "game"
        folder += "-env" * (folder in game_names())  # whose files and champion are not this one's
        self.codec = Codec(folder, json.dumps(spaces))
        self.spec = self.codec.spec

    @property
    def name(self) -> str:
        return self._name or self.spec.name

    def new_copy(self) -> Any:
        """With PettingZoo's parallel interface."""
        import gymnasium

        env = self._make()
        if isinstance(env, gymnasium.Env):
            return _OneAgent(env)
        if not hasattr(env, "possible_agents") or hasattr(env, "agent_iter"):
            raise SparringError(
                f"{type(env).__name__} is no Gymnasium environment, nor PettingZoo's parallel one"
            )
        return env

    def default_environment(self) -> EnvironmentConfig:
        return EnvironmentConfig(len(self._seats), [], self._limit)

    def check(self, environment: EnvironmentConfig) -> None:
        check_range("environment.match_seconds", environment.match_seconds, 1, 10**6)
        for key in ("max_ships", "world_size", "maps"):
            if getattr(environment, key) != getattr(self.default_environment(), key):
                raise SparringError(f"game={self.spec.name} has no environment.{key} to set")

    def vec_env(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> "SerialVecEnv":
        return SerialVecEnv(self, len(self._seats), self.match_decisions(environment), config)


class SerialVecEnv:
    def __init__(
        self, source: EnvironmentSource, seats: int, limit: int, config: SimulatorConfig
    ) -> None:
        self.spec, self._codec, self._limit, self._config = source.spec, source.codec, limit, config
        self._copies = [source.new_copy() for _ in range(config.matches)]
        self._lengths_M = np.zeros(config.matches, int)

        def new_step(device: torch.device) -> Step:
            seen, last = (self.spec.zeros(config.matches, seats, device) for _ in range(2))
            rewards_MS = torch.zeros(config.matches, seats, device=device)
            flags = rewards_MS.bool(), rewards_MS.bool(), rewards_MS[:, 0].bool()
            return Step(seen, rewards_MS, *flags, last)

        self._host = new_step(torch.device("cpu"))
        self.latest = new_step(config.backend.device) if config.backend.cuda else self._host
        self._seen, self._last = (
            {name: part.numpy() for name, part in each.items()}
            for each in (self._host.observation, self._host.last_observation)
        )

    def reset(self) -> Observation:
        for m in range(len(self._copies)):
            entropy = np.random.SeedSequence([self._config.seed, self._config.first_match + m])
            self._restart(m, int(entropy.generate_state(1)[0] >> 1))
        return self._published().observation

    def step(self, actions_MSH: Tensor | None) -> Step:
        assert actions_MSH is not None
        rewards_MS, terminated_MS, truncated_MS, restarted_M = (
            each.numpy() for each in self._host[1:5]
        )
        self._lengths_M += 1
        for m, (env, actions_SH) in enumerate(
            zip(self._copies, actions_MSH.numpy(force=True), strict=True)
        ):
            seats = {agent: seat for seat, agent in enumerate(env.possible_agents)}
            acting = {agent: self._codec.decode(actions_SH[seats[agent]]) for agent in env.agents}
            seen, rewards, terminated, truncated, infos = env.step(acting)
            for agent, seat in seats.items():
                rewards_MS[m, seat] = rewards.get(agent, 0)
                # A seat that is not among the agents has left, whatever else is said of it.
                left = agent not in env.agents and not (agent in acting and truncated.get(agent))
                terminated_MS[m, seat] = left or terminated.get(agent, False)
                stopped = truncated.get(agent, False) or self._lengths_M[m] >= self._limit
                truncated_MS[m, seat] = stopped and not terminated_MS[m, seat]
            if not np.isfinite(rewards_MS[m]).all():
                raise SparringError(f"{self.spec.name} gave a reward of NaN or infinity")
            if truncated_MS[m].any():
                self._write(self._last, m, seen, infos, seen)
            restarted_M[m] = (terminated_MS[m] | truncated_MS[m]).all()
            if restarted_M[m]:
                self._restart(m, None)
            else:
                self._write(self._seen, m, seen, infos, env.agents)
        return self._published()

    def close(self) -> None:
        for env in self._copies:
            env.close()

    def _restart(self, m: int, seed: int | None) -> None:
        self._lengths_M[m] = 0
        seen, infos = self._copies[m].reset(seed=seed)
        self._write(self._seen, m, seen, infos, self._copies[m].agents)

    def _write(
        self,
        out: dict[str, NDArray[Any]],
        m: int,
        seen: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        present: Container[Any],
    ) -> None:
        for seat, agent in enumerate(self._copies[m].possible_agents):
            sees = agent in present and agent in seen
            parts = self._codec.encode(seen[agent], infos.get(agent, {})) if sees else {}
            for name, array in out.items():
                array[m, seat] = parts.get(name, 0)

    def _published(self) -> Step:
        if self.latest is not self._host:
            there, here = (
                [*s.observation.values(), *s[1:5], *s.last_observation.values()]
                for s in (self.latest, self._host)
            )
            torch._foreach_copy_(there, here)
        return self.latest


class _OneAgent:
    """A Gymnasium environment with PettingZoo's parallel interface."""

    possible_agents = agents = (0,)

    def __init__(self, env: Any) -> None:
        self._env, self.unwrapped, self.close = env, env.unwrapped, env.close
        self.max_cycles = env.spec and env.spec.max_episode_steps
        self.metadata = {"name": env.spec.id if env.spec else type(env.unwrapped).__name__}

    def observation_space(self, agent: int) -> Any:
        return self._env.observation_space

    def action_space(self, agent: int) -> Any:
        return self._env.action_space

    def reset(self, seed: int | None) -> list[dict[int, Any]]:
        return [{0: each} for each in self._env.reset(seed=seed)]

    def step(self, actions: Mapping[int, Any]) -> list[dict[int, Any]]:
        return [{0: each} for each in self._env.step(actions[0])]
