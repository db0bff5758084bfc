"""A series of rounds on a server, in games as long as the official ranking's."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

import numpy as np

from sparring.core.progress import Progress
from sparring.errors import SparringError
from sparring.evaluation.results import MatchResult
from sparring.games.interface import Game
from sparring.games.tankroyale.arena import Message
from sparring.games.tankroyale.bot.controls import decides
from sparring.games.tankroyale.maps import document
from sparring.games.tankroyale.remote import Camera
from sparring.games.tankroyale.state import TURNS_A_SECOND, Setup
from sparring.live.client import Voided, retried
from sparring.live.interface import LiveConfig, LiveReport
from sparring.live.pilot import MOST_LATE, Late
from sparring.live.tankroyale.controller import Controller, controlling, game_setup
from sparring.live.tankroyale.entrants import Side, seat
from sparring.live.tankroyale.link import understood
from sparring.live.tankroyale.player import Player
from sparring.live.tankroyale.standings import Standings, result_of
from sparring.replays.replay import Keeper, Replay

GAME_ROUNDS, SHORT_ROUND = 35, 100  # the second is in turns
LONGEST_TURN_SECONDS = 10.0


@dataclass
class Series:
    game: Game
    url: str
    setup: Setup
    sides: Sequence[Side]  # results are the first's
    rounds: int
    settings: LiveConfig
    keeper: Keeper | None

    def __post_init__(self) -> None:
        self._players = [bot for side in self.sides for bot in side if isinstance(bot, Player)]
        self._results: list[MatchResult] = []
        self._playing: _Game | None = None
        self._turn_seconds, self._server = self.settings.turn_seconds, ""
        self._voided = self._voided_late = self._turns = self._skipped = self._shown = 0
        if self.keeper:
            Camera(self.setup, [], [0, 1]).look([], [])  # which compiles

    async def play(self) -> LiveReport:
        while len(self._results) < self.rounds:
            await retried(
                self._sit, f"live.url={self.url}: a game", "check the server and the bots"
            )
        late = self._skipped / max(self._turns, 1)
        return LiveReport(self._server, self._results, self._voided, late, self._voided_late)

    def progress(self) -> Progress:
        playing = self._playing
        self._shown = max(
            self._shown, len(self._results) + (len(playing.results) if playing else 0)
        )
        return Progress(min(self._shown, self.rounds), self.rounds)

    async def _sit(self) -> None:
        """Get everybody connected, and play. After a game that counts, a loss is a first one."""
        before = len(self._results)
        try:
            async with AsyncExitStack() as stack:
                controller = await stack.enter_async_context(
                    controlling(self.url, self.settings.turns_a_second)
                )
                self._server = controller.link.server
                sessions = await seat(self.sides, controller, stack)
                while len(self._results) < self.rounds:
                    await self._play_game(controller, sessions)
        except Voided:
            self._voided += len(self._playing.results) + 1 if self._playing else 0
            self._playing = None
            if len(self._results) == before:
                raise

    async def _play_game(self, controller: Controller, sessions: list[list[str]]) -> None:
        """If Sparring's own bots skip too many turns, it is void, and turns get longer."""
        done, everyone = len(self._results), [each for side in sessions for each in side]
        kept = self.keeper.matches - done if self.keeper else 0
        game = self._playing = _Game(self.game, self.url, self._server, sessions[0][0], kept)
        rounds = min(GAME_ROUNDS, self.rounds - done)

        def follow(message: Message) -> None:
            game.follow(message)
            if message["type"] == "RoundEndedEventForObserver":
                least = (rounds - len(game.results)) * SHORT_ROUND
                if any(each.skipped > MOST_LATE * (each.turns + least) for each in self._players):
                    raise Late

        try:
            setup = game_setup(self.setup, len(everyone), rounds, self._turn_seconds)
            await controller.play(setup, everyone, follow)
        except Late:
            self._playing, self._turn_seconds = None, 4 * self._turn_seconds
            self._voided_late += len(game.results)
            if self._turn_seconds > LONGEST_TURN_SECONDS:
                raise SparringError(
                    f"Sparring's bot skips over {MOST_LATE:.0%} of its turns on {self.url}, "
                    "however long they are: free some CPU, or use mode=evaluate"
                ) from None
            return
        self._playing = None
        self._results += game.results
        self._turns += sum(each.turns for each in self._players)
        self._skipped += sum(each.skipped for each in self._players)
        for replay in game.replays if self.keeper else ():
            assert self.keeper
            self.keeper.keep(replay)


class _Game:
    """Follows one game, for the side of the bot with this session."""

    def __init__(self, game: Game, url: str, server: str, session: str, kept: int) -> None:
        self._game, self._url, self._server, self._session, self._kept = (
            game,
            url,
            server,
            session,
            kept,
        )
        self.results: list[MatchResult] = []
        self.replays: list[Replay] = []

    def follow(self, message: Message) -> None:
        with understood(self._url):
            if message["type"] == "GameStartedEventForObserver":
                self._standings = Standings(message)
            elif message["type"] == "TickEventForObserver" and len(self.results) < self._kept:
                self._record(message)
            elif message["type"] == "RoundEndedEventForObserver":
                self._end_round(self._standings.scores(message))

    def _record(self, tick: Message) -> None:
        standings, turn = self._standings, tick["turnNumber"]
        if turn == 1:
            # In the order in which the game's own teams have their seats.
            usual = self._game.teams(len(standings.ids))
            by_team = sorted(range(len(usual)), key=standings.teams.__getitem__)
            self._order = [by_team[at] for at in np.argsort(np.argsort(usual, kind="stable"))]
            players = [standings.players[at] for at in self._order]
            self._camera = Camera(standings.setup, [each.id for each in players], usual)
            names = [each.name for each in players]
            self.replays.append(Replay(self._game, document(standings.setup), names, self._server))
        if decides(turn) or any(state["energy"] < 0 for state in tick["botStates"]):
            camera = self._camera
            camera.look(tick["botStates"], tick["bulletStates"])
            moment = camera.players_SF, camera.projectiles_AF, np.zeros(len(self._order))
            self.replays[-1].add((turn - 1) / TURNS_A_SECOND, *moment)

    def _end_round(self, scores: list[int]) -> None:
        teams = self._standings.teams
        if len(self.results) < self._kept:  # the server tells scores only now, and by team
            replay, seated = self.replays[-1], [teams[at] for at in self._order]
            replay.moments[-1].scores[:] = [scores[team] // seated.count(team) for team in seated]
            replay.results = [result_of(scores, team) for team in seated]
        own = teams[self._standings.sessions.index(self._session)]
        self.results.append(
            MatchResult(result_of(scores, own), scores[own], sum(scores) - scores[own])
        )
