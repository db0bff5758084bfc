"""A Sparring agent in the second seat, deciding as often as it does anywhere else."""

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.envs.bot2.inputs import LEARNER
from sparring.games.interface import EXTERNAL, Observation, Outcome, Snapshot
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.observation import OBSERVE
from sparring.games.towerfall.remote import DECIDE
from sparring.games.towerfall.seats import Seats
from sparring.games.towerfall.spec import SPEC
from sparring.games.towerfall.state import World
from sparring.kernels.launch import CPU


class Opponent:
    """Writes its events to `seats.events`. The learner's row there means nothing."""

    def __init__(self, agent: Agent, world: World, tables: Tables, seats: Seats, seed: int) -> None:
        matches, count = seats.drivers.shape
        is_learner_MS = (torch.arange(count) == LEARNER).expand(matches, count)
        self._lineup = Lineup(SPEC, Agent("learner", EXTERNAL), agent, is_learner_MS, seed)
        seats.drivers.copy_(self._lineup.drivers_MS)
        private_MSF = CPU.zeros(matches, count, len(s.PRIVATE_FIELDS))
        self._private_MSF, self._first_M = private_MSF.numpy(), np.ones(matches, bool)
        self._outcome = Outcome.zeros(SPEC, matches, count, CPU)
        self._seen = Observation.zeros(SPEC, matches, count, CPU.device)
        shared = Snapshot(world.players, world.arrows, private_MSF, world.map_ids), tables
        chance = np.int64(seed), CPU.zeros(matches, dtype=torch.int32)
        self._observe = OBSERVE.bind(CPU, matches, *shared, self._seen)
        self._decide = DECIDE.bind(CPU, matches, *shared, seats, self._outcome, *chance)
        self._ticks = 0

    def forget(self, matches_M: NDArray[np.bool_]) -> None:
        self._private_MSF[matches_M] = 0
        self._private_MSF[matches_M, :, s.SINCE_SHOT] = s.RESPAWN_SECONDS
        self._first_M |= matches_M

    def before_tick(self) -> None:
        if self._ticks % s.TICKS_PER_DECISION == 0:
            if self._lineup.needs_observations:
                self._observe()
                first_M = torch.from_numpy(self._first_M)
                self._outcome.actions.copy_(self._lineup.act(self._seen, first_M))
                self._first_M[:] = False
            self._decide()
        self._ticks += 1
