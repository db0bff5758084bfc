"""A batch of matches that take bot2's actions and give its observations.

Shapes: M matches, S seats, F features.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.agents.agent import Agent, load_agent
from sparring.core.devices import CPU
from sparring.core.files import user_path
from sparring.envs.bot2 import observation as o
from sparring.envs.bot2.inputs import LEARNER, PREPARE, START, UP, Hands
from sparring.envs.bot2.maps import choose_maps, load_atlas
from sparring.envs.bot2.opponent import Opponent
from sparring.envs.bot2.options import Options
from sparring.envs.copies import Shared, restore, saved
from sparring.games.registry import load_game
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.seats import Seats
from sparring.games.towerfall.spec import SPEC
from sparring.games.towerfall.ticker import Ticker

OPPONENT_TYPE = "opponent_type"


class Venue:
    """What lasts from one reset to the next: the maps, the opponent and the sizes."""

    def __init__(self, options: Options) -> None:
        self.options, game, sight = options, load_game(SPEC.name), options.sight
        agent = _load_opponent(os.fspath(options.opponent_type), user_path(str(options.out)))
        self.names = [options.player_name, options.opponent_name][: 2 if agent else 1]
        self.shared = Shared(
            game, load_atlas(game, options), {OPPONENT_TYPE: agent} if agent else {}
        )
        self.pool = choose_maps(self.atlas, options, options.map_type)
        self.grids = np.zeros((len(self.atlas.maps), 0), np.float32)
        if sight.include_map:
            self.grids = np.stack(
                [o.occupancy(each, sight.map_encoding) for each in self.atlas.maps]
            )
        self.arrows_at = o.OWN_SIZE + o.PLAYER_SIZE * sight.max_other_players
        self.map_at = self.arrows_at + o.ARROW_SIZE * sight.max_tracked_arrows
        self.features = self.map_at + self.grids.shape[1]

    @property
    def atlas(self) -> Atlas:
        assert isinstance(self.shared.maps, Atlas)
        return self.shared.maps


def _load_opponent(name: str, out: Path) -> Agent | None:
    if name == "none":
        return None
    return load_agent("chaser" if name == "rule_based" else name, SPEC, out, key=OPPONENT_TYPE)


class Rooms:
    def __init__(self, venue: Venue, matches: int, pool: list[int], seed: int) -> None:
        """Starts every match, each on one of the maps in `pool`."""
        self._venue, count = venue, len(venue.names)
        self._arguments, self._ticks = (venue, matches, pool, seed), 0
        ticker = Ticker(venue.atlas, matches, count, s.arrow_slots(count))
        world, tables = ticker.world, venue.atlas.tables(CPU.device)
        seats = Seats.new(CPU, matches, count)
        actions_M, aims_M = (CPU.zeros(matches, dtype=torch.int32) for _ in range(2))
        marks_M, seen_MF = CPU.zeros(matches, dtype=torch.bool), CPU.zeros(matches, venue.features)
        hands, at_origin = Hands(actions_M, aims_M, seats.events), venue.options.release_at_origin
        maps, rng = torch.tensor(pool, dtype=torch.int32), np.int64(seed)
        parts = np.int64(venue.arrows_at), np.int64(venue.map_at)

        self._start = START.bind(CPU, matches, world, tables, marks_M, maps, rng)
        self._prepare = PREPARE.bind(
            CPU, matches, world, tables, ticker.timing, hands, np.bool_(at_origin), rng
        )
        self._tick = ticker.tick
        self._observe = o.OBSERVE_LEARNER.bind(CPU, matches, world, aims_M, seen_MF, *parts)
        agent = venue.shared.agents.get(OPPONENT_TYPE)
        self._opponent = agent and Opponent(agent, world, tables, seats, seed + 1)
        self._chance = torch.Generator().manual_seed(seed + 1)  # of a neural opponent
        self._tensors = [*world, *ticker.timing, *seats, actions_M, aims_M, marks_M, seen_MF]
        self._tensors += self._opponent.tensors if self._opponent else []

        self.world = s.World(*(tensor.numpy() for tensor in world))
        self.aims_M, self._actions_M = aims_M.numpy(), actions_M.numpy()
        self._marks_M, self._seen_MF = marks_M.numpy(), seen_MF.numpy()
        self.restart(np.ones(matches, bool))

    def __reduce__(self) -> tuple[Any, ...]:
        return Rooms, self._arguments, (self._ticks, saved(self._tensors, self._chance))

    def __setstate__(self, state: tuple[int, list[NDArray[Any]]]) -> None:
        self._ticks, arrays = state
        restore(self._tensors, self._chance, arrays)

    def restart(self, matches_M: NDArray[np.bool_]) -> None:
        world, venue = self.world, self._venue
        world.players[matches_M] = world.arrows[matches_M] = world.kills[matches_M] = 0
        world.counters[matches_M, s.ARROW_COUNT] = 0
        self.aims_M[matches_M], self._marks_M[:] = UP, matches_M
        self._start()
        self._seen_MF[matches_M, venue.map_at :] = venue.grids[world.map_ids[matches_M]]
        if self._opponent:
            self._opponent.forget(matches_M)

    def step(self, actions_M: NDArray[np.integer]) -> None:
        self._actions_M[:] = actions_M
        dead_M = self.world.players[:, LEARNER, s.DEAD]
        for _ in range(self._venue.options.ticks_per_step):
            if self._opponent and self._ticks % s.TICKS_PER_DECISION == 0:
                self._opponent.decide(self._chance)
            self._ticks += 1
            was_dead_M = dead_M.copy()
            self._prepare()
            self._tick()
            self.aims_M[was_dead_M > dead_M] = UP

    def observe(self) -> NDArray[np.float32]:
        """MF, in an array of its own."""
        self._observe()
        return self._seen_MF.copy()
