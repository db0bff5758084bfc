"""One match, played a decision at a time for a window: in the simulator, or in a world model.

Shapes: M matches (one), S seats, H action heads, L logits of all heads.
"""

import functools
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.core.progress import Progress, Stage
from sparring.core.source import EnvironmentConfig, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.games.controls import Hands
from sparring.games.interface import Game, Snapshot
from sparring.games.view import Fields
from sparring.model.imagination import Imagination
from sparring.model.networks.world_model import WorldModel
from sparring.replays.demonstrations import Demonstration, Destination
from sparring.replays.recorder import Recorder
from sparring.viewer.forecaster import Forecaster
from sparring.viewer.human.person import Person

HUMAN_NAME = "you"
FIRST_MATCH = 2  # matches take the maps in turn, and the first generated ones are the barest
KEPT_THOUGHTS = 20_000  # decisions that can be rewound to with their overlays


class Thought(NamedTuple):
    """What lay behind one seat's decision, as far as its player tells."""

    action_H: NDArray[Any]
    logits_L: Fields | None = None
    value: float | None = None


@dataclass(frozen=True)
class Fixture:
    """Who plays what. Team1 is the team of `seat`, which a person takes if there is one."""

    game: Game
    environment: EnvironmentConfig
    maps: Maps
    teams: tuple[Agent, Agent]
    human: bool
    model: WorldModel | None  # that predicts paths
    seed: int
    seat: int = 0
    demonstrations: Destination | None = None  # of the person's play in the simulator


class Episode(ABC):
    aims_freely = True  # as far as the controls do
    mean_return: float | None = None  # of the seats, so far, where rewards are known

    def __init__(self, fixture: Fixture, number: int) -> None:
        game, seats = fixture.game, fixture.environment.max_ships
        teams = game.teams(seats)
        self._sides = [int(team != teams[fixture.seat]) for team in teams]
        if fixture.human:  # so that a team1 with no other seat need not think
            self._sides[fixture.seat] = 1
        is_team1_MS = torch.tensor([self._sides]) == 0
        self._lineup = Lineup(game.spec, *fixture.teams, is_team1_MS, fixture.seed + number)
        config = SimulatorConfig(1, fixture.seed, first_match=FIRST_MATCH + number)
        self._env = game.vec_env(fixture.environment, fixture.maps, config)
        names = [fixture.teams[side].label for side in self._sides]
        if fixture.human:
            names[fixture.seat] = HUMAN_NAME
        self._recorder = Recorder(self._env, 0, names)
        self.replay = self._recorder.replay
        self.seconds = self._env.decisions * game.spec.decision_seconds  # at the most
        self.decisions, self._seen = 0, self._env.reset()
        self.thoughts: dict[int, list[Thought | None]] = {}  # by decision, and then by seat
        self._heard: dict[int, tuple[Tensor, Tensor | None]] = {}  # by side
        for side, agent in enumerate(fixture.teams):
            if agent.policy is not None:
                agent.policy.listener = functools.partial(self._hear, side)
        start = self._env.simulator.snapshot
        self.forecaster = fixture.model and Forecaster(fixture.model, game, fixture.maps, start)
        seated = self.replay, fixture.maps, fixture.seat, start, self._seen
        self.person = Person(*seated) if fixture.human else None
        self.demonstration: Demonstration | None = None

    def step(self, hands: Hands | None = None) -> None:
        """Play one decision, and add it to `replay`."""
        actions_MSH = self._lineup.act(self._seen, torch.tensor([self.decisions == 0]))
        actions_SH = actions_MSH[0].numpy().copy()
        thoughts = [self._thought(seat, action_H) for seat, action_H in enumerate(actions_SH)]
        person, rounded_H = self.person, None
        if person:
            chosen, exact = person.act(hands or Hands())
            actions_MSH[0, person.seat] = torch.tensor(chosen)
            thoughts[person.seat] = Thought(np.array(chosen))
            if exact and self.aims_freely:
                actions_MSH[0, person.seat, exact[0]], rounded_H = exact[1], chosen
        self.thoughts[self.decisions] = thoughts
        self.thoughts.pop(self.decisions - KEPT_THOUGHTS, None)
        self.decisions += 1
        snapshot = self._play(actions_MSH)
        if self.forecaster and self.replay.results is None:
            self.forecaster.see(self.replay.end, snapshot)
        if person:
            person.see(snapshot, self._seen)
        if person and self.demonstration:
            self.demonstration.note(rounded_H)
            if person.has_played:
                self.demonstration.save_soon()

    def close(self) -> Path | None:
        """Save the person's play. A match that they only watched would teach a bot to idle."""
        if not (self.demonstration and self.person and self.person.has_played):
            return None
        self.demonstration.save()
        return self.demonstration.path

    def play_out(self) -> Stage[None]:
        while self.replay.results is None:
            self.step()
            yield Progress(self.decisions, self._env.decisions)

    def warm_up(self) -> None:
        """Spend this match on compiling all that a step needs, so that no window waits for it."""
        self.step()
        if self.demonstration:
            with tempfile.TemporaryDirectory(prefix="sparring-") as folder:
                self.demonstration.path = Path(folder, self.demonstration.path.name)
                self.demonstration.save()
        if self.forecaster:
            self.forecaster.work()

    def _thought(self, seat: int, action_H: NDArray[Any]) -> Thought | None:
        if (heard := self._heard.get(self._sides[seat])) is None:
            return None  # a scripted player decides inside the simulator
        logits_MSL, values_MS = heard
        value = None if values_MS is None else float(values_MS[0, seat])
        return Thought(action_H, logits_MSL[0, seat].numpy(), value)

    def _hear(self, side: int, logits_MSL: Tensor, values_MS: Tensor | None) -> None:
        self._heard[side] = logits_MSL, values_MS

    @abstractmethod
    def _play(self, actions_MSH: Tensor) -> Snapshot: ...


class SimulatedEpisode(Episode):
    def __init__(self, fixture: Fixture, number: int) -> None:
        super().__init__(fixture, number)
        self._env.drivers.copy_(self._lineup.drivers_MS)
        if self.person:
            self._env.drivers[0, fixture.seat] = self.person.controls.driver
        if self.person and fixture.demonstrations:
            self.demonstration = Demonstration(self._env, fixture.seat, fixture.demonstrations)

    def _play(self, actions_MSH: Tensor) -> Snapshot:
        rewards_MS = self._env.step(actions_MSH).rewards
        self.mean_return = (self.mean_return or 0) + float(rewards_MS.mean())
        self._recorder.note()
        return self._env.simulator.snapshot


class ImaginedEpisode(Episode):
    """The simulator only places the players. Every agent must be a network."""

    aims_freely = False  # the model knows only the heads' choices

    def __init__(self, fixture: Fixture, number: int) -> None:
        super().__init__(fixture, number)
        assert fixture.model is not None
        start = self._env.simulator.snapshot
        self._imagination = Imagination.at(fixture.model, fixture.game, fixture.maps, start)
        self.replay.source = "world model"

    def _play(self, actions_MSH: Tensor) -> Snapshot:
        self._imagination.step(actions_MSH)
        self._seen = self._imagination.observation.named()
        snapshot, replay, old = self._imagination.snapshot, self.replay, self.replay.moments[-1]
        players_SF, view = snapshot.players[0].numpy(), replay.view
        scores_S = old.scores + view.kills(old.players, old.projectiles, players_SF)
        seconds = self.decisions * replay.game.spec.decision_seconds
        replay.add(seconds, players_SF, snapshot.projectiles[0], scores_S)

        standing = set(np.array(replay.teams)[view.alive(players_SF)].tolist())
        if len(standing) < min(len(set(replay.teams)), 2) and not view.respawns:
            replay.results = [1 if team in standing else -len(standing) for team in replay.teams]
        elif self.decisions >= self._env.decisions:
            replay.results = replay.standings() if view.respawns else [0] * len(replay.teams)
        return snapshot
