"""Refuses a call that an environment cannot follow, before anything changes."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

from sparring.errors import SparringError

ActionSpace = Box | Discrete | MultiDiscrete


class BadAction(SparringError, ValueError):
    pass


class ResetNeeded(SparringError, gymnasium.error.ResetNeeded):
    pass


def checked_actions(
    actions: Any, space: ActionSpace, leading: tuple[int, ...] = (), name: str = "the action"
) -> NDArray[Any]:
    """As an array of the shape `leading`, each of whose items is in `space`."""
    try:
        array = np.asarray(actions)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BadAction(f"{name} must be an array of numbers: {error}") from error
    kinds, words = ("iuf", "real") if isinstance(space, Box) else ("iu", "whole")
    if array.dtype.kind not in kinds:
        found = type(actions).__name__ if array.dtype.kind in "OSU" else array.dtype.name
        raise BadAction(f"{name} must be of {words} numbers, not {found}")
    if array.shape != (shape := (*leading, *(space.shape or ()))):
        raise BadAction(f"{name} must have the shape {shape}, not {array.shape}")
    low, high = _limits(space)
    allowed = (low <= array) & (array <= high)  # NaN is neither
    if not allowed.all():
        at = tuple(np.argwhere(~allowed)[0].tolist())
        low, high = (np.broadcast_to(limit, shape)[at] for limit in (low, high))
        place = f" at {list(at)}" if at else ""
        raise BadAction(f"{name}{place} must be from {low} to {high}, not {array[at]}")
    return array


def _limits(space: ActionSpace) -> tuple[Any, Any]:
    if isinstance(space, Box):
        return space.low, space.high
    return space.start, space.start + (space.n if isinstance(space, Discrete) else space.nvec) - 1


def checked_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise SparringError(f"the seed must be a whole number from 0 up, not {seed!r:.60}")
    return int(seed)
