"""What one decision was worth: rewards, reward terms, kills and who is ahead."""

from sparring.games.interface import Outcome
from sparring.games.towerfall import state as s
from sparring.games.towerfall.senses import NOBODY, distance_between, enemy_by_rank
from sparring.games.towerfall.state import World
from sparring.kernels.rule import Array, f32, inline_rule
from sparring.kernels.scalar import ONE, ZERO

# The last two are in seconds: alive, and near an enemy with an arrow to shoot.
REWARD_TERMS = ("kill", "death", "shot", "pickup", "survival", "pressure")
KILL, DEATH, SHOT, PICKUP, SURVIVAL, PRESSURE = range(len(REWARD_TERMS))
PRESSURE_REACH = f32(300)  # pixels, over which that term falls to nothing
SECONDS = f32(s.DECISION_SECONDS)


@inline_rule
def _kills_and_deaths(kills: Array, seat: int) -> tuple[int, int]:
    made = suffered = 0
    for other in range(kills.shape[0]):
        made, suffered = made + kills[seat, other], suffered + kills[other, seat]
    return made, suffered


@inline_rule
def _pressure(players: Array, seat: int) -> float:
    if players[seat, s.DEAD] != ZERO or players[seat, s.ARROWS] == ZERO:
        return ZERO
    enemy = enemy_by_rank(players, seat, 0)
    if enemy == NOBODY:
        return ZERO
    return max(ONE - distance_between(players[seat], players[enemy]) / PRESSURE_REACH, ZERO)


@inline_rule
def open_score(m: int, world: World, outcome: Outcome) -> None:
    """Before a decision's ticks."""
    for seat in range(world.players.shape[1]):
        kills, deaths = _kills_and_deaths(world.kills[m], seat)
        outcome.terms[m, seat, KILL], outcome.terms[m, seat, DEATH] = -f32(kills), -f32(deaths)
        world.tallies[m, seat, s.SHOTS] = world.tallies[m, seat, s.PICKUPS] = ZERO


@inline_rule
def close_score(m: int, world: World, outcome: Outcome) -> None:
    """After them."""
    players, seats = world.players[m], world.players.shape[1]
    totals: Array = outcome.kills[m]
    for seat in range(seats):
        terms: Array = outcome.terms[m, seat]
        totals[seat], deaths = _kills_and_deaths(world.kills[m], seat)
        terms[KILL] += f32(totals[seat])
        terms[DEATH] += f32(deaths)
        terms[SHOT] = world.tallies[m, seat, s.SHOTS]
        terms[PICKUP] = world.tallies[m, seat, s.PICKUPS]
        terms[SURVIVAL] = SECONDS * (ONE - players[seat, s.DEAD])
        terms[PRESSURE] = SECONDS * _pressure(players, seat)
        outcome.rewards[m, seat] = terms[KILL] - terms[DEATH]
        for column in range(players.shape[1]):
            outcome.players[m, seat, column] = players[seat, column]
    for seat in range(seats):
        rival = 0
        for other in range(seats):
            rival = max(rival, totals[other] if other != seat else 0)
        outcome.results[m, seat] = min(max(totals[seat] - rival, -1), 1)
