"""One game on the embedded server: its rounds, its clock, and what each side is told."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from sparring.core.files import is_number
from sparring.games.tankroyale import state as s
from sparring.games.tankroyale.arena import Arena, Message, Player, score_report, setup_of, teams_of
from sparring.games.tankroyale.bot import terms as t
from sparring.live.tankroyale.server.member import Member

MOST_BOTS, TEAM_MESSAGES, TEAM_MESSAGE_LENGTH = 32, 5, 4096
COLOURS = tuple(
    f"{part}Color" for part in ("body", "turret", "radar", "bullet", "scan", "tracks", "gun")
)
PLACES = ("firstPlaces", "secondPlaces", "thirdPlaces")


class Battle:
    def __init__(
        self, setup: Message, bots: list[Member], tell: Callable[..., None], stepped: bool
    ) -> None:
        """Raises ValueError for a game that it cannot play. `tell` reaches every observer."""
        if not 2 <= len(bots) <= MOST_BOTS:
            raise ValueError(f"a game has 2 to {MOST_BOTS} bots")
        self._setup, self._bots, self._tell, self._stepped = setup, bots, tell, stepped
        self._rounds = int(setup["numberOfRounds"])
        self._timeout, self._ready_timeout = (
            int(setup[k]) / 1e6 for k in ("turnTimeout", "readyTimeout")
        )
        players = [
            Player(number, bot.handshake.get("teamId"), bool(bot.handshake.get("isDroid")))
            for number, bot in enumerate(bots, 1)
        ]
        self._arena, self._teams = Arena(setup_of(setup), players), teams_of(players)
        self._totals, self._places = (
            np.zeros_like(self._arena.scores),
            np.zeros((len(bots), len(PLACES)), int),
        )
        self._intents: dict[int, Message] = {}  # by seat, for the coming turn
        self._colours: list[Message] = [{} for _ in bots]
        self._awaited, self._gone = set(range(len(bots))), set[int]()
        self._answered, self._going = asyncio.Event(), asyncio.Event()
        self._going.set()
        self._period, self._begun = 0.0, False

    def pace(self, turns_a_second: int) -> None:
        self._period = 1 / turns_a_second if turns_a_second > 0 else 0.0

    def obey(self, kind: str) -> None:
        if kind == "PauseGame":
            self._pause("pause")
        elif kind in ("ResumeGame", "NextTurn"):
            self._stepped = kind == "NextTurn"
            self._going.set()
            if not self._stepped:
                self._tell("GameResumedEventForObserver")

    def hear(self, bot: Member, kind: str, message: Message) -> None:
        if bot not in self._bots or kind != ("BotIntent" if self._begun else "BotReady"):
            return
        seat = self._bots.index(bot)
        if self._begun:
            given = {key: value for key, value in message.items() if value is not None}
            for name in given.keys() & {*t.INTENT}:
                if not (is_number(given[name]) or isinstance(given[name], bool)):
                    raise ValueError(f"{name} is not a finite number")
            notes = given.get("teamMessages", [])[:TEAM_MESSAGES]
            given["teamMessages"] = [n for n in notes if len(n["message"]) <= TEAM_MESSAGE_LENGTH]
            self._intents[seat] = self._intents.get(seat, {}) | given
        self._stop_waiting_for(seat)

    def lose(self, bot: Member) -> None:
        """It stays in the arena, with its last intent."""
        if bot in self._bots:
            self._gone.add(seat := self._bots.index(bot))
            self._stop_waiting_for(seat)

    async def play(self) -> None:
        for seat, bot in enumerate(self._bots):
            own = {"myId": seat + 1, "teammateIds": [mate + 1 for mate in self._mates(seat)]}
            bot.send("GameStartedEventForBot", **own, gameSetup=self._setup)
        await self._wait(self._ready_timeout)
        if self._awaited or self._gone:
            self._tell("GameAbortedEvent")
            return
        entries = [{"id": number} | bot.listing() for number, bot in enumerate(self._bots, 1)]
        self._tell("GameStartedEventForObserver", gameSetup=self._setup, participants=entries)
        self._begun = True
        for number in range(1, self._rounds + 1):
            if not await self._play_round(number):
                self._tell("GameAbortedEvent")
                return
        self._report("GameEndedEvent", numberOfRounds=self._rounds)

    async def _play_round(self, number: int) -> bool:
        """Whether anybody was left to finish it."""
        arena = self._arena
        arena.start(secrets.randbits(62))
        for send in (self._tell, *(bot.send for bot in self._bots)):
            send("RoundStartedEvent", roundNumber=number)
        self._intents = {}
        while len(self._gone) < len(self._bots):
            began = time.perf_counter()
            self._send_ticks(number)
            if arena.is_over:
                totals_S = arena.scores.sum(axis=1)
                ranks_S = (totals_S[:, None] < totals_S).sum(axis=1)
                self._places += (ranks_S[:, None] == np.arange(len(PLACES))) & totals_S.any()
                self._totals += arena.scores
                self._report("RoundEndedEvent", roundNumber=number, turnNumber=arena.turn)
            if self._stepped:
                self._pause("debug_step")
            await self._wait(0 if self._stepped else self._timeout)
            await self._going.wait()
            await asyncio.sleep(began + self._period - time.perf_counter())
            if arena.is_over:
                return True
            for seat in self._awaited:
                self._bots[seat].send("SkippedTurnEvent", turnNumber=arena.turn)
            for seat, intent in self._intents.items():
                arena.intend(seat, intent)
                self._colours[seat] |= {key: intent[key] for key in COLOURS if key in intent}
            arena.step()
        return False

    def _send_ticks(self, number: int) -> None:
        arena, mail = self._arena, defaultdict[int, list[Message]](list)
        for seat, intent in self._intents.items():
            for note in intent["teamMessages"]:
                event = {"type": "TeamMessageEvent", "turnNumber": arena.turn, "senderId": seat + 1}
                for mate in self._mates(seat):
                    if note.get("receiverId") in (None, mate + 1):
                        mail[mate].append(
                            event | {key: note.get(key) for key in ("message", "messageType")}
                        )
        stamp, bullets, events = (
            {"roundNumber": number, "turnNumber": arena.turn},
            arena.bullets(),
            arena.events(),
        )
        shown, self._intents, self._awaited = [], {}, set()
        for seat, state in arena.states().items():
            bot, own = self._bots[seat], arena.events_for(seat, events) + mail[seat]
            state |= {
                "isDroid": arena.players[seat].droid,
                "isDebuggingEnabled": False,
            } | self._colours[seat]
            shown.append(
                {"id": seat + 1, "sessionId": bot.session, "name": bot.handshake["name"]} | state
            )
            if (alive := arena.world.bots[seat, s.PRESENT]) or own:
                flying = [each for each in bullets if each["ownerId"] == seat + 1]
                bot.send(
                    "TickEventForBot", **stamp, botState=state, bulletStates=flying, events=own
                )
            self._awaited |= {seat} - self._gone if alive else set()
        self._tell(
            "TickEventForObserver", **stamp, botStates=shown, bulletStates=bullets, events=events
        )

    def _report(self, kind: str, **fields: int) -> None:
        """Running totals: each bot's own, and for observers each team's."""

        def row(seats: list[int], rivals: list[list[int]]) -> Message:
            total = self._totals[seats].sum()
            rank = 1 + sum(bool(self._totals[each].sum() > total) for each in rivals)
            places = dict(zip(PLACES, self._places[seats].sum(axis=0).tolist(), strict=True))
            return {"rank": rank} | score_report(self._totals[seats].sum(axis=0)) | places

        alone = [[seat] for seat in range(len(self._bots))]
        for bot, seats in zip(self._bots, alone, strict=True):
            bot.send(f"{kind}ForBot", **fields, results=row(seats, alone))
        teams = [[seat, *self._mates(seat)] for seat in map(self._teams.index, set(self._teams))]
        rows = []
        for seats in teams:
            said, team = self._bots[seats[0]].handshake, self._arena.players[seats[0]].team
            keys = ("name", "version") if team is None else ("teamName", "teamVersion")
            who = {"id": seats[0] + 1 if team is None else team, "isTeam": team is not None}
            rows.append(
                who | {"name": said.get(keys[0]), "version": said.get(keys[1])} | row(seats, teams)
            )
        self._tell(
            f"{kind}ForObserver", **fields, results=sorted(rows, key=lambda each: each["rank"])
        )

    def _mates(self, seat: int) -> list[int]:
        return [
            at for at, team in enumerate(self._teams) if team == self._teams[seat] and at != seat
        ]

    def _pause(self, cause: str) -> None:
        self._going.clear()
        self._tell("GamePausedEventForObserver", pauseCause=cause)

    def _stop_waiting_for(self, seat: int) -> None:
        self._awaited.discard(seat)
        if not self._awaited:
            self._answered.set()

    async def _wait(self, seconds: float) -> None:
        self._answered.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds if self._awaited else 0):
                await self._answered.wait()
