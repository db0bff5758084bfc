"""A match that Sparring opens on a real game, for itself alone."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from sparring.errors import SparringError
from sparring.games.traces import MAX_TICKS
from sparring.games.view import Fields
from sparring.live.client import LiveMatch, Refused, Voided, in_time
from sparring.live.link.connection import Connection
from sparring.live.link.messages import BadMessage, State

OPEN_SECONDS = 30.0  # a game may have a level to load
STALL_SECONDS, THINKING_SECONDS = 8.0, 60.0  # with no state: in real time, and of a game that waits
MOST_SPEED, HEAD_START_SECONDS = 1.25, 2.0  # of a game that does not wait, over real time


@dataclass
class Recording:
    """Every tick of a match, from 0."""

    number: int
    layout: str = ""
    states: list[State] = field(default_factory=list)


class LinkMatch(LiveMatch):
    def __init__(
        self,
        url: str,
        connect: Callable[[], Awaitable[Connection]],
        number: int,
        ours: list[bool],
        recording: Recording | None,
    ) -> None:
        """To be recorded, the game is asked to wait, which is quicker than real time."""
        self._url, self._connect, self._number, self._recording = url, connect, number, recording
        self._bots = [seat for seat, is_ours in enumerate(ours) if is_ours]
        self.ids, self.timed = list(map(str, range(len(ours)))), recording is None
        self._link: Connection | None = None
        self._news, self._began = asyncio.Event(), time.perf_counter()
        self._seen = self._answered = -1  # ticks

    async def open(self) -> None:
        try:
            self._link = link = await self._connect()
            await in_time(self._enter(link), OPEN_SECONDS)
        except Voided as error:
            raise self._failure(error) from None

    def write(self, now: float, *state: Fields) -> float | None:
        link, newest = self._newest()
        if not (self.waits or self.over) and now - link.heard > STALL_SECONDS:
            raise Voided(f"no state came for {STALL_SECONDS:g} s")
        link.form.write(newest.values_D, *state[:2])
        state[2][:] = link.form.part(newest.values_D, "private")
        self._seen = newest.tick
        overdue = now - link.heard - link.game.tick_seconds
        return overdue if overdue > 0 else None

    async def send(self, players_SF: list[list[float]], inputs_SF: list[list[float]]) -> None:
        link, _ = self._newest()
        if not self.over and not (self.waits and self._seen == self._answered):
            link.act(self._seen, [inputs_SF[seat] for seat in self._bots])
            self._answered = self._seen

    async def turn(self) -> float:
        link, newest = self._newest()
        while not (self.over or (link.is_due and newest.tick > self._answered)):
            self._news.clear()
            try:
                await in_time(self._news.wait(), THINKING_SECONDS)
            except Voided:
                cause = f"no state came after tick {newest.tick} for {THINKING_SECONDS:g} s"
                raise Voided(cause) from None
            link, newest = self._newest()
        return newest.tick * link.game.tick_seconds

    async def scores(self) -> dict[str, int]:
        self._newest()
        return dict(zip(self.ids, self.points or (), strict=True))

    async def leave(self) -> None:
        if self._link:
            self._link.close()

    async def _enter(self, link: Connection) -> None:
        seats, wait = len(self.ids), self._recording is not None
        asked = {"seats": seats, "bots": self._bots, "number": self._number, "wait": wait}
        await link.enter({"type": "open", **asked})
        if (link.start.seats, link.start.bots) != (seats, self._bots):
            raise BadMessage(
                f"it started {link.start.seats} seats with bots in {link.start.bots}, and was "
                f"asked for {seats} with bots in {self._bots}"
            )
        self.layout, self.waits = link.start.layout, link.start.waits
        link.follow(lambda: self._take(link), with_actions=wait)
        await self._news.wait()
        if link.fault and not self.over:
            raise link.fault

    def _take(self, link: Connection) -> None:
        """Whatever follows the end of the match, another `start` too, is not read."""
        if link.fault is None:
            if (state := link.state) is None:
                raise BadMessage("a second start came before the match was over")
            played, passed = state.tick * link.game.tick_seconds, link.heard - self._began
            if not self.waits and played > MOST_SPEED * passed + HEAD_START_SECONDS:
                raise BadMessage(
                    f"it played {played:.1f} s of ticks in {passed:.1f} s: keep to tick_seconds, "
                    'or wait for each act and start with "waits": true'
                )
            if self._recording:
                self._record(self._recording, state)
            self.points = state.values_D[link.form.points].astype(int).tolist()
            if state.values_D[-1]:
                self.over = True
                link.close()
        self._news.set()

    def _record(self, recording: Recording, state: State) -> None:
        if state.tick != (due := len(recording.states)):
            raise BadMessage(f"tick {state.tick} came in place of {due}: mode=verify needs each")
        if due > MAX_TICKS:
            raise BadMessage(f"mode=verify takes {MAX_TICKS:,} ticks of a match")
        recording.layout = self.layout
        recording.states.append(state)

    def _newest(self) -> tuple[Connection, State]:
        link = self._link
        assert link is not None
        if link.fault and not self.over:
            raise self._failure(link.fault)
        assert link.state is not None
        return link, link.state

    def _failure(self, error: Voided) -> Exception:
        if self._link:
            self._link.close(error)
        return refusal(self._url, error) if isinstance(error, Refused) else error


def refusal(url: str, error: Refused) -> SparringError:
    if isinstance(error, BadMessage):
        return SparringError(f"live.url={url} is refused: {error} (see docs/link.md)")
    return SparringError(f"live.url={url} refused: {error}")
