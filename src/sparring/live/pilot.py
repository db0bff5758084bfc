"""Decides for every room at once, by the clock, at the rate that the agents were trained at.

Nothing else in the client loop keeps time. A server that waits for its players sets the pace.
"""

import asyncio
import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.core.vec_env import EXTERNAL
from sparring.games.interface import Game
from sparring.games.view import Fields
from sparring.live.client import Controller, LiveMatch, Voided
from sparring.replays.replay import Replay

MOST_LATE = 0.02  # of a match's decisions, rounded up
IDLE_SECONDS = 0.005  # between looks for a match, on a server that waits

Teams = tuple[Agent, Agent]  # one with no policy and no script is the server's own bot


class Late(Exception):
    """A match has had too many late decisions for its result to be the agents' own."""


@dataclass
class Flight:
    """A match in play."""

    match: LiveMatch
    began: float
    seconds: float
    over: asyncio.Future[None]
    replay: Replay | None
    on_time: int = 0  # decisions
    waited: float = 0.0  # the game's time, on a server that waits

    def played(self, now: float) -> float:
        """In the game's seconds."""
        return self.waited if self.match.waits else now - self.began

    def late_share(self, period: float) -> float:
        """Of the whole match's decisions, those late or missed so far. Raises Late at too many."""
        if self.match.waits or not self.match.timed:
            return 0.0
        decisions = max(int(self.seconds / period), 1)
        late = max(int((time.perf_counter() - self.began) / period) - self.on_time, 0)
        if late > math.ceil(MOST_LATE * decisions):
            raise Late
        return late / decisions


class Pilot:
    """Compiles and warms up when it is made, so that no match waits for that."""

    def __init__(
        self, game: Game, controller: Controller, teams: Teams, numbers: Sequence[int], seed: int
    ) -> None:
        """`numbers` are those of its matches, one for each row."""
        self._controller, self.numbers = controller, numbers
        self._period = game.spec.decision_seconds
        is_team1_MS = game.team1_seats(controller.drivers.shape[1], torch.tensor(numbers))
        self.team1_seats: list[int] = is_team1_MS.int().argmax(dim=1).tolist()
        team1, team2 = map(on_cpu, teams)
        plays_both = team2.policy is not None or team2.driver != EXTERNAL
        self.ours: list[list[bool]] = (is_team1_MS | plays_both).tolist()
        self.names = [[(team1 if is1 else team2).label for is1 in row] for row in is_team1_MS]
        self._lineup = Lineup(game.spec, team1, team2, is_team1_MS, seed)
        controller.drivers.copy_(self._lineup.drivers_MS)
        self._states = list(zip(*(part.numpy() for part in controller.snapshot[:3]), strict=True))
        self._first_M = torch.ones(len(numbers), dtype=torch.bool)
        self._observation = controller.observe()
        self.flights: dict[int, Flight] = {}
        self._waits = False
        self._decide()

    async def fly(self, row: int, match: LiveMatch, seconds: float, replay: Replay | None) -> float:
        """Play an open match in a row. Returns the share of its decisions that were late."""
        self._controller.begin(row, match.layout)
        self._first_M[row], self._waits = True, match.waits
        over = asyncio.get_running_loop().create_future()
        flight = self.flights[row] = Flight(match, time.perf_counter(), seconds, over, replay)
        try:
            await asyncio.wait([over], timeout=None if match.waits else seconds)
        finally:
            self.flights.pop(row, None)
        if over.done():
            over.result()
        return flight.late_share(self._period)

    async def run(self) -> None:
        """Ends only by raising, as it does as soon as a match is sure to be Late."""
        due = time.perf_counter()
        while True:
            if self._waits:
                await self._await_turns()
            else:
                # After a stall, missed decisions are dropped: a burst would all see the same state.
                due = max(due + self._period, time.perf_counter() + self._period / 4)
                await asyncio.sleep(due - time.perf_counter())
            await asyncio.sleep(0)  # readers that woke with us go first
            if self.flights:
                await self._step()

    async def _await_turns(self) -> None:
        """All rooms go at the slowest one's pace, so that no memory takes in a state twice."""
        if not self.flights:
            await asyncio.sleep(IDLE_SECONDS)
        for row, flight in list(self.flights.items()):
            try:
                flight.waited = await flight.match.turn()
            except Voided as error:
                self._void(row, error)

    async def _step(self) -> None:
        now, ages = time.perf_counter(), {}
        for row, flight in list(self.flights.items()):
            state = self._states[row]
            if flight.match.over:  # no rule is ever run on a match that has ended
                state = tuple(part.copy() for part in state)
            try:
                ages[row] = flight.match.write(now, *state)
            except Voided as error:
                self._void(row, error)
                continue
            played = flight.played(now)
            if flight.replay:
                _record(flight.replay, played, state[0], state[1], flight.match.points)
            if flight.match.over or flight.waited > flight.seconds - self._period / 2:
                flight.seconds = played  # its lateness is a share of what was played
                self.flights.pop(row).over.set_result(None)
        inputs, players = self._decide(), self._controller.snapshot.players.tolist()
        for row, age in ages.items():
            if flying := self.flights.get(row):
                try:
                    await flying.match.send(players[row], inputs[row])
                except Voided as error:
                    self._void(row, error)
                # Training delays inputs by up to one period.
                flying.on_time += age is None or age + time.perf_counter() - now <= self._period
        for flight in self.flights.values():
            flight.late_share(self._period)

    def _decide(self) -> list[list[list[float]]]:
        if self._lineup.needs_observations:
            self._observation = self._controller.observe()
        actions_MSH = self._lineup.act(self._observation.named(), self._first_M)
        self._first_M.zero_()
        inputs: list[list[list[float]]] = self._controller.decide(actions_MSH).tolist()
        return inputs

    def _void(self, row: int, error: Voided) -> None:
        if flight := self.flights.pop(row, None):
            flight.over.set_exception(error)


def on_cpu(agent: Agent) -> Agent:
    """The mirrored state is on the CPU, and a few dozen rooms are too few to gain from a GPU."""
    if agent.policy is None or agent.policy.device.type == "cpu":
        return agent
    return replace(agent, policy=copy.deepcopy(agent.policy).cpu())


def _record(
    replay: Replay,
    seconds: float,
    players_SF: Fields,
    projectiles_AF: Fields,
    points: list[int] | None,
) -> None:
    """Without `points`, its scores are what the states show."""
    scores_S = np.array(points or [0] * len(players_SF), np.int32)
    if replay.moments and points is None:
        last = replay.moments[-1]
        scores_S = last.scores + replay.view.kills(last.players, last.projectiles, players_SF)
    replay.add(seconds, players_SF, projectiles_AF, scores_S)
