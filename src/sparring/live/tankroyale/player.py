"""One of Sparring's agents as a bot on a server. It knows only what its own connection tells it."""

import asyncio
import itertools
from collections import defaultdict

import torch

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.core.devices import CPU
from sparring.games.interface import GameObservation
from sparring.games.tankroyale.arena import Message, setup_of
from sparring.games.tankroyale.bot.controls import decides
from sparring.games.tankroyale.events import to_rows
from sparring.games.tankroyale.remote import Crew
from sparring.games.tankroyale.spec import SPEC
from sparring.games.tankroyale.state import Setup
from sparring.live.tankroyale.link import Link, beside, understood


class Player:
    """Compiles and warms up when it is made, so that no turn waits for that."""

    def __init__(self, agent: Agent, seed: int) -> None:
        self.agent, self._seeds = agent, itertools.count(seed % 2**40 << 20)
        self._lineup = Lineup(SPEC, agent, agent, torch.ones(1, 1, dtype=torch.bool), seed)
        seen = GameObservation.zeros(SPEC, 1, 1, CPU.device)
        seen.tokens.fill_(1)
        self._seen, self._crew = seen.named(), Crew(Setup(), [0, 1], [0])
        self._decide(first=True)
        self._game: Message = {}
        self._intent: Message = {}
        self.turns = self.skipped = 0  # in this game

    async def play(self, link: Link) -> None:
        """Until it is cancelled. Of ticks that have piled up, only the newest is answered."""
        due = asyncio.Event()

        async def answer() -> None:
            while await due.wait():
                due.clear()
                await link.send("BotIntent", **self._intent)

        async with beside(answer()):
            while message := await link.receive():
                if message["type"] == "TickEventForBot":
                    with understood(link.url):
                        self._intent = self.answer(message)
                    due.set()
                elif message["type"] == "SkippedTurnEvent":
                    self.skipped += 1
                elif message["type"] == "GameStartedEventForBot":
                    self.join(message)
                    await link.send("BotReady")

    def join(self, game: Message) -> None:
        self._game, self.turns, self.skipped = game, 0, 0

    def answer(self, tick: Message) -> Message:
        turn, state = tick["turnNumber"], tick["botState"]
        if turn == 1:
            friends = [self._game["myId"], *self._game.get("teammateIds", ())]
            teams = [0] * len(friends) + [1] * min(state["enemyCount"], 1000)
            setup, last = setup_of(self._game["gameSetup"]), len(teams) - 1
            self._crew = Crew(setup, teams, [0], self.agent.driver, next(self._seeds))
            # Ids need not be in a row, so an enemy gets its seat when it is first heard of.
            self._seats: dict[int, int] = defaultdict(lambda: min(len(self._seats), last))
            self._seats.update(zip(friends, itertools.count()))
        self.turns += 1
        self._crew.hear(turn, {0: (state, to_rows(tick["events"], self._seats))})
        if decides(turn):
            self._decide(first=turn == 1)
        return self._crew.answer(decides(turn))[0]

    def _decide(self, first: bool) -> None:
        if self._lineup.needs_observations:
            self._seen["private"].copy_(self._crew.features_BF)
            self._crew.choices_BH.copy_(self._lineup.act(self._seen, torch.tensor([first]))[0])
