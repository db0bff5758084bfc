"""Many matches in one simulator, as a Gymnasium vector environment.

Shapes: M matches.
"""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from sparring.envs.matches import Matches
from sparring.envs.misuse import ResetNeeded, checked_actions, checked_seed
from sparring.envs.observations import Array, Seen, part_of
from sparring.errors import SparringError

FIRST_SEAT = slice(None), 0


class VectorMatches(VectorEnv[Seen, Any, Array]):
    def __init__(
        self,
        game: str,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        try:
            self.autoreset_mode = AutoresetMode(autoreset_mode)
        except ValueError as error:
            known = ", ".join(mode.value for mode in AutoresetMode)
            raise SparringError(
                f"autoreset_mode={autoreset_mode} is unknown: use an AutoresetMode, or {known}"
            ) from error
        self._matches = matches = Matches(game, num_envs, settings)
        self.game, self.num_envs = matches.game.spec.name, matches.count
        self.metadata = matches.metadata() | {"autoreset_mode": self.autoreset_mode}
        self.render_mode, self.feature_names = matches.settings.render_mode, matches.observer.names
        self.single_observation_space = matches.observer.space()
        self.single_action_space = self._allowed = matches.actions.space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Seen, dict[str, Any]]:
        """With `options["reset_mask"]`, only the matches that it marks."""
        first = self._first_seed(seed)
        if (mask := (options or {}).get("reset_mask")) is None:
            super().reset(seed=first)
            self._matches.reset(first, self.np_random)
        else:
            self._restart(mask, first)
        return self._observe(), {}

    def _first_seed(self, seed: Any) -> int | None:
        if not isinstance(seed, list | tuple):
            return checked_seed(seed)
        seeds = list(map(checked_seed, seed))
        first = seeds[0] if seeds else None
        if seeds != [None if first is None else first + m for m in range(self.num_envs)]:
            raise SparringError(
                f"a list of seeds must be of {self.num_envs} that rise by 1: give just the first"
            )
        return first

    def _restart(self, mask: Any, seed: int | None) -> None:
        if not self._matches.started:
            raise ResetNeeded("call reset() with no reset_mask first")
        if not (
            isinstance(mask, np.ndarray) and (mask.dtype, mask.shape) == (bool, (self.num_envs,))
        ):
            raise SparringError(f"reset_mask must be a bool array of the shape {(self.num_envs,)}")
        if seed is not None:
            raise SparringError("a seed is for all the matches: leave it out, or reset_mask")
        self._matches.restart(mask)

    def step(self, actions: Any) -> tuple[Seen, Array, Array, Array, dict[str, Any]]:
        matches = self._matches
        matches.require_start("step")
        if self.autoreset_mode == AutoresetMode.DISABLED:
            matches.require_running("reset(options={'reset_mask': terminated | truncated})")
        checked_M = checked_actions(actions, self._allowed, (self.num_envs,), "the actions")
        playing_M = ~matches.ended_M
        rewards_M1, terminated_M, truncated_M, scores = matches.step(checked_M[:, None])
        if self.autoreset_mode == AutoresetMode.SAME_STEP and matches.ended_M.any():
            done_M = matches.ended_M.copy()
            info = _info(scores, ~done_M) | self._finals(scores, done_M)
            matches.restart(done_M)
        else:
            info = _info(scores, playing_M)
        return self._observe(), rewards_M1[:, 0], terminated_M, truncated_M, info

    def _finals(self, scores: dict[str, Array], done_M: Array) -> dict[str, Any]:
        last, seen_M = self._matches.observe(done_M), np.full(self.num_envs, None, object)
        for row, m in enumerate(done_M.nonzero()[0]):
            seen_M[m] = part_of(last, (row, 0))
        finals = {"final_obs": seen_M, "final_info": _info(scores, done_M)}
        return finals | {f"_{name}": done_M.copy() for name in finals}

    def _observe(self) -> Seen:
        return part_of(self._matches.observe(), FIRST_SEAT)

    def render(self) -> Any:
        return self._matches.pictures()


def _info(scores: dict[str, Array], known_M: Array) -> dict[str, Any]:
    """Gymnasium marks, under `_name`, the environments that have a value."""
    info = {name: score_M1[:, 0] * known_M for name, score_M1 in scores.items()}
    return info | {f"_{name}": known_M.copy() for name in scores}
