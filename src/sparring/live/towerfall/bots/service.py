"""The bots on one server: each one's life, from joining a room to leaving it."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from sparring.agents.agent import Agent
from sparring.games.towerfall import state as s
from sparring.live.towerfall.api import REACH_SECONDS, Api, Refused, Voided
from sparring.live.towerfall.bots.pacer import Pacer
from sparring.live.towerfall.bots.party import Bot, Party
from sparring.live.towerfall.pilot import STALL_SECONDS
from sparring.live.towerfall.room import Seat, view_size
from sparring.live.towerfall.server.limits import Refusal

MAX_BOTS = 128
MAX_BOTS_IN_A_ROOM = s.MAX_PLAYERS - 1
JOIN_SECONDS = 4.0  # for each of its two steps; the real server waits 10 s for the whole
CHECK_SECONDS, SERVER_CHECK_SECONDS = 0.25, 5.0
RECONNECT_SECONDS, LONGEST_PAUSE = 60.0, 4.0
# Why a bot is gone: on request, with no person left or none that stirs, or without its server.
ENDINGS = REMOVED, _, _, DROPPED = "removed", "deserted", "idle", "dropped"
# The real server passes a refusal's text on only if its status is 200.
TOLD = 200


class Service:
    def __init__(self, api: Api, seed: int) -> None:
        self.bots: dict[str, Bot] = {}
        self.pacer = Pacer(seed)
        self._api, self._began, self._reachable = api, time.perf_counter(), True
        self._parties: dict[str, Party] = {}  # by room id
        self._lives: dict[Bot, asyncio.Task[None]] = {}
        self._leaving: dict[Bot, asyncio.Task[None]] = {}
        self._places: Counter[str] = Counter()  # by room code, with the bots that are joining
        self._endings, self._reconnects = Counter(dict.fromkeys(ENDINGS, 0)), 0

    async def spawn(self, code: str, password: str, name: str, agent: Agent) -> Bot:
        """Returns once the bot is in the room."""
        code = code.upper()
        if self._places.total() >= MAX_BOTS:
            raise Refusal(f"The bot service runs at most {MAX_BOTS} bots", TOLD)
        if self._places[code] >= MAX_BOTS_IN_A_ROOM:
            raise Refusal(f"A room holds at most {MAX_BOTS_IN_A_ROOM} bots", TOLD)
        self._places[code] += 1
        try:
            return await self._join(code, password, name, agent)
        except BaseException as error:
            self._places -= Counter([code])
            if isinstance(error, Refused) and error.status == 404:
                raise Refusal("Room not found", 404) from None
            if isinstance(error, Voided):
                raise Refusal(f"The bot could not join the room: {error}", TOLD) from None
            raise

    async def remove(self, bot: Bot) -> None:
        """Returns once the bot has left its room."""
        self._end(bot, REMOVED)
        if bot in self._leaving:
            await asyncio.shield(self._leaving[bot])

    async def close(self) -> None:
        await asyncio.gather(*map(self.remove, [*self.bots.values(), *self._leaving]))

    async def watch_server(self, say: Callable[[str], None]) -> None:
        """Tells when it goes, and when it comes back."""
        while True:
            try:
                await self._api.call("GET", "/health", seconds=REACH_SECONDS)
                reachable, news = True, "answers again"
            except Voided as error:
                reachable, news = False, f"does not answer ({error}): no bot can join until it does"
            if reachable != self._reachable:
                say(f"the server at {self._api.url} {news}")
            self._reachable = reachable
            await asyncio.sleep(SERVER_CHECK_SECONDS)

    def health(self) -> dict[str, Any]:
        now, process = time.perf_counter(), psutil.Process()
        connected = sum(bot.seat.connected for bot in self.bots.values())
        return {
            "status": "healthy" if self._reachable and connected == len(self.bots) else "degraded",
            "server_reachable": self._reachable,
            "uptime_seconds": round(now - self._began, 1),
            "bots": len(self.bots),
            "connected": connected,
            "max_bots": MAX_BOTS,
            "rooms": len(self._parties),
            "reconnects": self._reconnects,
            "ended": self._endings,
            "decisions": self.pacer.decisions,
            "missed_decisions": self.pacer.missed,
            "state_to_action_ms": self.pacer.latencies.summary(now),
            "memory_mb": round(process.memory_info().rss / 2**20, 1),
            "cpu_seconds": round(time.process_time(), 2),
        }

    async def _join(self, code: str, password: str, name: str, agent: Agent) -> Bot:
        body = {"playerName": name, "roomCode": code, "roomPassword": password}
        admission = await self._api.call("POST", "/api/joinGame", body, seconds=JOIN_SECONDS)
        bot = Bot(name, code, agent, Seat(self._api, admission))
        room, party = bot.seat.room_id, None
        try:
            if room not in self._parties:
                self._parties[room] = Party(view_size(admission), self.pacer.on_state)
                self.pacer.add(self._parties[room])
            party = self._parties[room]
            party.bots.append(bot)
            await _connect(bot, party)
        except BaseException:
            if party is not None:
                self._unseat(bot)
            await bot.seat.leave()
            raise
        self.bots[bot.id] = bot
        self._lives[bot] = asyncio.create_task(self._live(bot, party))
        return bot

    async def _live(self, bot: Bot, party: Party) -> None:
        try:
            with suppress(Voided):
                await self._stay(bot, party)
        finally:
            self._end(bot, DROPPED)

    async def _stay(self, bot: Bot, party: Party) -> None:
        seat, lookout, listed = bot.seat, party.lookout, time.perf_counter()
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            now = time.perf_counter()
            party.choose_reader()
            listed = now if seat.id in lookout.players else listed
            if not seat.connected or now - min(seat.heard, listed) > STALL_SECONDS:
                await self._reconnect(bot, party)
                listed = time.perf_counter()
                continue
            if seat.mirror and lookout.should_ask({b.seat.id for b in party.bots}, now):
                with suppress(Voided):
                    await seat.rejoin()
            if ending := lookout.deserted(now):
                for each in list(party.bots):  # together, or each would take the last for a person
                    self._end(each, ending)

    async def _reconnect(self, bot: Bot, party: Party) -> None:
        """As the same player, with its score. A server that has lost the room refuses at once."""
        deadline, pause = time.perf_counter() + RECONNECT_SECONDS, CHECK_SECONDS
        while True:
            try:
                await _connect(bot, party)
                break
            except Voided as error:
                if isinstance(error, Refused) or time.perf_counter() > deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        bot.reconnects += 1
        self._reconnects += 1

    def _end(self, bot: Bot, ending: str) -> None:
        """Only the first call counts."""
        if self.bots.pop(bot.id, None) is None:
            return
        self._endings[ending] += 1
        self._places -= Counter([bot.room_code])
        self._unseat(bot)
        self._lives.pop(bot).cancel()
        self._leaving[bot] = asyncio.create_task(bot.seat.leave())
        self._leaving[bot].add_done_callback(lambda _: self._leaving.pop(bot))

    def _unseat(self, bot: Bot) -> None:
        party = self._parties[bot.seat.room_id]
        party.bots.remove(bot)
        bot.seat.mirror = None
        party.choose_reader()
        if not party.bots:
            self.pacer.remove(self._parties.pop(bot.seat.room_id))


async def _connect(bot: Bot, party: Party) -> None:
    try:
        async with asyncio.timeout(JOIN_SECONDS):
            await bot.seat.connect(None)
    except TimeoutError:
        raise Voided("no answer in time") from None
    party.choose_reader()  # before the full state that follows is read
