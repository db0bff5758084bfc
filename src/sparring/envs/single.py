"""One match, as a Gymnasium environment."""

from typing import Any

import gymnasium

from sparring.envs.matches import Matches
from sparring.envs.misuse import checked_actions, checked_seed
from sparring.envs.observations import Seen, part_of
from sparring.envs.settings import RGB_ARRAY


class SingleMatch(gymnasium.Env[Seen, Any]):
    # Gymnasium reads this before it makes one, to add the modes that its wrappers can.
    metadata: dict[str, Any] = {"render_modes": [RGB_ARRAY]}  # noqa: RUF012

    def __init__(self, game: str, **settings: Any) -> None:
        self._matches = matches = Matches(game, 1, settings)
        self.game, self.metadata = matches.game.spec.name, matches.metadata()
        self.render_mode, self.feature_names = matches.settings.render_mode, matches.observer.names
        self.observation_space = matches.observer.space()
        self.action_space = self._allowed = matches.actions.space()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Seen, dict[str, Any]]:
        super().reset(seed=(seed := checked_seed(seed)))
        self._matches.reset(seed, self.np_random)
        return part_of(self._matches.observe(), (0, 0)), {}

    def step(self, action: Any) -> tuple[Seen, float, bool, bool, dict[str, Any]]:
        self._matches.require_running()
        played = self._matches.step(checked_actions(action, self._allowed)[None, None])
        terminated, truncated = played.terminated.item(), played.truncated.item()
        seen = part_of(self._matches.observe(), (0, 0))
        info = {name: score.item() for name, score in played.scores.items()}
        return seen, played.rewards.item(), terminated, truncated, info

    def render(self) -> Any:
        pictures = self._matches.pictures()
        return pictures[0] if pictures else None
