"""When each room decides: once a period, as soon as a new state has come.

On a timer, a state would wait for up to a tick before the work on it began. Periods are counted
on the states' own stamps, so they hold at any speed of the game.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from sparring.games.towerfall import state as s
from sparring.live.towerfall.api import Voided
from sparring.live.towerfall.bots.batches import Batches, Move
from sparring.live.towerfall.bots.latencies import Latencies
from sparring.live.towerfall.bots.party import Party

PERIOD, BEATS = s.DECISION_SECONDS, s.TICKS_PER_DECISION
# A pass of a model costs much the same for one room as for many, but all wait for the last to
# be sent. So rooms fill one beat of the period, and then the next.
PHASES, ROOMS_IN_A_PHASE = (0, 2, 1, 3), 8
GATHER_SECONDS = 0.002  # that a state waits for those of the other rooms that are due
AWAKE_BEATS = 0.4  # before the state that is due, a room's socket is read again


@dataclass
class Turn:
    phase: int
    due: int | None = None  # the beat of the next decision; None is any
    stirred: float = 0.0  # when there was last a state or a decision


class Pacer:
    def __init__(self, seed: int) -> None:
        self.latencies, self.decisions, self.missed = Latencies(), 0, 0
        self._batches = Batches(seed)
        self._turns: dict[Party, Turn] = {}
        self._ready: set[Party] = set()
        self._wake = asyncio.Event()

    def add(self, party: Party) -> None:
        rooms = Counter(turn.phase for turn in self._turns.values())
        self._turns[party] = Turn(min(PHASES, key=lambda p: max(rooms[p] + 1, ROOMS_IN_A_PHASE)))
        self._wake.set()

    def remove(self, party: Party) -> None:
        del self._turns[party]
        self._ready.discard(party)
        self._batches.keep({other.layout for other in self._turns})

    def on_state(self, party: Party, now: float) -> None:
        if turn := self._turns.get(party):
            turn.stirred = now
            if turn.due is None or _beat(party) >= turn.due:
                self._ready.add(party)
                self._wake.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(PERIOD / 4 if self._turns else None):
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
        if not ready and now - turn.stirred < PERIOD:
            return False
        due, turn.due, turn.stirred = turn.due, None, now
        if not party.take_seats():
            return False
        if ready:
            # After a stall, missed decisions are dropped: a burst would all see the same state.
            beat = _beat(party)
            turn.due = beat + 2 + (turn.phase - beat - 2) % BEATS
            self.missed += 0 if due is None else (turn.due - due) // BEATS - 1
        return True

    async def _step(self, parties: list[Party], now: float) -> None:
        arrivals = {party: now - party.lookout.age(now) for party in parties}
        decided = self._batches.decide(parties, now)
        self.decisions += len(decided)
        with suppress(TimeoutError):  # a connection that takes nothing must not hold up the rest
            async with asyncio.timeout(PERIOD):
                for party, moves in decided.items():
                    if await _send(moves):
                        sent = time.perf_counter()
                        self.latencies.add(sent - arrivals[party], sent)
                    self._doze(party, arrivals[party])

    def _doze(self, party: Party, arrival: float) -> None:
        """The states between two decisions are read together, and in no other room's way."""
        turn = self._turns.get(party)
        if turn and turn.due is not None and party.lookout.real_time:
            beats = min(turn.due - _beat(party), BEATS) - AWAKE_BEATS
            for bot in party.playing:
                if bot.seat.mirror:
                    bot.seat.doze(arrival + beats * PERIOD / BEATS - time.perf_counter())


def _beat(party: Party) -> int:
    return int(party.lookout.newest * BEATS / PERIOD)


async def _send(moves: list[Move]) -> bool:
    """Whether any bot was in a position to act."""
    acted = False
    for bot, player, events in moves:
        if bot.seat.connected:
            with suppress(Voided):  # it will reconnect
                await bot.seat.send(bot.seat.keyboard.messages(player, events, time.perf_counter()))
                bot.decisions += 1
                acted |= not player[s.DEAD]
    return acted
