"""Plays the real game on a thread of its own, with the weights that it was last given."""

import copy
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple, Self

import torch

from sparring.core.devices import CPU
from sparring.core.progress import State
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.model.networks.policy import Policy
from sparring.training.imagination.experience import Segment, segment_of, steps_in
from sparring.training.imagination.explorer import Explorer
from sparring.training.imagination.step_log import StepLog
from sparring.training.optimizer import Means
from sparring.training.ppo.config import PpoConfig
from sparring.training.ppo.rollout import Opponent, RolloutWorker

SEGMENT = 8  # decisions, between two looks for new weights


class Played(NamedTuple):
    segments: list[Segment]
    returns: list[float]  # of the episodes that ended
    under_way: float  # what the others have earned so far
    metrics: dict[str, float]
    done: int  # steps in all
    spent: bool


class Player:
    """On the CPU, since its copies are few. It never plays beyond `budget` steps in all."""

    def __init__(
        self,
        policy: Policy,
        envs: EnvFactory,
        opponents: Sequence[Opponent],
        batch: SimulatorConfig,
        config: PpoConfig,
        log: StepLog,
        done: int,
        budget: float,
    ) -> None:
        self.done, self._allowed, self._budget, self._log = done, float(done), budget, log
        self._under_way = 0.0
        self.spent = False  # the budget has no room for another segment
        self._policy, self._weights = copy.deepcopy(policy).cpu(), State()
        # With a patience, a worker gives its episodes' returns.
        own = replace(config, segment=SEGMENT, state_weight=0.0, patience=1)
        batch = replace(batch, backend=CPU, stagger=envs.source.is_paced)
        self._making = self._policy, envs, batch, own, opponents
        self._segments: list[Segment] = []
        self._returns: list[float] = []
        self._means, self._changed = Means(), threading.Condition()
        self._closed, self._error = False, list[BaseException]()
        self._thread = threading.Thread(target=self._run, name="real game", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()

    def allow(self, steps: float) -> None:
        """To play on, until there are so many in all."""
        with self._changed:
            self._allowed = steps
            self._changed.notify_all()

    def give(self, policy: Policy) -> None:
        weights = {name: each.to("cpu", copy=True) for name, each in policy.state_dict().items()}
        with self._changed:
            self._weights = weights

    def has_played(self, steps: float, seconds: float = 0) -> bool:
        """Or all that it may. It waits so long for that, and raises what the game has raised."""
        with self._changed:
            played = self._changed.wait_for(
                lambda: self.done >= steps or self.spent or self._error, seconds
            )
            if self._error:
                raise self._error[0]
            return bool(played)

    def take(self) -> Played:
        """Since the last call."""
        with self._changed:
            taken, self._segments, self._returns = (self._segments, self._returns), [], []
            return Played(*taken, self._under_way, self._means.take(), self.done, self.spent)

    def _run(self) -> None:
        try:
            torch.set_num_threads(1)
            worker = RolloutWorker(*self._making)
            with closing(worker.env):
                learns_MS = worker.rollout.learns
                worker.explore = Explorer(worker.env, learns_MS, worker.judged_M, worker.rng)
                self._play(worker)
        except BaseException as error:
            with self._changed:
                self._error.append(error)
                self._changed.notify_all()

    def _play(self, worker: RolloutWorker) -> None:
        each = SEGMENT * int(worker.rollout.learns.sum())
        self._log.append({})
        is_first = True
        while True:
            with self._changed:
                self.spent = self.done + each > self._budget
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._closed or (self.done < self._allowed and not self.spent)
                )
                if self._closed:
                    return
                weights, self._weights = self._weights, {}
            if weights:
                self._policy.load_state_dict(weights)
            worker.refill(1.0, means := Means())
            segment = segment_of(worker.rollout)
            # A game's very first reward may be for all that happened while it started.
            segment["scored"][:, 0] &= not is_first
            is_first = False
            self._log.append(segment)
            with self._changed:
                self._segments.append(segment)
                self._returns += worker.returns
                self._under_way = worker.under_way()
                self._means.extend(means)
                self.done += steps_in(segment)
                self.spent = self.done + each > self._budget
