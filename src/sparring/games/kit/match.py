"""The kernels around a game's rules: who plays each seat, the clock, and the restart.

Shapes: M matches, S seats, A projectile slots, H action heads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparring.core.spaces import Continuous, Head
from sparring.core.vec_env import DEMONSTRATOR
from sparring.games.interface import (
    EDGE_PRESENT,
    FINISHED,
    RUNNING,
    TIME_LIMIT,
    GameObservation,
    Outcome,
    Snapshot,
)
from sparring.games.kit.choices import Script, make_choices, scripts
from sparring.games.kit.state import Match, Score, Venue, View
from sparring.games.simulator import Setup
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import Key, below, decision_key, fork
from sparring.kernels.rule import Array, clear, f32, fill, inline_rule
from sparring.kernels.scalar import ONE

__all__ = ["CLOCK", "Kernels", "KitTable", "Makings", "Match", "Rules", "Score", "Venue", "View"]

DECISION, CLOCK = range(2)  # a match's counters; CLOCK runs on through restarts
EXPERT, NOISE, START, FIRST_TICK = range(4)  # the streams of one decision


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


@dataclass(frozen=True)
class Makings:
    """All that is compiled in."""

    start: Callable[[Match, Key], None]
    play: Callable[[Match, Array, Score, Key], bool]
    look: Callable[[Match, int, View], None]
    legal: Callable[[Match, int, int, int], bool] | None
    reveal: Callable[[Match, int, View, Array], None]  # marks the seats and slots that a seat sees
    scripts: tuple[Script, ...]  # the expert, then the rivals
    skills: tuple[float, ...]  # of the expert's levels
    heads: tuple[Head | Continuous, ...]
    ticks: int
    own_columns: int  # of a row of players; the match's own follow
    tile: int


class Rules(NamedTuple):
    """Those that begin with `m` take it as the number of a match in a batch."""

    match_at: Callable[[int, Snapshot, Venue], Match]
    observe_seat: Callable[[Match, int, View], None]
    settle: Callable[[Match, int, Array], None]
    step_match: Callable[..., None]
    observe_match: Callable[..., None]
    visible_match: Callable[..., None]
    advance_match: Callable[..., None]


class Kernels(NamedTuple):
    step: Kernel
    observe: Kernel
    visible: Kernel
    advance: Kernel


@inline_rule
def _close_score(m: int, players: Array, teams: Array, totals: Array, outcome: Outcome) -> None:
    seats, fields = players.shape
    fill(totals, 0)
    for seat in range(seats):
        totals[teams[seat]] += outcome.kills[m, seat]
    for seat in range(seats):
        ours, result = teams[seat], min(teams[seats - 1], 1)  # a lone team is level
        for other in range(seats):
            theirs = teams[other]
            if theirs != ours and totals[theirs] >= totals[ours]:
                result = min(result, 0 if totals[theirs] == totals[ours] else -1)
        outcome.results[m, seat] = result
        for column in range(fields):
            outcome.players[m, seat, column] = players[seat, column]


def make_rules(makings: Makings) -> Rules:
    """Every game's copies of the rules below have the same names, so they must be inlined.

    Of two cached kernels in one process, the second could otherwise call the first one's.
    """
    start, play, look, reveal = makings.start, makings.play, makings.look, makings.reveal
    own, tile, ticks = makings.own_columns, f32(makings.tile), makings.ticks
    settle, stray, mark = make_choices(makings.heads, makings.legal)
    script, levels = scripts(makings.scripts), len(makings.skills)
    skills = tuple(map(f32, (*makings.skills, *[1] * (len(makings.scripts) - 1))))

    @inline_rule
    def match_at(m: int, snapshot: Snapshot, venue: Venue) -> Match:
        rows, place = snapshot.players[m], snapshot.map_ids[m]
        size, shots = venue.sizes[place], snapshot.projectiles[m]
        fixed = venue.teams, size[0], size[1], rows[0, own:], venue.tiles[place], tile
        return Match(rows[:, :own], shots, snapshot.private[m], *fixed)

    @inline_rule
    def observe_seat(match: Match, seat: int, view: View) -> None:
        fill(view.token, 0)
        clear(view.edges)
        fill(view.private, 0)
        fill(view.masks, 1)
        view.edges[seat, EDGE_PRESENT] = ONE
        look(match, seat, view)
        mark(match, seat, view)

    @inline_rule
    def observe_match(m: int, snapshot: Snapshot, venue: Venue, out: GameObservation) -> None:
        match = match_at(m, snapshot, venue)
        for seat in range(match.players.shape[0]):
            observe_seat(match, seat, _view(out, m, seat))

    @inline_rule
    def visible_match(
        m: int, snapshot: Snapshot, venue: Venue, seen: GameObservation, out: Array
    ) -> None:
        match = match_at(m, snapshot, venue)
        for seat in range(match.players.shape[0]):
            reveal(match, seat, _view(seen, m, seat), out[m, seat])

    @inline_rule
    def choose(m: int, match: Match, table: KitTable, key: Key) -> None:
        for seat in range(match.players.shape[0]):
            driver = table.drivers[m, seat]
            if driver == DEMONSTRATOR or 0 <= driver < len(skills):
                best: Array = table.outcome.expert_actions[m, seat]
                fill(best, 0)
                script(max(driver + 1 - levels, 0), match, seat, best, _key(key, EXPERT, seat))
                settle(match, seat, best)
                skill = table.skills[m, seat] if driver == DEMONSTRATOR else skills[driver]
                noise, played = table.noise[m, seat], table.outcome.actions[m, seat]
                stray(match, seat, noise, skill, _key(key, NOISE, seat), best, played)

    @inline_rule
    def run(m: int, match: Match, outcome: Outcome, count: int, key: Key) -> bool:
        """Play so many ticks, or as many as the match lasts. Returns whether it is over."""
        score = Score(outcome.rewards[m], outcome.kills[m], outcome.terms[m])
        fill(score.rewards, 0)
        clear(score.terms)
        for seat in range(match.players.shape[0]):
            settle(match, seat, outcome.actions[m, seat])
        over = False
        for number in range(count):
            if play(match, outcome.actions[m], score, fork(key, FIRST_TICK + number)):
                over = True
                break
        return over

    @inline_rule
    def advance_match(
        m: int,
        snapshot: Snapshot,
        venue: Venue,
        outcome: Outcome,
        totals: Array,
        count: int,
        seed: int,
    ) -> None:
        over = run(m, match_at(m, snapshot, venue), outcome, count, decision_key(seed, m, 0))
        outcome.ended[m] = FINISHED if over else RUNNING
        _close_score(m, snapshot.players[m], venue.teams, totals[m], outcome)

    @inline_rule
    def step_match(m: int, table: KitTable, venue: Venue, setup: Setup) -> None:
        """The first call only starts the match. That keeps all of this in one compiled kernel."""
        snapshot, outcome, counters = table.snapshot, table.outcome, table.counters[m]
        match = match_at(m, snapshot, venue)
        key = decision_key(setup.seed, setup.first_match + m, counters[CLOCK])
        first, ended = counters[CLOCK] == 0, RUNNING
        if not first:
            counters[DECISION] += 1
            if outcome.ended[m] != RUNNING:
                fill(outcome.kills[m], 0)
            choose(m, match, table, key)
            if run(m, match, outcome, ticks, key):
                ended = FINISHED
            elif counters[DECISION] >= setup.decisions:
                ended = TIME_LIMIT
            _close_score(m, snapshot.players[m], venue.teams, table.totals[m], outcome)
            outcome.ended[m] = ended
        if ended != RUNNING and setup.observe:
            observe_match(m, snapshot, venue, table.last_observation)
        if ended != RUNNING or first:
            cut_short = first and setup.stagger
            counters[DECISION] = below(key, FIRST_TICK, setup.decisions) if cut_short else 0
            clear(snapshot.players[m])
            clear(match.projectiles)
            clear(match.private)
            start(match, fork(key, START))
        counters[CLOCK] += 1
        if setup.observe:
            observe_match(m, snapshot, venue, table.observation)

    kernels = step_match, observe_match, visible_match, advance_match
    return Rules(match_at, observe_seat, settle, *kernels)


@inline_rule
def _view(seen: Any, m: int, seat: int) -> View:
    return View(
        seen.tokens[m, seat], seen.edges[m, seat], seen.private[m, seat], seen.masks[m, seat]
    )


@inline_rule
def _key(key: Key, stream: int, seat: int) -> Key:
    return fork(fork(key, stream), seat)
