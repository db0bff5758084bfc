"""The VecEnv of another's game: groups of its copies, in this process or in workers.

Shapes: M copies, S seats, H action heads, G teams.
"""

import logging
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.names import MASKS
from sparring.core.spaces import EnvSpec, Observation
from sparring.core.vec_env import Step
from sparring.errors import SparringError, TemporaryError
from sparring.sources.copies import Arrays, Assignment, Layout, Lost
from sparring.sources.worker import Maker, Place, Worker, game_failure

MOST_LOSSES, WITHIN_STEPS = 3, 2000  # of processes, that are started again


class _Local:
    """As a Worker, in this process."""

    def __init__(self, maker: Maker, assignment: Assignment, arrays: Arrays) -> None:
        self.copies, self._order = maker(assignment, arrays), ""
        self.close = self.copies.close

    def ask(self, order: str) -> None:
        self._order = order

    def wait(self) -> None:
        getattr(self.copies, self._order)()

    def dismiss(self) -> None:
        """It has no process to end."""


class OutsideVecEnv:
    """Nothing is started before `reset`. `bounds` part the copies into groups."""

    def __init__(
        self,
        spec: EnvSpec,
        maker: Maker,
        assignment: Assignment,
        bounds: Sequence[int],
        seats: int,
        device: torch.device,
        timeout: float | None,
        revives: bool,
        tracebacks: bool,
    ) -> None:
        """With a `timeout`, each group has a worker. If it `revives`, a lost one is replaced."""
        self._revives, self._tracebacks = revives, tracebacks
        self.spec, self._maker, self._assignment, self._timeout = spec, maker, assignment, timeout
        self._rows = [slice(*pair) for pair in pairwise(bounds)]
        one = {name: part[0, 0].numpy() for name, part in spec.zeros(1, 1, "cpu").items()}
        action = (len(spec.heads),), str(spec.action_dtype).removeprefix("torch.")
        parts = {name: (part.shape, part.dtype.name) for name, part in one.items()}
        self._layout, self._stack = Layout(bounds[-1], seats, action, parts), ExitStack()
        memory = np.zeros(self._layout.bytes, np.uint8)
        if timeout is not None:
            self._file = tempfile.NamedTemporaryFile(prefix="sparring-")  # noqa: SIM115
            self._stack.enter_context(self._file).write(memory.data)
            self._file.flush()
            memory = np.memmap(self._file, mode="r+")
        self._arrays = arrays = self._layout.arrays(memory)
        self._host = [torch.from_numpy(each) for each in arrays[1:6]]
        self._host += [torch.from_numpy(part) for each in arrays[6:] for part in each.values()]
        self._there = [each.to(device) for each in self._host]
        rewards, terminated, truncated, restarted, self.cut, *rest = self._there
        seen, last = (Observation(zip(parts, rest[at:], strict=False)) for at in (0, len(parts)))
        self.latest = Step(seen, rewards, terminated, truncated, restarted, last)
        self._groups: list[Worker | _Local] = []
        self._steps, self._losses = 0, deque[int](maxlen=MOST_LOSSES + 1)

    def reset(self) -> Observation:
        for rows in self._rows[len(self._groups) :]:
            self._groups.append(self._start(rows))
        self._run("reset")
        return self._published().observation

    def step(self, actions_MSH: Tensor | None) -> Step:
        assert actions_MSH is not None
        self._arrays.actions[:] = actions_MSH.cpu().numpy()
        self._steps += 1
        self._run("step")
        return self._published()

    def frame(self) -> NDArray[np.uint8] | None:
        first = self._groups[0]
        with self._explained():
            return first.copies.frame() if isinstance(first, _Local) else None

    def close(self) -> None:
        with self._stack:
            while self._groups:
                self._stack.callback(self._groups[-1].close)
                self._groups.pop().dismiss()

    def _start(self, rows: slice) -> Worker | _Local:
        first = self._assignment.first + rows.start
        assignment = replace(self._assignment, first=first, steps=self._steps)
        if self._timeout is None:
            return _Local(self._maker, assignment, self._arrays.rows(rows))
        place = Place(self._file.name, self._layout, rows)
        return Worker(self._maker, assignment, place, self._timeout)

    def _run(self, order: str) -> None:
        for group in self._groups:
            group.ask(order)
        for index, group in enumerate(self._groups):
            try:
                with self._explained():
                    group.wait()
            except Lost as lost:
                if not self._revives:
                    raise
                self._replace(index, lost)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the game's own code may raise anything
            if self._tracebacks or isinstance(error, SparringError):
                raise
            raise SparringError(game_failure(error)) from error

    def _replace(self, index: int, lost: Lost) -> None:
        """Its episodes are truncated where they stood, so that none is learnt as an ending."""
        arrays, game = self._arrays.rows(self._rows[index]), self._assignment.game
        self._groups[index].close()
        present_MS = arrays.seen[MASKS].any(axis=2)
        for name, part in arrays.seen.items():
            arrays.last[name][:] = part
        while True:
            self._losses.append(self._steps)
            if len(self._losses) > MOST_LOSSES and self._steps - self._losses[0] < WITHIN_STEPS:
                raise TemporaryError(
                    f"{game} keeps failing (once it is mended, resume=true carries a training run "
                    f"on): the last time {lost}"
                ) from lost
            logging.getLogger(__name__).warning("%s is started again, since %s", game, lost)
            self._groups[index] = group = self._start(self._rows[index])
            try:
                group.ask("reset")
                group.wait()
                break
            except Lost as again:
                lost = again
                group.close()
        if self._steps:
            arrays.rewards[:], arrays.restarted[:], arrays.cut[:] = 0, True, True
            arrays.truncated[:], arrays.terminated[:] = present_MS, ~present_MS

    def _published(self) -> Step:
        if self._there[0] is not self._host[0]:
            for there, host in zip(self._there, self._host, strict=True):
                there.copy_(host)
        return self.latest


class Contest:
    """An OutsideVecEnv that is Scored: the team whose seats have earned the most is ahead."""

    def __init__(self, env: OutsideVecEnv, teams: Sequence[int]) -> None:
        self.spec, self.latest, self.cut, self._env = env.spec, env.latest, env.cut, env
        self.frame, self.close, rewards_MS = env.frame, env.close, env.latest.rewards
        teams_S = torch.tensor(teams, device=rewards_MS.device)
        self._mates_SS = teams_S[:, None] == teams_S
        self._means_SS = self._mates_SS.double() / self._mates_SS.sum(dim=0)
        self._returns_MS = torch.zeros_like(rewards_MS, dtype=torch.float64)
        self.results, self.kills = (torch.zeros_like(rewards_MS).int() for _ in range(2))

    def reset(self) -> Observation:
        self._returns_MS.zero_()
        return self._env.reset()

    def step(self, actions_MSH: Tensor | None) -> Step:
        step = self._env.step(actions_MSH)
        own_MS = (self._returns_MS.add_(step.rewards) @ self._means_SS).float()
        others_MS = own_MS[:, None].masked_fill(self._mates_SS, -torch.inf).amax(dim=2)
        self.results.copy_((own_MS - others_MS).sign())
        self._returns_MS.masked_fill_(step.restarted[:, None], 0)
        return step
