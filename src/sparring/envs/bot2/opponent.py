"""A Sparring agent in the second seat, deciding as often as it does anywhere else."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.agents.lineup import Seated
from sparring.core.devices import CPU
from sparring.core.vec_env import EXTERNAL
from sparring.envs.bot2.inputs import LEARNER
from sparring.games.interface import GameObservation, Outcome, Snapshot
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.observation import OBSERVE
from sparring.games.towerfall.remote import DECIDE
from sparring.games.towerfall.seats import Seats
from sparring.games.towerfall.spec import SPEC
from sparring.games.towerfall.state import World


class Opponent:
    """Writes its events to `seats.events`. The learner's row there means nothing."""

    def __init__(self, agent: Agent, world: World, tables: Tables, seats: Seats, seed: int) -> None:
        matches, count = seats.drivers.shape
        own_MS = (torch.arange(count) != LEARNER).expand(matches, count)
        seats.drivers.copy_(torch.where(own_MS, agent.driver, EXTERNAL))
        self._seated = None if agent.policy is None else Seated(agent.policy, own_MS)
        private_MSF = CPU.zeros(matches, count, len(s.PRIVATE_FIELDS))
        self._private_MSF, self._first_M = (
            private_MSF.numpy(),
            torch.ones(matches, dtype=torch.bool),
        )
        self._outcome = Outcome.zeros(SPEC, matches, count, CPU)
        self._seen = GameObservation.zeros(SPEC, matches, count, CPU.device)
        shared = Snapshot(world.players, world.arrows, private_MSF, world.map_ids), tables
        clocks_M = CPU.zeros(matches, dtype=torch.int32)
        self._observe = OBSERVE.bind(CPU, matches, *shared, self._seen)
        self._decide = DECIDE.bind(
            CPU, matches, *shared, seats, self._outcome, np.int64(seed), clocks_M
        )
        memory = self._seated.state if self._seated else ()
        # All that it changes, beside `world` and `seats`.
        self.tensors: list[Tensor] = [
            private_MSF,
            self._first_M,
            clocks_M,
            *self._outcome,
            *self._seen,
            *memory,
        ]

    def forget(self, matches_M: NDArray[np.bool_]) -> None:
        self._private_MSF[matches_M] = 0
        self._private_MSF[matches_M, :, s.SINCE_SHOT] = s.RESPAWN_SECONDS
        self._first_M.numpy()[matches_M] = True

    def decide(self, rng: torch.Generator) -> None:
        if self._seated:
            self._observe()
            self._seated.act(self._seen.named(), self._first_M, rng, self._outcome.actions)
            self._first_M.fill_(False)
        self._decide()
