"""The kernels around a game's four rules: who plays each seat, the clock, and the restart.

Shapes: M matches, S seats, A projectile slots, K projectiles that a seat sees, H action heads,
R reward terms, F fields or features.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from sparring.core.vec_env import DEMONSTRATOR
from sparring.games.action_noise import add_action_noise
from sparring.games.interface import (
    EDGE_PRESENT,
    FINISHED,
    RUNNING,
    TIME_LIMIT,
    GameObservation,
    Outcome,
    Snapshot,
)
from sparring.games.simulator import Setup
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import Key, below, decision_key, fork
from sparring.kernels.rule import Array, clear, fill, inline_rule
from sparring.kernels.scalar import ONE

DECISION, CLOCK = range(2)  # a match's counters; CLOCK runs on through restarts
EXPERT, NOISE, START, FIRST_TICK = range(4)  # the streams of one decision


class Match(NamedTuple):
    """All the state of one match."""

    players: Array  # (S, F)
    projectiles: Array  # (A, F); an empty slot is all zeros
    private: Array  # (S, F): what only that seat knows
    teams: Array  # (S,) int32; never written
    width: float
    height: float


class Score(NamedTuple):
    """What `play` adds to."""

    rewards: Array  # (S,), in this decision
    points: Array  # (S,) int32, in the match so far; the team with the most is ahead
    terms: Array  # (S, R), in this decision


class View(NamedTuple):
    """What one seat sees. `look` finds the features at 0, and every mask true."""

    token: Array  # (F,)
    edges: Array  # (S + K, F)
    private: Array  # (F,)
    masks: Array  # (H,) bool


class Venue(NamedTuple):
    sizes: Array  # (maps, 2)
    teams: Array  # (S,) int32


class KitTable(NamedTuple):
    """All that a step writes."""

    snapshot: Snapshot
    drivers: Array  # (M, S) int32
    skills: Array  # (M, S)
    noise: Array  # (M, S, H, 2) int32; they run on from one match to the next
    counters: Array  # (M, 2) int32
    totals: Array  # (M, S) int32, scratch: each team's points
    outcome: Outcome
    observation: GameObservation
    last_observation: GameObservation


@inline_rule
def idle(match: Match, seat: int, action: Array, key: Key) -> None:
    """Stands for the expert of a game that has none, and that nobody follows."""


@inline_rule
def _clamp(action: Array, sizes: tuple[int, ...]) -> None:
    for head in range(len(sizes)):
        action[head] = min(max(action[head], 0), sizes[head] - 1)


@inline_rule
def _match(m: int, snapshot: Snapshot, venue: Venue) -> Match:
    size = venue.sizes[snapshot.map_ids[m]]
    players, projectiles = snapshot.players[m], snapshot.projectiles[m]
    return Match(players, projectiles, snapshot.private[m], venue.teams, size[0], size[1])


@inline_rule
def _close_score(m: int, match: Match, totals: Array, outcome: Outcome) -> None:
    seats, fields = match.players.shape
    fill(totals, 0)
    for seat in range(seats):
        totals[match.teams[seat]] += outcome.kills[m, seat]
    for seat in range(seats):
        ours, result = match.teams[seat], min(match.teams[seats - 1], 1)  # a lone team is level
        for other in range(seats):
            theirs = match.teams[other]
            if theirs != ours and totals[theirs] >= totals[ours]:
                result = min(result, 0 if totals[theirs] == totals[ours] else -1)
        outcome.results[m, seat] = result
        for column in range(fields):
            outcome.players[m, seat, column] = match.players[seat, column]


def make_kernels(
    rules: tuple[Callable[..., Any], ...],
    sizes: tuple[int, ...],
    skills: tuple[float, ...],
    ticks: int,
) -> tuple[Kernel, Kernel]:
    """The step and the observation. `sizes` are the heads', and `skills` the scripted levels'.

    Every game's copies of the rules below have the same names, so they must be inlined: of two
    cached kernels in one process, the second could otherwise call the first one's.
    """
    start, play, look, expert = rules

    @inline_rule
    def observe_match(m: int, snapshot: Snapshot, venue: Venue, out: GameObservation) -> None:
        match = _match(m, snapshot, venue)
        for seat in range(match.players.shape[0]):
            edges: Array = out.edges[m, seat]
            view = View(out.tokens[m, seat], edges, out.private[m, seat], out.masks[m, seat])
            fill(view.token, 0)
            clear(edges)
            fill(view.private, 0)
            fill(view.masks, 1)
            edges[seat, EDGE_PRESENT] = ONE
            look(match, seat, view)

    @inline_rule
    def choose(m: int, match: Match, table: KitTable, key: Key) -> None:
        for seat in range(match.players.shape[0]):
            driver = table.drivers[m, seat]
            played: Array = table.outcome.actions[m, seat]
            if driver == DEMONSTRATOR or 0 <= driver < len(skills):
                best: Array = table.outcome.expert_actions[m, seat]
                fill(best, 0)
                expert(match, seat, best, fork(fork(key, EXPERT), seat))
                _clamp(best, sizes)
                skill = table.skills[m, seat] if driver == DEMONSTRATOR else skills[driver]
                seat_key = fork(fork(key, NOISE), seat)
                add_action_noise(table.noise[m, seat], sizes, skill, seat_key, best, played)
            _clamp(played, sizes)

    @inline_rule
    def decide(m: int, match: Match, table: KitTable, key: Key) -> bool:
        """Play one decision, or as much of it as the match lasts. Returns whether it is over."""
        outcome = table.outcome
        score = Score(outcome.rewards[m], outcome.kills[m], outcome.terms[m])
        fill(score.rewards, 0)
        clear(score.terms)
        if outcome.ended[m] != RUNNING:
            fill(score.points, 0)
        choose(m, match, table, key)
        over = False
        for number in range(ticks):
            if play(match, outcome.actions[m], score, fork(key, FIRST_TICK + number)):
                over = True
                break
        _close_score(m, match, table.totals[m], outcome)
        return over

    @inline_rule
    def step_match(m: int, table: KitTable, venue: Venue, setup: Setup) -> None:
        """The first call only starts the match. That keeps all of this in one compiled kernel."""
        match, counters = _match(m, table.snapshot, venue), table.counters[m]
        key = decision_key(setup.seed, setup.first_match + m, counters[CLOCK])
        first, ended = counters[CLOCK] == 0, RUNNING
        if not first:
            counters[DECISION] += 1
            if decide(m, match, table, key):
                ended = FINISHED
            elif counters[DECISION] >= setup.decisions:
                ended = TIME_LIMIT
            table.outcome.ended[m] = ended
        if ended != RUNNING and setup.observe:
            observe_match(m, table.snapshot, venue, table.last_observation)
        if ended != RUNNING or first:
            cut_short = first and setup.stagger
            counters[DECISION] = below(key, FIRST_TICK, setup.decisions) if cut_short else 0
            clear(match.players)
            clear(match.projectiles)
            clear(match.private)
            start(match, fork(key, START))
        counters[CLOCK] += 1
        if setup.observe:
            observe_match(m, table.snapshot, venue, table.observation)

    return Kernel(step_match), Kernel(observe_match)
