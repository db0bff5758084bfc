"""The agents of one Godot process, each as a copy of the game with one seat.

Nothing on the wire says which agents share an arena, and each restarts by itself.

Shapes: M agents.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np

from sparring.errors import SparringError
from sparring.sources.codec import Parts
from sparring.sources.copies import Arrays, Assignment, Copies, Lost
from sparring.sources.godot.spaces import cast_of
from sparring.sources.godot.wire import Connection, Message

TIME_LIMIT, LAST_OBSERVATION = "TimeLimit.truncated", "terminal_observation"  # keys of an info

Dial = Callable[[int], AbstractContextManager[Connection]]  # it is given a seed


class GodotCopies(Copies):
    def __init__(self, dial: Dial, assignment: Assignment, arrays: Arrays) -> None:
        super().__init__(assignment, arrays)
        self._dial, self._stack = dial, ExitStack()

    def begin(self) -> None:
        self._stack.close()  # many games ignore `reset`, so only a new process is a new start
        self._game = self._stack.enter_context(self._dial(self.seeds[0]))
        spaces, roles = cast_of(self._game.info)
        if (spaces.text(), len(roles)) != (self.assignment.spaces, self.count):
            raise SparringError(
                f"{self.assignment.game} has other agents or spaces than when the run began"
            )
        self._roles_M, self._is_new = np.array(roles), True
        self._members = [np.flatnonzero(self._roles_M == at) for at in range(len(spaces.roles))]
        self.partial_M[:], self._game.has_played = self._game.has_played, True
        self._show(self.arrays.seen, self._each(self._ask({"type": "reset"}, "reset"), "obs"))

    def advance(self) -> None:
        arrays, actions = self.arrays, [dict[str, Any]() for _ in range(self.count)]
        for role, codec, members in zip(self.spaces.roles, self.codecs, self._members, strict=True):
            chosen = codec.action_arrays(arrays.actions[members, 0])
            for (name, _), values in zip(role.action["parts"], chosen, strict=True):
                for m, value in zip(members.tolist(), values.tolist(), strict=True):
                    actions[m][name] = value
        answer = self._ask({"type": "action", "action": actions}, "step")
        for m, reward in enumerate(self._each(answer, "reward")):
            arrays.rewards[m] = reward if isinstance(reward, int | float) else np.nan
        done_M = np.array(list(map(bool, self._each(answer, "done"))))
        if self._is_new and self.assignment.limit > 1:  # such an end may be the reset's own
            self.partial_M |= done_M
        self._is_new, seen = False, self._each(answer, "obs")
        self._show(arrays.seen, seen)

        # The observation beside `done` is of the next episode, so it can never stand for the last.
        stopped_M, last = self.out_of_time() & ~done_M, list(seen)
        for m in np.flatnonzero(done_M).tolist() if answer.get("info") else ():
            info = self._each(answer, "info")[m]
            if isinstance(info, dict) and info.get(TIME_LIMIT) and LAST_OBSERVATION in info:
                stopped_M[m], last[m] = True, info[LAST_OBSERVATION]
        arrays.terminated[:, 0], arrays.truncated[:, 0] = done_M & ~stopped_M, stopped_M
        arrays.restarted[:] = done_M | stopped_M
        if stopped_M.any():
            self._show(arrays.last, last)

    def close(self) -> None:
        self._stack.close()

    def _ask(self, message: Message, kind: str) -> Message:
        try:
            return self._game.ask(message, kind)
        except Lost:
            with self._stack:  # whoever started the game knows more of why
                raise

    def _each(self, answer: Message, key: str) -> list[Any]:
        values = answer.get(key)
        if not isinstance(values, list) or len(values) != self.count:
            raise self.fault(0, f"the game sent no `{key}` for each of its {self.count} agents")
        return values

    def _show(self, out: Parts, observations: Sequence[Any]) -> None:
        for role, members in enumerate(self._members):
            self.write(out, role, (members, 0), [observations[int(m)] for m in members], ())
