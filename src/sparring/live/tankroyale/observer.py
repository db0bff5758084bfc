"""Watches whatever a server plays, and hands over each round that it saw whole."""

import logging
import queue
from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

from sparring.data.layout import Rows
from sparring.errors import SparringError, TemporaryError
from sparring.games.interface import Game
from sparring.games.tankroyale.arena import Message
from sparring.live.client import Voided
from sparring.live.event_loop import in_background
from sparring.live.tankroyale.link import OBSERVER, connected, understood
from sparring.live.tankroyale.recording import rows_of
from sparring.live.tankroyale.standings import Standings

MOST_TURNS = 100_000  # of a round that is kept


class _Round(NamedTuple):
    standings: Standings
    ticks: list[Message]
    scores: list[int]


def watch(game: Game, url: str, seats: int) -> Generator[tuple[str, Rows] | None, None, None]:
    """As `Wire.watch`."""
    rounds: queue.SimpleQueue[_Round] = queue.SimpleQueue()

    def recorded() -> Generator[tuple[str, Rows], None, None]:
        while not rounds.empty():
            with understood(url):
                found = list(rows_of(game, *rounds.get(), seats))
            yield from found

    try:
        with closing(in_background(lambda: _listen(url, rounds))) as stage:
            for _ in stage:
                yield from recorded()
                yield None
    except (Voided, SparringError) as error:
        yield from recorded()
        if isinstance(error, SparringError):
            raise
        raise TemporaryError(f"live.url={url}: {error}") from None


async def _listen(url: str, rounds: queue.SimpleQueue[_Round]) -> None:
    """A game that is under way is passed over, since the server does not tell its settings."""
    standings: Standings | None = None
    ticks: list[Message] = []
    async with connected(url, OBSERVER) as link:
        while message := await link.receive():
            with understood(url):
                if (kind := message["type"]) == "GameStartedEventForObserver":
                    standings, ticks = None, []
                    try:
                        standings = Standings(message)
                    except ValueError as error:
                        logging.getLogger(__name__).warning("a game is not recorded: %s", error)
                elif (
                    standings and kind == "BotListUpdate"
                ):  # a bot that left repeats its last intent
                    here = {bot["sessionId"] for bot in message["bots"]}
                    standings = standings if here >= {*standings.sessions} else None
                elif standings and kind == "TickEventForObserver" and len(ticks) < MOST_TURNS:
                    ticks.append(message)
                elif standings and kind == "RoundEndedEventForObserver":
                    scores, turns = standings.scores(message), range(1, message["turnNumber"] + 1)
                    if len(turns) == len(ticks) and [t["turnNumber"] for t in ticks] == list(turns):
                        rounds.put(_Round(standings, ticks, scores))
                    ticks = []
