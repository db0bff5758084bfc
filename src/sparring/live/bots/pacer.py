"""When each room decides: once a period, as soon as a new state has come.

On a timer, a state would wait for up to a tick before the work on it began. Periods are counted
on the states' own stamps, so they hold at any speed of the game.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from sparring.live.bots.batches import Batches, Move
from sparring.live.bots.latencies import Latencies
from sparring.live.bots.party import Party
from sparring.live.client import Voided
from sparring.live.interface import Wire

# A pass of a model costs much the same for one room as for many, but all wait for the last to
# be sent. So rooms fill one beat of the period, and then the next.
ROOMS_IN_A_PHASE = 8
GATHER_SECONDS = 0.002  # that a state waits for those of the other rooms that are due
AWAKE_BEATS = 0.4  # before the state that is due, a room's socket is read again


@dataclass
class Turn:
    phase: int
    due: int | None = None  # the beat of the next decision; None is any
    stirred: float = 0.0  # when there was last a state or a decision


class Pacer:
    def __init__(self, wire: Wire, seed: int) -> None:
        self.latencies, self.decisions, self.missed = Latencies(), 0, 0
        self._batches = Batches(wire, seed)
        self._period, self._beats = wire.game.spec.decision_seconds, wire.game.spec.decision_ticks
        self._turns: dict[Party, Turn] = {}
        self._ready: set[Party] = set()
        self._wake = asyncio.Event()

    def add(self, party: Party) -> None:
        rooms = Counter(turn.phase for turn in self._turns.values())
        phases = *range(0, self._beats, 2), *range(1, self._beats, 2)
        self._turns[party] = Turn(min(phases, key=lambda p: max(rooms[p] + 1, ROOMS_IN_A_PHASE)))
        self._wake.set()

    def remove(self, party: Party) -> None:
        del self._turns[party]
        self._ready.discard(party)
        self._batches.keep({other.layout for other in self._turns})

    def on_state(self, party: Party, now: float) -> None:
        if turn := self._turns.get(party):
            turn.stirred = now
            if turn.due is None or self._beat(party) >= turn.due:
                self._ready.add(party)
                self._wake.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._period / 4 if self._turns else None):
                    await self._wake.wait()
            dues = {self._turns[party].due for party in self._ready} - {None}
            if any(t.due in dues and party not in self._ready for party, t in self._turns.items()):
                await asyncio.sleep(GATHER_SECONDS)
            await asyncio.sleep(0)  # readers that woke with us go first
            now = time.perf_counter()
            if parties := self.take_turns(now):
                await self._step(parties, now)

    def take_turns(self, now: float) -> list[Party]:
        """The rooms that are to decide now, seated."""
        parties = [party for party in self._turns if self._take_turn(party, now)]
        self._ready.clear()
        self._wake.clear()
        return parties

    def _take_turn(self, party: Party, now: float) -> bool:
        turn, ready = self._turns[party], party in self._ready
        # No state comes while everyone is dead, but the bots must see that time pass.
        if not ready and (party.waits or now - turn.stirred < self._period):
            return False
        due, turn.due, turn.stirred = turn.due, None, now
        if not party.take_seats():
            return False
        if ready and not party.waits:
            # After a stall, missed decisions are dropped: a burst would all see the same state.
            soonest = self._beat(party) + (self._beats + 1) // 2
            turn.due = soonest + (turn.phase - soonest) % self._beats
            self.missed += 0 if due is None else (turn.due - due) // self._beats - 1
        return True

    async def _step(self, parties: list[Party], now: float) -> None:
        arrivals = {party: now - party.age(now) for party in parties}
        decided = self._batches.decide(parties, now)
        self.decisions += len(decided)
        with suppress(TimeoutError):  # a connection that takes nothing must not hold up the rest
            async with asyncio.timeout(self._period):
                for party, moves in decided.items():
                    if await _send(moves):
                        sent = time.perf_counter()
                        self.latencies.add(sent - arrivals[party], sent)
                    self._doze(party, arrivals[party])

    def _doze(self, party: Party, arrival: float) -> None:
        """The states between two decisions are read together, and in no other room's way."""
        if (turn := self._turns.get(party)) and turn.due is not None:
            beats = min(turn.due - self._beat(party), self._beats) - AWAKE_BEATS
            party.doze(arrival + beats * self._period / self._beats - time.perf_counter())

    def _beat(self, party: Party) -> int:
        return int(party.newest * self._beats / self._period)


async def _send(moves: list[Move]) -> bool:
    """Whether any bot was in a position to act."""
    acted = False
    for bot, player, inputs in moves:
        if bot.seat.connected:
            with suppress(Voided):  # it will reconnect
                acted |= await bot.seat.act(player, inputs)
                bot.decisions += 1
    return acted
