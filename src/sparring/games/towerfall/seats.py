"""Asks whoever drives each seat for its wish, and turns that into events."""

from typing import NamedTuple

import torch

from sparring.core.devices import Backend
from sparring.core.vec_env import DEMONSTRATOR
from sparring.games.action_noise import add_action_noise
from sparring.games.interface import Outcome, Snapshot
from sparring.games.simulator import FREE_AIM
from sparring.games.towerfall import controller as c
from sparring.games.towerfall import state as s
from sparring.games.towerfall.archer import LEVELS, archer_wish, chaser_wish, random_wish
from sparring.games.towerfall.atlas import Tables, terrain_of
from sparring.kernels.rng import Key, fork
from sparring.kernels.rule import Array, inline_rule
from sparring.kernels.scalar import ZERO

SCRIPTED = ("random", "chaser", *LEVELS)
RANDOM, CHASER, FIRST_LEVEL, EXPERT = 0, 1, 2, SCRIPTED.index("expert")

HEAD_SIZES = tuple(head.size for head in c.HEADS)


class Seats(NamedTuple):
    drivers: Array  # (M, S) int32
    skills: Array  # (M, S)
    noise: Array  # (M, S, H, 2) int32
    events: Array  # (M, S, 5): this decision's inputs, MOVE to TARGET_Y
    levels: Array  # LEVELS, as a table

    @classmethod
    def around(cls, backend: Backend, drivers: Array, skills: Array, noise: Array) -> "Seats":
        levels = torch.tensor(list(LEVELS.values()), device=backend.device)
        return cls(drivers, skills, noise, backend.zeros(*drivers.shape, s.TARGET_Y + 1), levels)


@inline_rule
def decide(
    m: int, snapshot: Snapshot, slots: int, tables: Tables, seats: Seats, outcome: Outcome, key: Key
) -> None:
    """Fill `seats.events`. EXTERNAL seats play `outcome.actions`; demonstrators write theirs.

    Only the first `slots` may hold arrows.
    """
    players: Array = snapshot.players[m]
    arrows: Array = snapshot.projectiles[m, :slots]
    index = int(snapshot.map_ids[m])
    terrain = terrain_of(tables, index)
    for seat in range(players.shape[0]):
        driver, seat_key = seats.drivers[m, seat], fork(key, seat)
        private: Array = snapshot.private[m, seat]
        played: Array = outcome.actions[m, seat]
        wish = c.Wish(c.STAY, c.LEVEL, c.LET_GO, 0, ZERO)
        if driver == RANDOM:
            wish = random_wish(seat_key)
        elif driver == CHASER:
            wish = chaser_wish(players, seat, terrain.width, private[s.SINCE_SHOT])
        elif driver == DEMONSTRATOR or FIRST_LEVEL <= driver <= EXPERT:
            level = seats.levels[(EXPERT if driver == DEMONSTRATOR else driver) - FIRST_LEVEL]
            aims_always = driver == DEMONSTRATOR
            wish = archer_wish(
                tables, index, terrain, players, arrows, seat, private, level, aims_always, seat_key
            )
        if driver == DEMONSTRATOR:
            expert = outcome.expert_actions[m, seat]
            c.write_action(players, seat, wish, expert)
            noise, skill = seats.noise[m, seat], seats.skills[m, seat]
            add_action_noise(noise, HEAD_SIZES, skill, fork(seat_key, 9), expert, played)
        if driver == FREE_AIM:
            wish = c.free_wish_of(players, seat, played)
        elif driver < RANDOM:
            wish = c.wish_of(players, seat, played)
        c.write_events(players[seat], private, wish, driver != CHASER, seats.events[m, seat])
