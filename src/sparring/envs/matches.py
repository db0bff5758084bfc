"""The matches behind every kind of environment: who plays, what ends them, and their pictures.

A match that ends stands still in what it shows, until it is restarted.

Shapes: M matches, S seats, P of them that agents play, N = M * P, H action heads.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch

from sparring.agents.agent import Agent, load_agent
from sparring.agents.lineup import Seated
from sparring.core.files import user_path
from sparring.core.memory import SUGGESTED_SHARE, host_bytes
from sparring.core.vec_env import EXPERT, SimulatorConfig
from sparring.envs.actions import CONTINUOUS, Actions
from sparring.envs.copies import Shared, restore, saved
from sparring.envs.grid import Grid
from sparring.envs.misuse import ResetNeeded
from sparring.envs.observations import (
    FLAT,
    FULL,
    TOKENS,
    Array,
    Flat,
    MatchStates,
    Observer,
    Seen,
    Tokens,
)
from sparring.envs.pictures import Pictures
from sparring.envs.rewards import RewardStep, reward_weights, users_rewards
from sparring.envs.settings import RGB_ARRAY, Settings, check_number, check_type
from sparring.errors import SparringError
from sparring.games.interface import FINISHED, Game, GameObservation
from sparring.games.registry import load_game
from sparring.games.simulator import FREE_AIM, KernelSimulator
from sparring.training.ppo.config import GAME

MAX_MATCHES, MAX_SEED = 1 << 16, (1 << 62) - 1
STREAM = 1 << 48  # the simulator's seed, which no mode's is. The user's numbers the matches.
DEATH = "death"  # the reward term that counts them
REBUILT = ("_simulator", "_neural", "_rng", "_outcome", "_live")  # by a copy


class MatchesStep(NamedTuple):
    """New arrays."""

    rewards: Array  # (M, P) float32
    terminated: Array  # (M,) bool
    truncated: Array  # (M,) bool
    scores: dict[str, Array]  # each (M, P) int32


class Matches:
    def __init__(
        self, game: str, count: int, arguments: Mapping[str, Any], many_agents: bool = False
    ) -> None:
        """The first seat is an agent's. With `many_agents`, so is each that no setting fills."""
        check_type("game", game, (str,), "a name")
        check_number("num_envs", count, 1, MAX_MATCHES)
        rules, self.count = load_game(game), int(count)
        self.settings = settings = Settings.read(rules, arguments)
        spec, environment = rules.spec, settings.environment
        if settings.max_deaths and DEATH not in spec.reward_terms:
            raise SparringError(f"max_deaths needs the reward term {DEATH}, which {game} lacks")
        reward = settings.reward
        self._weights = {} if callable(reward) else reward_weights(rules, reward)
        self.actions = Actions(spec, settings.action)
        others = self._seat_players(rules, many_agents)
        maps = rules.maps(environment, settings.map_seed, settings.held_out)
        self._shared = Shared(rules, maps, others)
        self.observer = self._choose_observer()
        self._check_memory()
        seated = enumerate(self._names)
        names = [others[name].label if name else agent_name(seat) for seat, name in seated]
        self._pictures = Pictures(self._shared, names) if settings.render_mode else None
        self.has_winner = rules.has_winner(environment.max_ships)
        self._decisions = self.game.match_decisions(environment)
        self.started = False

    @property
    def game(self) -> Game:
        return self._shared.game

    def __getstate__(self) -> tuple[dict[str, Any], list[Array] | None]:
        own = {name: value for name, value in vars(self).items() if name not in REBUILT}
        return own, saved(self._tensors(), self._rng) if self.started else None

    def __setstate__(self, state: tuple[dict[str, Any], list[Array] | None]) -> None:
        own, arrays = state
        vars(self).update(own)
        if arrays is not None:
            self._build()
            restore(self._tensors(), self._rng, arrays)

    def _tensors(self) -> list[torch.Tensor]:
        states = [part for seated in self._neural for part in seated.state]
        return self._simulator.tensors() + states

    def metadata(self) -> dict[str, Any]:
        return {"render_modes": [RGB_ARRAY], "render_fps": 1 / self.game.spec.decision_seconds}

    def _seat_players(self, game: Game, many_agents: bool) -> dict[str, Agent]:
        """Returns the agents that the settings name."""
        settings, spec = self.settings, game.spec
        names = {"opponent": settings.opponent, "teammate": settings.teammate}
        if not many_agents and settings.environment.max_ships > 1:
            weak = next((name for name in ("chaser", EXPERT) if name in spec.scripted), "random")
            names["opponent"] = weak if settings.opponent is None else settings.opponent
            if settings.teammate is None:
                names["teammate"] = names["opponent"]
        teams = game.teams(settings.environment.max_ships)
        roles = ["teammate" if team == teams[0] else "opponent" for team in teams]
        self._names = [None, *(names[role] for role in roles[1:])]
        others: dict[str, Agent] = {}
        for key, name in names.items():
            if name is not None and name not in others:
                others[name] = load_agent(name, spec, user_path(settings.out), key=key)
        self.seats = [seat for seat, name in enumerate(self._names) if name is None]
        return others

    def _choose_observer(self) -> Observer:
        settings, seats = self.settings, len(self._names)
        if settings.observation == FLAT:
            return Flat(self.game.spec)
        if settings.observation in (TOKENS, FULL):
            return Tokens(self.game.spec, seats, settings.observation == FULL)
        return Grid(self.game, self._shared.maps, seats, settings.grid_size)

    def _check_memory(self) -> None:
        """A match holds two observations, and state that is smaller than a third."""
        like = GameObservation.zeros(self.game.spec, 1, len(self._names), torch.device("meta"))
        # A batched space has two bounds and two flags for each number, beside the number itself.
        shown = 5 * math.prod(self.observer.space().shape or ())
        each = 3 * sum(part.nbytes for part in like) + shown
        if self.count > (most := host_bytes() // each):
            fitting = int(SUGGESTED_SHARE * most)
            raise SparringError(f"num_envs={self.count} needs too much memory: {fitting} would fit")

    def start(self, seed: int) -> None:
        """Match `m` is the one that the seed `seed + m` gives alone."""
        self._first_match = seed & MAX_SEED
        self._build()
        self._map_ids_M = self._live.map_ids.copy()
        self._ages_M = np.zeros(self.count, np.int32)
        self._deaths_MP = np.zeros((self.count, len(self.seats)), np.int32)
        self.ended_M = np.zeros(self.count, bool)  # and not yet restarted
        self._finished_M = np.zeros(self.count, bool)  # of those, the ones that the game ended
        self.started = True

    def _build(self) -> None:
        spec, environment = self.game.spec, self.settings.environment
        # The limit is kept here. The kernel would restart a match before it could be shown.
        seconds = environment.match_seconds + 3 * spec.decision_seconds
        config = SimulatorConfig(self.count, STREAM, first_match=self._first_match)
        longer = replace(environment, match_seconds=seconds)
        simulator = self.game.simulator(longer, self._shared.maps, config)
        if not isinstance(simulator, KernelSimulator):
            raise SparringError(f"{spec.name} has no environment: it needs a KernelSimulator")
        self._simulator, self._neural = simulator, []
        self._aim_head = simulator.aim_head if self.actions.form == CONTINUOUS else None
        if self._aim_head is not None:
            simulator.drivers.numpy()[:, self.seats] = FREE_AIM
        for name, agent in self._shared.agents.items():
            theirs_S = torch.tensor([each == name for each in self._names])
            simulator.drivers.numpy()[:, theirs_S.numpy()] = agent.driver
            if agent.policy is not None:
                self._neural.append(Seated(agent.policy, theirs_S.repeat(self.count, 1)))
        self._rng = torch.Generator().manual_seed(self._first_match)
        self._outcome = {name: part.numpy() for name, part in simulator.outcome._asdict().items()}
        players, projectiles, _, map_ids = simulator.snapshot
        parts = (*simulator.observation, players, projectiles, map_ids)
        self._live = MatchStates(*(part.numpy() for part in parts))

    def reset(self, seed: int | None, rng: np.random.Generator) -> None:
        """With no seed, the matches' random numbers run on, or else start from `rng`."""
        if seed is None and self.started:
            self.restart(np.ones(self.count, bool))
        else:
            self.start(int(rng.integers(MAX_SEED)) if seed is None else seed)

    def restart(self, matches_M: Array) -> None:
        self._simulator.restart(matches_M)
        self._map_ids_M[matches_M] = self._live.map_ids[matches_M]
        for counts in (self._ages_M, self._deaths_MP, self.ended_M, self._finished_M):
            counts[matches_M] = 0

    def require_start(self, call: str) -> None:
        if not self.started:
            raise ResetNeeded(f"call reset() before {call}()")

    def require_running(self, reset: str = "reset()") -> None:
        self.require_start("step")
        if self.ended_M.any():
            raise ResetNeeded(f"an episode has ended: call {reset} before step()")

    def step(self, checked_MP: Array) -> MatchesStep:
        """Take actions that passed `checked_actions`. A match that had ended restarts instead."""
        simulator, outcome, settings = self._simulator, self._outcome, self.settings
        for seated in self._neural:
            first_M = torch.from_numpy(self._ages_M == 0)
            seated.act(simulator.observation.named(), first_M, self._rng, simulator.outcome.actions)
        choices_MPH = self.actions.choices(checked_MP, self._aim_head)
        for place, seat in enumerate(self.seats):
            outcome["actions"][:, seat] = choices_MPH[:, place]
        simulator.step()
        self._ages_M += 1

        self._finished_M = outcome["ended"] == FINISHED
        if self._finished_M.any():  # the kernel has begun the next match, which nobody will play
            for live, last in zip(self._live, simulator.last_observation, strict=False):
                live[self._finished_M] = last.numpy()[self._finished_M]
        scores = {"kills": self._own(outcome["kills"])}
        if self.has_winner:
            scores["result"] = self._own(outcome["results"])
        if DEATH in self.game.spec.reward_terms:
            self._deaths_MP += self._term(DEATH).astype(np.int32)
            scores["deaths"] = self._deaths_MP.copy()
        terminated_M = self._finished_M.copy()
        for name, limit in (("kills", settings.max_kills), ("deaths", settings.max_deaths)):
            if limit is not None:
                terminated_M |= (scores[name] >= limit).any(axis=1)
        truncated_M = (self._ages_M >= self._decisions) & ~terminated_M
        void_M = self.ended_M
        rewards_MP = self._rewards(terminated_M | truncated_M | void_M)
        if void_M.any():
            for values in (rewards_MP, terminated_M, truncated_M, *scores.values()):
                values[void_M] = 0
            self.restart(void_M.copy())
        self.ended_M = terminated_M | truncated_M
        return MatchesStep(rewards_MP, terminated_M, truncated_M, scores)

    def _own(self, values_MS: Array) -> Array:
        return values_MS[:, self.seats]

    def _term(self, name: str) -> Array:
        if name == GAME:
            return self._own(self._outcome["rewards"])
        return self._own(self._outcome["terms"][..., self.game.spec.reward_terms.index(name)])

    def _rewards(self, done_M: Array) -> Array:
        if callable(function := self.settings.reward):
            self.started = False  # if it fails, nobody has been told which matches ended
            rewards_N = users_rewards(function, self._describe_step(done_M))
            self.started = True
            return rewards_N.reshape(self.count, -1)
        rewards_MP = np.zeros(self._deaths_MP.shape, np.float32)
        for name, weight in self._weights.items():
            rewards_MP += weight * self._term(name)
        return rewards_MP

    def _describe_step(self, done_M: Array) -> RewardStep:
        spec, agents, players_MSF = self.game.spec, len(self.seats), self._outcome["players"]
        own_FN = self._own(players_MSF).reshape(self.count * agents, -1).T
        all_FNS = np.moveaxis(players_MSF.repeat(agents, axis=0), 2, 0)
        return RewardStep(
            reward=self._term(GAME).ravel(),
            terms={name: self._term(name).ravel() for name in spec.reward_terms},
            own=dict(zip(spec.player_fields, own_FN, strict=True)),
            players=dict(zip(spec.player_fields, all_FNS, strict=True)),
            seat=np.tile(self.seats, self.count),
            result=self._own(self._outcome["results"]).ravel(),
            done=done_M.repeat(agents),
        )

    def moment(self) -> MatchStates:
        """Of a match that the game itself finished, the projectiles are gone."""
        moment = self._live._replace(map_ids=self._map_ids_M)
        if not self._finished_M.any():
            return moment
        finished_M11 = self._finished_M[:, None, None]
        return moment._replace(
            players=np.where(finished_M11, self._outcome["players"], moment.players),
            projectiles=np.where(finished_M11, np.float32(0), moment.projectiles),
        )

    def observe(self, matches_M: Array | None = None) -> Seen:
        """(M, P, ...), or as many rows as matches are marked."""
        moment = self.moment()
        if matches_M is not None:
            moment = MatchStates(*(part[matches_M] for part in moment))
        return self.observer(moment, self.seats)

    def pictures(self) -> tuple[Array, ...] | None:
        if self._pictures is None:
            gymnasium.logger.warn(f"there is nothing to render: set render_mode={RGB_ARRAY!r}")
            return None
        self.require_start("render")
        moment = self.moment()
        return self._pictures(moment.map_ids, moment.players, moment.projectiles)


def agent_name(seat: int) -> str:
    return f"player_{seat}"
