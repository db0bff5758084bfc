"""Decides for every room at once, at the rate that the agents were trained at."""

import asyncio
import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.core.vec_env import EXTERNAL
from sparring.games.towerfall import state as s
from sparring.games.towerfall.game import Towerfall
from sparring.games.towerfall.maps import Map
from sparring.games.towerfall.remote import Remote
from sparring.live.interface import SERVER_BOT
from sparring.live.towerfall.api import Voided
from sparring.live.towerfall.recording import record
from sparring.live.towerfall.room import Room
from sparring.replays.replay import Replay

PERIOD = s.DECISION_SECONDS
STALL_SECONDS = float(s.RESPAWN_SECONDS) + 3  # a room where all are dead is rightly silent
MOST_LATE = 0.02  # of a match's decisions, rounded up


class Late(Exception):
    """A match has had too many late decisions for its result to be the agents' own."""


@dataclass
class Flight:
    """A match in play."""

    room: Room
    began: float
    seconds: float
    over: asyncio.Future[None]
    on_time: int = 0  # decisions
    replay: Replay | None = None

    def late_share(self) -> float:
        """Of the whole match's decisions, those late or missed so far. Raises Late at too many."""
        decisions = max(int(self.seconds / PERIOD), 1)
        late = max(int((time.perf_counter() - self.began) / PERIOD) - self.on_time, 0)
        if late > math.ceil(MOST_LATE * decisions):
            raise Late
        return late / decisions


class Pilot:
    """Compiles and warms up when it is made, so that no match waits for that."""

    def __init__(
        self, teams: tuple[Agent, Agent | None], numbers: Sequence[int], seats: int, seed: int
    ) -> None:
        """`numbers` are those of its matches, one for each row."""
        game, rows, self.numbers = Towerfall(), len(numbers), numbers
        is_team1_MS = game.team1_seats(seats, torch.tensor(numbers))
        self.team1_seats: list[int] = is_team1_MS.int().argmax(dim=1).tolist()
        self.ours: list[list[bool]] = (is_team1_MS | (teams[1] is not None)).tolist()
        team1, team2 = _on_cpu(teams[0]), _on_cpu(teams[1] or Agent(SERVER_BOT, EXTERNAL))
        self.names = [[(team1 if is1 else team2).label for is1 in row] for row in is_team1_MS]
        self._lineup = Lineup(game.spec, team1, team2, is_team1_MS, seed)
        self._remote = Remote(rows, seats, seed)
        self._remote.drivers.copy_(self._lineup.drivers_MS)
        self._players_MSF = self._remote.snapshot.players.numpy()
        self._arrows_MAF = self._remote.snapshot.projectiles.numpy()
        self._first_M = torch.ones(rows, dtype=torch.bool)
        self._observation = self._remote.observe()
        self.flights: dict[int, Flight] = {}
        self._decide()

    async def fly(
        self, row: int, room: Room, layout: Map, seconds: float, replay: Replay | None = None
    ) -> float:
        """Play a match in a row. Returns the share of its decisions that were late or missed."""
        self._remote.begin(row, layout)
        self._first_M[row] = True
        over = asyncio.get_running_loop().create_future()
        flight = self.flights[row] = Flight(room, time.perf_counter(), seconds, over, replay=replay)
        try:
            await asyncio.wait([flight.over], timeout=seconds)
        finally:
            self.flights.pop(row, None)
        if flight.over.done():
            flight.over.result()
        return flight.late_share()

    async def run(self) -> None:
        """Ends only by raising, as it does as soon as a match is sure to be Late."""
        due = time.perf_counter()
        while True:
            # After a stall, missed decisions are dropped: a burst would all see the same state.
            due = max(due + PERIOD, time.perf_counter() + PERIOD / 4)
            await asyncio.sleep(due - time.perf_counter())
            await asyncio.sleep(0)  # readers that woke with us go first
            if self.flights:
                await self._step()

    async def _step(self) -> None:
        now, ages = time.perf_counter(), {}
        for row, flight in list(self.flights.items()):
            room = flight.room
            try:
                room.check()
                ages[row] = room.mirror.age(now)
                if ages[row] > STALL_SECONDS:
                    raise Voided("the server stopped sending states")
                room.mirror.write(room.ids, now, self._players_MSF[row], self._arrows_MAF[row])
                if flight.replay:
                    mirrored = self._players_MSF[row], self._arrows_MAF[row]
                    record(flight.replay, now - flight.began, *mirrored)
            except Voided as error:
                self._void(row, error)
        events, players = self._decide(), self._players_MSF.tolist()
        for row, flight in list(self.flights.items()):
            try:
                for number, seat in flight.room.seats.items():
                    state, sent = players[row][number], time.perf_counter()
                    await seat.send(seat.keyboard.messages(state, events[row][number], sent))
            except Voided as error:
                self._void(row, error)
            # Training delays events by up to one period. With nobody alive, no state is due.
            fresh = ages[row] + time.perf_counter() - now <= PERIOD
            flight.on_time += fresh or all(player[s.DEAD] for player in players[row])
        for flight in self.flights.values():
            flight.late_share()

    def _decide(self) -> list[list[list[float]]]:
        if self._lineup.needs_observations:
            self._observation = self._remote.observe()
        actions_MSH = self._lineup.act(self._observation.named(), self._first_M)
        self._first_M.zero_()
        events: list[list[list[float]]] = self._remote.decide(actions_MSH).tolist()
        return events

    def _void(self, row: int, error: Voided) -> None:
        if flight := self.flights.pop(row, None):
            flight.over.set_exception(error)


def _on_cpu(agent: Agent) -> Agent:
    """The mirrored state is on the CPU, and a few dozen rooms are too few to gain from a GPU."""
    if agent.policy is None or agent.policy.device.type == "cpu":
        return agent
    return replace(agent, policy=copy.deepcopy(agent.policy).cpu())
