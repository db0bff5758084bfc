"""The bots on one server: each one's life, from joining a room to leaving it."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import psutil

from sparring.agents.agent import Agent
from sparring.live.bots.pacer import Pacer
from sparring.live.bots.party import BotClient, Party, RoomBot
from sparring.live.client import Refused, Voided, in_time
from sparring.live.requests import Refusal

MAX_BOTS = 128
JOIN_SECONDS = 4.0  # for each of its two steps; the real server waits 10 s for the whole
CHECK_SECONDS, SERVER_CHECK_SECONDS = 0.25, 5.0
RECONNECT_SECONDS, LONGEST_PAUSE = 60.0, 4.0
# Why a bot is gone: on request, with no person left or none that stirs, or without its server.
ENDINGS = REMOVED, _, _, DROPPED = "removed", "deserted", "idle", "dropped"
# The real server passes a refusal's text on only if its status is 200.
TOLD = 200


class Service:
    def __init__(self, client: BotClient, pacer: Pacer, say: Callable[[str], None]) -> None:
        self.bots: dict[str, RoomBot] = {}
        self.pacer, self._say = pacer, say
        self._client, self._began, self._reachable = client, time.perf_counter(), True
        self._parties: dict[str, Party] = {}  # by room id
        self._lives: dict[RoomBot, asyncio.Task[None]] = {}
        self._leaving: dict[RoomBot, asyncio.Task[None]] = {}
        self._places: Counter[str] = Counter()  # by room code, with the bots that are joining
        self._endings, self._reconnects = Counter(dict.fromkeys(ENDINGS, 0)), 0

    async def spawn(self, code: str, password: str, name: str, agent: Agent) -> RoomBot:
        """Returns once the bot is in the room."""
        code = code.upper()
        if self._places.total() >= MAX_BOTS:
            raise Refusal(f"The bot service runs at most {MAX_BOTS} bots", TOLD)
        if self._places[code] >= (most := self._client.most_bots):
            raise Refusal(f"A room holds at most {most} bots", TOLD)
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

    async def remove(self, bot: RoomBot) -> None:
        """Returns once the bot has left its room."""
        self._end(bot, REMOVED)
        if bot in self._leaving:
            await asyncio.shield(self._leaving[bot])

    async def close(self) -> None:
        await asyncio.gather(*map(self.remove, [*self.bots.values(), *self._leaving]))

    async def watch_server(self) -> None:
        """Tells when it goes, and when it comes back."""
        while True:
            try:
                await self._client.ping()
                reachable, news = True, "answers again"
            except Voided as error:
                reachable, news = False, f"does not answer ({error}): no bot can join until it does"
            if reachable != self._reachable:
                self._say(f"the server at {self._client.url} {news}")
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
            "rooms": len({bot.room_code for bot in self.bots.values()}),
            "reconnects": self._reconnects,
            "ended": self._endings,
            "decisions": self.pacer.decisions,
            "missed_decisions": self.pacer.missed,
            "state_to_action_ms": self.pacer.latencies.summary(now),
            "memory_mb": round(process.memory_info().rss / 2**20, 1),
            "cpu_seconds": round(time.process_time(), 2),
        }

    async def _join(self, code: str, password: str, name: str, agent: Agent) -> RoomBot:
        seat = await in_time(self._client.join(code, password, name), JOIN_SECONDS)
        bot, room, party = RoomBot(name, code, agent, seat), seat.room_id, None
        try:
            if room not in self._parties:
                self._parties[room] = self._client.party(bot.seat, self.pacer.on_state)
                self.pacer.add(self._parties[room])
            party = self._parties[room]
            party.bots.append(bot)
            await in_time(party.connect(bot.seat), JOIN_SECONDS)
        except BaseException:
            if party is not None:
                self._unseat(bot)
            await bot.seat.leave()
            raise
        self.bots[bot.id] = bot
        self._lives[bot] = asyncio.create_task(self._live(bot, party))
        return bot

    async def _live(self, bot: RoomBot, party: Party) -> None:
        seat, listed = bot.seat, time.perf_counter()
        try:
            while True:
                await asyncio.sleep(CHECK_SECONDS)
                now = time.perf_counter()
                listed = now if seat.id in party.players else listed
                if not seat.connected or now - min(seat.heard, listed) > self._client.stall_seconds:
                    await self._reconnect(bot, party)
                    listed = time.perf_counter()
                elif ending := await party.tend(seat, now):
                    for each in list(party.bots):  # together, or each would seem a person
                        self._end(each, ending)
        except Voided as error:
            self._say(f"a bot has left the room {bot.room_code}: {error}")
        finally:
            self._end(bot, DROPPED)

    async def _reconnect(self, bot: RoomBot, party: Party) -> None:
        """As the same player, with its score. A server that has lost the room refuses at once."""
        deadline, pause = time.perf_counter() + RECONNECT_SECONDS, CHECK_SECONDS
        while True:
            try:
                await in_time(party.connect(bot.seat), JOIN_SECONDS)
                break
            except Voided as error:
                if isinstance(error, Refused) or time.perf_counter() > deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        bot.reconnects += 1
        self._reconnects += 1

    def _end(self, bot: RoomBot, ending: str) -> None:
        """Only the first call counts."""
        if self.bots.pop(bot.id, None) is None:
            return
        self._endings[ending] += 1
        self._places -= Counter([bot.room_code])
        self._unseat(bot)
        self._lives.pop(bot).cancel()
        self._leaving[bot] = asyncio.create_task(bot.seat.leave())
        self._leaving[bot].add_done_callback(lambda _: self._leaving.pop(bot))

    def _unseat(self, bot: RoomBot) -> None:
        party = self._parties[bot.seat.room_id]
        party.remove(bot)
        if not party.bots:
            self.pacer.remove(self._parties.pop(bot.seat.room_id))
