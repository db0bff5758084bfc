"""The controller's side of the wire: who is connected, and one game from its start to its end."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress

from sparring.games.tankroyale.arena import Message
from sparring.games.tankroyale.state import MOST_BOTS, TWIN_DUEL, Setup
from sparring.live.client import Voided
from sparring.live.tankroyale.link import CONTROLLER, Link, beside, connected

READY_SECONDS, SILENT_SECONDS = 10, 30
CLEARING_SECONDS = 1.2  # after a game, in which the server would wipe a new one
LOCKS = (
    *("ArenaWidth", "ArenaHeight", "MinNumberOfParticipants", "MaxNumberOfParticipants"),
    *("NumberOfRounds", "GunCoolingRate", "MaxInactivityTurns", "TurnTimeout", "ReadyTimeout"),
)
GAME_TYPES = {2: "1v1", TWIN_DUEL: "twinduel", MOST_BOTS: "melee"}  # by seats


def game_setup(setup: Setup, seats: int, rounds: int, turn_seconds: float) -> Message:
    return {
        "gameType": GAME_TYPES.get(seats, "custom"),
        "arenaWidth": int(setup.width),
        "arenaHeight": int(setup.height),
        "minNumberOfParticipants": seats,
        "numberOfRounds": rounds,
        "gunCoolingRate": setup.cooling,
        "maxInactivityTurns": int(setup.quiet_limit),
        "turnTimeout": round(turn_seconds * 1e6),
        "readyTimeout": READY_SECONDS * 10**6,
        "defaultTurnsPerSecond": 30,
        **{f"is{name}Locked": False for name in LOCKS},
    }


class Controller:
    def __init__(self, link: Link) -> None:
        self.link, self._free_at = link, 0.0
        self.bots: dict[str, Message] = {}  # that are connected, by session
        self._inbox: asyncio.Queue[Message] | None = None  # during a game

    async def listen(self) -> None:
        while message := await self.link.receive():
            if message["type"] == "BotListUpdate":
                self.bots = {bot["sessionId"]: bot for bot in message["bots"]}
            if self._inbox:
                self._inbox.put_nowait(message)

    async def wait_for(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = time.perf_counter() + seconds
        while not condition():
            if time.perf_counter() > deadline:
                return False
            await asyncio.sleep(0.02)
        return True

    async def play(
        self, setup: Message, sessions: Collection[str], follow: Callable[[Message], None]
    ) -> None:
        """`follow` gets each of the game's messages. A game that loses a bot is Voided."""
        await asyncio.sleep(self._free_at - time.perf_counter())
        names = {session: self.bots.get(session, {}).get("name") for session in sessions}
        self._require(names)
        places = [
            {key: self.bots[session][key] for key in ("host", "port")} for session in sessions
        ]
        self._inbox, running = asyncio.Queue(), False
        try:
            await self.link.send("StartGame", gameSetup=setup, botAddresses=places)
            started, running, paused = False, True, False
            while running:
                kind = (message := await self._next(None if paused else SILENT_SECONDS))["type"]
                self._require(names)
                if kind == "GameStartedEventForObserver":
                    started = {
                        each["sessionId"] for each in message["participants"]
                    } == names.keys()
                    if not started:
                        running = False
                        raise Voided("another controller started a game")
                paused = {
                    "GamePausedEventForObserver": True,
                    "GameResumedEventForObserver": False,
                }.get(kind, paused)
                if kind == "GameAbortedEvent":
                    running = False
                    raise Voided("the game was aborted" if started else "a bot did not get ready")
                if started:
                    running = kind != "GameEndedEventForObserver"
                    follow(message)
        finally:
            self._inbox, self._free_at = None, time.perf_counter() + CLEARING_SECONDS
            if running:
                with suppress(Voided):
                    await self.link.send("StopGame")

    async def _next(self, seconds: float | None) -> Message:
        assert self._inbox
        try:
            async with asyncio.timeout(seconds):
                return await self._inbox.get()
        except TimeoutError:
            raise Voided(f"the game stood still for {seconds} s") from None

    def _require(self, names: dict[str, str | None]) -> None:
        for session in names.keys() - self.bots.keys():
            raise Voided(f"the bot {names[session] or 'that was to play'!s:.60} left")


@asynccontextmanager
async def controlling(url: str, turns_a_second: int) -> AsyncIterator[Controller]:
    async with connected(url, CONTROLLER) as link:
        controller = Controller(link)
        first = await link.receive(SILENT_SECONDS)  # its list of bots, or a refusal
        controller.bots = {bot["sessionId"]: bot for bot in first.get("bots", ())}
        await link.send("ChangeTps", tps=turns_a_second)
        async with beside(controller.listen()):
            yield controller
