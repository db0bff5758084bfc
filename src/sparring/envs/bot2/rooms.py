"""A batch of matches that take bot2's actions and give its observations.

Shapes: M matches, S seats, F features.
"""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.agents.agent import load_agent
from sparring.agents.lineup import Seated
from sparring.core.devices import CPU
from sparring.core.files import user_path
from sparring.envs.bot2 import observation as o
from sparring.envs.bot2.inputs import LEARNER, OPPONENT, PREPARE, START, UP, Intents
from sparring.envs.bot2.options import Options
from sparring.envs.copies import Shared, restore, saved
from sparring.errors import check_choice
from sparring.games.interface import Snapshot
from sparring.games.registry import load_game
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.remote import Decider
from sparring.games.towerfall.ticker import Ticker

OPPONENT_TYPE, ALL, DEFAULT = "opponent_type", "all", "default"
SERVER_FOLDER = "backend/pkg/server/game_maps/meta"  # in a checkout of go-towerfall


class RoomPlan:
    """What lasts from one reset to the next: the maps, the opponent and the sizes."""

    def __init__(self, options: Options) -> None:
        self.options, game, sight = options, load_game("towerfall"), options.sight
        agents, out = {}, user_path(str(options.out))
        if (name := os.fspath(options.opponent_type)) != "none":
            name = "chaser" if name == "rule_based" else name
            agents[OPPONENT_TYPE] = load_agent(name, game.spec, out, key=OPPONENT_TYPE)
        self.names = [options.player_name, options.opponent_name][: 1 + len(agents)]
        usual = game.default_environment()
        environment = replace(usual, maps=options.map_paths, generated_maps=options.generated_maps)
        self.shared = Shared(game, game.maps(environment, seed=0, held_out=False), agents)
        self.pool, layouts = self.choose_maps(options.map_type), self.atlas.maps
        self.grids = np.zeros((len(layouts), 0), np.float32)
        if sight.include_map:
            self.grids = np.stack([o.occupancy(each, sight.map_encoding) for each in layouts])
        self.arrows_at = o.OWN_SIZE + o.PLAYER_SIZE * sight.max_other_players
        self.map_at = self.arrows_at + o.ARROW_SIZE * sight.max_tracked_arrows
        self.features = self.map_at + self.grids.shape[1]

    @property
    def atlas(self) -> Atlas:
        assert isinstance(self.shared.maps, Atlas)
        return self.shared.maps

    def choose_maps(self, map_type: str | None) -> list[int]:
        """The maps that `map_type` names, by their place in the atlas."""
        names = [each.name for each in self.atlas.maps]
        if map_type is None:
            map_type = DEFAULT if DEFAULT in names else ALL
        if map_type != ALL and not self.options.map_paths:
            warnings.warn(
                f"playing on generated maps, not on {map_type}: Sparring does not ship "
                f"go-towerfall's maps, so pass maps=ITS_CHECKOUT/{SERVER_FOLDER}",
                stacklevel=2,
            )
            map_type = ALL
        check_choice("map_type", map_type, [*dict.fromkeys(names), ALL])
        return [index for index, name in enumerate(names) if map_type in (name, ALL)]


class Rooms:
    """The opponent is a Sparring agent, which decides as often as it does anywhere else."""

    def __init__(self, plan: RoomPlan, matches: int, pool: list[int], seed: int) -> None:
        """Starts every match, each on one of the maps in `pool`."""
        self._plan, count = plan, len(plan.names)
        self._arguments, self._ticks = (plan, matches, pool, seed), 0
        ticker = Ticker(plan.atlas, matches, count, s.arrow_slots(count))
        world, tables = ticker.world, plan.atlas.tables(CPU.device)
        private_MSF = CPU.zeros(matches, count, len(s.PRIVATE_FIELDS))
        snapshot = Snapshot(world.players, world.arrows, private_MSF, world.map_ids)
        self._decider = decider = Decider(snapshot, tables, seed + 1)
        self._neural, self._rng = [], torch.Generator().manual_seed(seed + 1)
        for agent in plan.shared.agents.values():
            decider.drivers[:, OPPONENT] = agent.driver
            if agent.policy is not None:
                own_MS = (torch.arange(count) == OPPONENT).expand(matches, count)
                self._neural.append(Seated(agent.policy, own_MS))

        actions_M, aims_M = (CPU.zeros(matches, dtype=torch.int32) for _ in range(2))
        marks_M, self._first_M = (CPU.zeros(matches, dtype=torch.bool) for _ in range(2))
        seen_MF, maps = CPU.zeros(matches, plan.features), torch.tensor(pool, dtype=torch.int32)
        intents = Intents(actions_M, aims_M, decider.seats.events)
        shared, at_origin = (CPU, matches, world, tables), np.bool_(plan.options.release_at_origin)
        parts = np.int64(plan.arrows_at), np.int64(plan.map_at)
        self._start, self._tick = START.bind(*shared, marks_M, maps, np.int64(seed)), ticker.tick
        self._prepare = PREPARE.bind(*shared, ticker.timing, intents, at_origin, np.int64(seed))
        self._observe = o.OBSERVE_LEARNER.bind(CPU, matches, world, aims_M, seen_MF, *parts)
        self._tensors = [*world, *ticker.timing, actions_M, aims_M, seen_MF, self._first_M]
        self._tensors += decider.tensors() + [part for each in self._neural for part in each.state]

        self.world = s.World(*(tensor.numpy() for tensor in world))
        self.aims_M, self._actions_M = aims_M.numpy(), actions_M.numpy()
        self._marks_M, self._seen_MF = marks_M.numpy(), seen_MF.numpy()
        self.restart(np.ones(matches, bool))

    def __reduce__(self) -> tuple[Any, ...]:
        return Rooms, self._arguments, (self._ticks, saved(self._tensors, self._rng))

    def __setstate__(self, state: tuple[int, list[NDArray[Any]]]) -> None:
        self._ticks, arrays = state
        restore(self._tensors, self._rng, arrays)

    def restart(self, matches_M: NDArray[np.bool_]) -> None:
        world, plan = self.world, self._plan
        world.players[matches_M] = world.arrows[matches_M] = world.kills[matches_M] = 0
        world.counters[matches_M, s.ARROW_COUNT] = 0
        self.aims_M[matches_M], self._marks_M[:] = UP, matches_M
        self._start()
        self._seen_MF[matches_M, plan.map_at :] = plan.grids[world.map_ids[matches_M]]
        self._decider.forget(matches_M)
        self._first_M.numpy()[matches_M] = True

    def step(self, actions_M: NDArray[np.integer]) -> None:
        self._actions_M[:] = actions_M
        dead_M = self.world.players[:, LEARNER, s.DEAD]
        for _ in range(self._plan.options.ticks_per_step):
            if self._plan.shared.agents and self._ticks % s.TICKS_PER_DECISION == 0:
                self._decide()
            self._ticks += 1
            was_dead_M = dead_M.copy()
            self._prepare()
            self._tick()
            self.aims_M[was_dead_M > dead_M] = UP

    def _decide(self) -> None:
        """The learner's row of the events means nothing."""
        decider = self._decider
        for seated in self._neural:
            seated.act(decider.observe().named(), self._first_M, self._rng, decider.outcome.actions)
            self._first_M.fill_(False)
        decider.decide()

    def observe(self) -> NDArray[np.float32]:
        """MF, in an array of its own."""
        self._observe()
        return self._seen_MF.copy()
