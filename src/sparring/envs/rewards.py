"""An environment's reward: a preset, weights of the game's terms, or the user's function.

Shapes: N agents' seats in all matches, S seats of a match.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparring.envs.observations import Array
from sparring.envs.settings import REAL, check_number
from sparring.errors import SparringError, check_choice
from sparring.games.interface import Game
from sparring.training.ppo.config import GAME, RewardConfig


@dataclass(frozen=True)
class RewardStep:
    """What a reward function is given. Its arrays are the function's to keep."""

    reward: Array  # (N,), by the game's own rules
    terms: dict[str, Array]  # each (N,): how much of each reward term the seat had
    own: dict[str, Array]  # each (N,): the fields of the seat's player, after the step
    players: dict[str, Array]  # each (N, S): the same, of every player in its match
    seat: Array  # (N,)
    result: Array  # (N,): 1 ahead, 0 level, -1 behind
    done: Array  # (N,) bool: its next step belongs to a new episode


def reward_weights(game: Game, reward: str | Mapping[str, float]) -> dict[str, float]:
    """Those that are not 0, by term, with the game's own reward as `game`."""
    if isinstance(reward, str):
        shipped = game.defaults().get("train", {}).get("rl", {}).get("rewards", {})
        presets = RewardConfig().presets | shipped.get("presets", {})
        check_choice("reward", reward, presets)
        try:  # YAML takes 5e-2 for text
            reward = {name: float(weight) for name, weight in presets[reward].items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise SparringError(f"the preset {reward} must map terms to numbers") from error
    for name, weight in reward.items():
        check_choice("reward", name, (GAME, *game.spec.reward_terms))
        check_number(f"reward[{name!r}]", weight, -1000, 1000, REAL)
    return {name: float(weight) for name, weight in {GAME: 1.0, **reward}.items() if weight}


def users_rewards(function: Callable[[RewardStep], Any], step: RewardStep) -> Array:
    """(N,) float32."""
    count, returned = len(step.reward), function(step)
    try:
        array = np.asarray(returned)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SparringError(f"the reward function must return an array: {error}") from error
    if array.shape != (count,) or array.dtype.kind not in "biuf":
        raise SparringError(
            f"the reward function must return numbers of the shape {(count,)}, like step.reward, "
            f"not {array.dtype.name} of the shape {array.shape}"
        )
    with np.errstate(over="ignore"):
        rewards_N = array.astype(np.float32)
    if not np.isfinite(rewards_N).all():
        raise SparringError("the reward function returned NaN or infinity")
    return rewards_N
