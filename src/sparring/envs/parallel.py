"""One match, as a PettingZoo parallel environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from pettingzoo import ParallelEnv

from sparring.envs.matches import Matches, agent_name
from sparring.envs.misuse import BadAction, checked_actions, checked_seed
from sparring.envs.observations import Array, Seen, features, part_of

Infos = dict[str, dict[str, Any]]


class ParallelMatch(ParallelEnv[str, Seen, Any]):  # type: ignore[misc]
    """Every agent stays until the match ends: one that is out of play still shares its result."""

    def __init__(self, game: str, **settings: Any) -> None:
        self._matches = matches = Matches(game, 1, settings, many_agents=True)
        spec, seats = matches.game.spec, matches.settings.environment.max_ships
        self.game, self.metadata = spec.name, matches.metadata() | {"name": f"{spec.name}_v0"}
        self.render_mode, self.feature_names = matches.settings.render_mode, matches.observer.names
        self.possible_agents = [agent_name(seat) for seat in matches.seats]
        self.agents: list[str] = []
        self.observation_spaces = {name: matches.observer.space() for name in self.possible_agents}
        self.action_spaces = {name: matches.actions.space() for name in self.possible_agents}
        self.state_space = features(seats * len(spec.token_features))

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Seen], Infos]:
        self._matches.reset(checked_seed(seed), np.random.default_rng())
        self.agents = list(self.possible_agents)
        return self._observe(), {name: {} for name in self.agents}

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[dict[str, Seen], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        self._matches.require_running()
        names = self.possible_agents
        if not isinstance(actions, Mapping) or set(actions) != set(names):
            found = list(actions) if isinstance(actions, Mapping) else type(actions).__name__
            raise BadAction(f"the actions must be a dict with the keys {names}, not {found}")
        checked = [
            checked_actions(actions[name], self.action_spaces[name], name=f"{name}'s action")
            for name in names
        ]
        played = self._matches.step(np.array([checked]))
        terminated, truncated = played.terminated.item(), played.truncated.item()
        if terminated or truncated:
            self.agents = []
        infos = {
            name: {key: score[0, place].item() for key, score in played.scores.items()}
            for place, name in enumerate(names)
        }
        rewards = dict(zip(names, played.rewards[0].tolist(), strict=True))
        endings = dict.fromkeys(names, terminated), dict.fromkeys(names, truncated)
        return self._observe(), rewards, *endings, infos

    def _observe(self) -> dict[str, Seen]:
        seen = self._matches.observe()
        return {name: part_of(seen, (0, place)) for place, name in enumerate(self.possible_agents)}

    def state(self) -> Array:
        """Every seat's token, for a central critic."""
        self._matches.require_start("state")
        return self._matches.moment().tokens.flatten()

    def render(self) -> Array | None:
        pictures = self._matches.pictures()
        return pictures[0] if pictures else None
