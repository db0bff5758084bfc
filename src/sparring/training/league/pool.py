"""A league's opponents, and which of them a generation meets."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sparring.agents.agent import Agent
from sparring.core.progress import State
from sparring.core.source import Source
from sparring.core.vec_env import EXTERNAL
from sparring.errors import Choice, SparringError, check_choice, check_range
from sparring.model.networks.policy import Policy
from sparring.training.ppo.config import PpoConfig
from sparring.training.ppo.rollout import ITSELF, Opponent

SELECTIONS = RANDOM, IN_TURN, HARDEST = "random", "in_turn", "hardest"
MAX_SEATS = 64
LEAST_PRIORITY = 1e-3  # so that opponents who never win can still share some matches


@dataclass
class ExploiterConfig:
    step_share: float = 0.0  # of PPO's steps, which they take; 0 trains none
    match_share: float = 0.25  # of the main agent's matches, beside the league's other shares
    lifetime: int = 1  # generations that one trains on for, unless it surely wins sooner

    def check(self) -> None:
        check_range("league.exploiters.step_share", self.step_share, 0, 0.9)
        check_range("league.exploiters.match_share", self.match_share, 0, 1000)
        check_range("league.exploiters.lifetime", self.lifetime, 1, 10_000)


@dataclass
class LeagueConfig:
    generations: int  # 0 is plain PPO
    pool_size: int  # the newest promoted generations that are kept as opponents
    at_once: int  # of the scripted levels, and of the generations, that one generation meets
    selection: Choice
    shares: dict[str, float]  # of the matches: self, scripted and generations
    curriculum: list[str] | None  # scripted levels, easy to hard; None is all of them
    advance_at: float  # the win rate against the hardest level so far at which the next joins
    enemies: list[int] | None  # the fewest and the most; None is as in the environment
    matches: int  # of a candidate against the best, and against the hardest level
    try_likeliest: bool = False  # a generation stops sampling its actions, if it then surely wins
    exploiters: ExploiterConfig = field(default_factory=ExploiterConfig)

    def check(self, game: Source, seats: int, ppo: PpoConfig) -> None:
        check_range("league.generations", self.generations, 0, 10_000)
        check_range("league.pool_size", self.pool_size, 1, 100)
        check_range("league.at_once", self.at_once, 1, 100)
        check_choice("league.selection", self.selection, SELECTIONS)
        for name, share in self.shares.items():
            check_range(f"league.shares.{name}", share, 0, 1000)
        self.exploiters.check()
        if self.exploiters.step_share and not self.generations:
            raise SparringError("league.exploiters.step_share needs league.generations above 0")
        if self.generations and not game.has_winner(seats):
            raise SparringError(
                f"league.generations needs rivals, and game={game.spec.name} has none"
            )
        levels = self.levels(game)
        if not self.shares["self"] + self.shares["scripted"] * bool(game.spec.scripted):
            raise SparringError("league.shares needs self or scripted above 0, to begin with")
        for level in levels:
            check_choice("league.curriculum", level, game.spec.scripted)
        if (game.spec.scripted and not levels) or len(set(levels)) < len(levels):
            raise SparringError("league.curriculum must list one level or more, with no repeat")
        check_range("league.advance_at", self.advance_at, 0, 1)
        check_range("league.matches", self.matches, 8, 10**6)
        sizes = len(self.seats(game, 0))
        if self.generations and ppo.matches < sizes * ppo.minibatches:
            raise SparringError(
                f"league.enemies={self.enemies} needs train.rl.matches={sizes * ppo.minibatches} "
                "or more: one for each size of match in each minibatch"
            )

    def levels(self, game: Source) -> list[str]:
        given = game.spec.scripted if self.curriculum is None else self.curriculum
        return [str(level).lower() for level in given]

    def seats(self, game: Source, default: int) -> list[int]:
        """For each number of enemies, the largest match in which the first team has that many."""
        if self.enemies is None:
            return [default]
        if [type(count) for count in self.enemies] != [int, int] or self.enemies[0] > self.enemies[
            1
        ]:
            raise SparringError("league.enemies must be [fewest,most], as in [1,3]")
        by_enemies = {n - game.teams(n).count(0): n for n in range(2, MAX_SEATS + 1)}
        for count in self.enemies:
            check_range("league.enemies", count, min(by_enemies), max(by_enemies))
        return [n for count, n in by_enemies.items() if self.enemies[0] <= count <= self.enemies[1]]


class FrozenPool:
    """Copies of the newest policies that were added, by name and oldest first."""

    def __init__(self, size: int) -> None:
        self._size, self.policies = size, dict[str, Policy]()

    @property
    def newest(self) -> Policy:
        return list(self.policies.values())[-1]

    def add(self, name: str, policy: Policy) -> None:
        self.policies[name] = copy.deepcopy(policy)
        self.policies = dict(list(self.policies.items())[-self._size :])

    def agents(self) -> list[Agent]:
        return [Agent(name, EXTERNAL, policy) for name, policy in self.policies.items()]

    def state(self) -> State:
        return {
            "pool": [[name, policy.state_dict()] for name, policy in self.policies.items()],
            "likeliest": [name for name, policy in self.policies.items() if not policy.sample],
        }

    def load(self, state: State, like: Policy) -> None:
        self.policies = {}
        for name, weights in state["pool"]:
            self.add(name, like)
            self.newest.load_state_dict(weights)
            self.newest.sample = name not in state.get("likeliest", ())


def choose_opponents(
    config: LeagueConfig,
    levels: Sequence[Agent],
    generations: Sequence[Agent],
    win_rates: Mapping[str, float],
    seed: int,
    number: int,
    exploiters: Sequence[Agent] = (),
) -> list[Opponent]:
    """For generation `number`. `win_rates` are the learner's, against each opponent."""
    rng, mix = np.random.default_rng([seed, number]), [Opponent(ITSELF, config.shares["self"])]
    for share, agents in (
        (config.shares["scripted"], levels),
        (config.shares["generations"], generations),
        (config.exploiters.match_share, exploiters),
    ):
        count, priorities = min(config.at_once, len(agents)), np.ones(len(agents))
        if config.selection == HARDEST:
            losing = [1 - win_rates[agent.name] for agent in agents]
            priorities = np.square(losing) + LEAST_PRIORITY
        if config.selection == IN_TURN or not agents:
            chosen = (number * count + np.arange(count)) % max(len(agents), 1)
        else:
            chosen = rng.choice(len(agents), count, False, priorities / priorities.sum())
        for index in sorted(chosen.tolist()):
            part = float(priorities[index] / priorities[chosen].sum())
            mix.append(Opponent(agents[index], share * part))
    return [opponent for opponent in mix if opponent.share]
