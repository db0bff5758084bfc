"""Copies of a Gymnasium environment: one after another, or in the game's own vector form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparring.core.names import MASKS
from sparring.sources.copies import Arrays, Assignment, Copies, EnvCopies

ALL = slice(None), 0


class GymCopies(EnvCopies):
    def begin(self) -> None:
        self.stagger()
        found = [env.reset(seed=seed) for env, seed in zip(self._envs, self.seeds, strict=True)]
        self.write(self.arrays.seen, 0, ALL, *zip(*found, strict=True))

    def advance(self) -> None:
        arrays = self.arrays
        actions = self.codecs[0].decode(arrays.actions[:, 0])
        found = [env.step(action) for env, action in zip(self._envs, actions, strict=True)]
        seen, rewards, terminated, truncated, infos = map(list, zip(*found, strict=True))
        try:
            arrays.rewards[ALL] = rewards
        except (TypeError, ValueError):  # as for arrays of one number
            for m, reward in enumerate(rewards):
                if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
                    raise self.fault(m, f"the reward is {reward!r:.60}, not a number") from None
                arrays.rewards[m] = reward
        arrays.terminated[ALL], arrays.truncated[ALL] = terminated, truncated
        stopped_M = arrays.truncated[ALL] | self.out_of_time()
        arrays.truncated[ALL] = stopped_M > arrays.terminated[ALL]
        np.logical_or(arrays.terminated[ALL], arrays.truncated[ALL], out=arrays.restarted)
        for m in np.flatnonzero(arrays.restarted).tolist():
            if arrays.truncated[m, 0]:
                self.write(arrays.last, 0, ([m], 0), [seen[m]], [infos[m]])
            seen[m], infos[m] = self._envs[m].reset()
        self.write(arrays.seen, 0, ALL, seen, infos)


class VectorCopies(Copies):
    """Of plain spaces. A copy restarts a step after its end, and its seat is idle meanwhile."""

    def __init__(self, make: Callable[[int], Any], assignment: Assignment, arrays: Arrays) -> None:
        super().__init__(assignment, arrays)
        self._env, self._ended_M = make(self.count), np.zeros(self.count, bool)

    def begin(self) -> None:
        self._ended_M[:] = False
        self.write(self.arrays.seen, 0, ALL, self._env.reset(seed=self.seeds[0])[0], ())

    def advance(self) -> None:
        arrays, [actions] = self.arrays, self.codecs[0].action_arrays(self.arrays.actions[:, 0])
        seen, arrays.rewards[ALL], terminated_M, truncated_M, _ = self._env.step(actions)
        arrays.restarted[:], arrays.terminated[ALL] = self._ended_M, self._ended_M | terminated_M
        arrays.truncated[ALL] = truncated_M > terminated_M
        self._ended_M = terminated_M | truncated_M
        self.write(arrays.seen, 0, ALL, seen, ())
        if truncated_M.any():
            for name, part in arrays.seen.items():
                arrays.last[name][:] = part
        arrays.seen[MASKS][self._ended_M] = False

    def close(self) -> None:
        self._env.close()
