"""A scripted player to judge a bot by. Training never meets it.

It knows the time from each place to stand to each other. At each decision it tries some runs and
jumps with the game's own physics, and begins the one that reaches a coin soonest and alive.
"""

from dataclasses import replace

import numpy as np

from jumper.game import (
    CAVE,
    COINS,
    JUMP,
    JUMPER,
    RUN,
    SPIKES,
    TICKS,
    TILE,
    X,
    Y,
    body_of,
    fly,
    touches,
)
from sparring.plugin import Array, Key, Match, f32, rule, tile_at, uniform

ROWS = CAVE.split()
LEDGES = [
    (row, column)
    for row, line in enumerate(ROWS[:-1])
    for column, symbol in enumerate(line)
    if symbol in ".o" and ROWS[row + 1][column] == "#"
]
WALK, NEVER, HORIZON = 4.8, f32(1e6), 12  # ticks a tile; ticks; decisions
HOLDS = (1, 3, 5)  # decisions, before a plan turns


def is_clear(row: int, first: int, last: int) -> bool:
    return "#" not in ROWS[row][min(first, last) : max(first, last) + 1]


def link(start: tuple[int, int], end: tuple[int, int]) -> float:
    """The ticks of one step, jump or fall."""
    (row, column), (to_row, to_column) = start, end
    rise, across = row - to_row, abs(column - to_column)
    if rise == 0 and across <= 1:
        return WALK * across
    # It goes up or down in a column that is open, and across at the top.
    top, bottom = sorted((row, to_row))
    high, low = (to_column, column) if rise > 0 else (column, to_column)
    shafts = [low] if rise > 0 else range(min(high, low), max(high, low) + 1)
    passes = any(
        is_clear(top, high, shaft)
        and is_clear(bottom, shaft, low)
        and all(ROWS[between][shaft] != "#" for between in range(top, bottom))
        for shaft in shafts
    )
    if not passes or rise > 3 or across > (3 if rise > 0 else 4 if rise == 0 else 2):
        return NEVER
    return max(WALK * across, 19 if rise > 0 else 26 if rise == 0 else 7 * abs(rise) ** 0.5 + 5)


TIMES = np.array([[link(start, end) for end in LEDGES] for start in LEDGES], np.float32)
for via in range(len(LEDGES)):
    TIMES = np.minimum(TIMES, TIMES[:, via, None] + TIMES[via])
LEDGE = np.full((len(ROWS), len(ROWS[0])), -1, np.int32)
LEDGE[tuple(zip(*LEDGES, strict=True))] = range(len(LEDGES))
PACE = f32(WALK / TILE)
DOUBT = f32(2)  # ticks, at random, so that it never goes back and forth for good
HASTE = f32(0.4)  # the weight of a plan's own ticks: at 1, a hard jump would be put off for ever


@rule
def to_a_coin(match: Match, x: float, y: float) -> float:
    """The ticks to the nearest, from where the player stands."""
    least, row = NEVER, int(y) // TILE
    for column in range(int(x) // TILE - 1, int(x) // TILE + 2):
        if LEDGE[row, column] >= 0:
            walk = PACE * abs(f32(column * TILE + TILE // 2) - x)
            for slot in range(COINS):
                coin = match.projectiles[slot]
                goal = LEDGE[int(coin[Y]) // TILE, int(coin[X]) // TILE]
                least = min(least, walk + TIMES[LEDGE[row, column], goal])
    return least


@rule
def trial(match: Match, jump: bool, run: int, hold: int, then: int) -> float:
    """The ticks to a coin, by a plan that ends on the ground."""
    body, taken = body_of(match.players[0]), NEVER
    for tick in range(HORIZON * TICKS):
        body = fly(match, body, run if tick < hold * TICKS else then, jump and tick < TICKS)
        x, y, _, _, grounded = body
        if tile_at(match, x, y) == SPIKES:
            break
        for slot in range(COINS):
            if touches(match.projectiles[slot], x, y):
                taken = min(taken, HASTE * f32(tick))
        if grounded and tick + 1 >= (hold + 1) * TICKS:
            return min(taken, HASTE * f32(tick) + to_a_coin(match, x, y))
    return NEVER + NEVER


@rule
def planner(match: Match, seat: int, action: Array, key: Key) -> None:
    least, grounded = f32(1e9), body_of(match.players[0])[4]
    for jump in range(1 + grounded):
        for run in range(-1, 2):
            for hold in HOLDS:
                for then in range(-1, 2):
                    ticks = trial(match, jump == 1, run, hold, then) + f32(run == 0 and not jump)
                    ticks += DOUBT * uniform(key, 3 * jump + run + 1)
                    if ticks < least:
                        least, action[RUN], action[JUMP] = ticks, run + 1, jump


JUDGED = replace(JUMPER, rivals={"planner": planner})
