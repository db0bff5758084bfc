"""What a registry's results add up to: ratings, lineage, and which generation is the best."""

import math
from collections import Counter
from collections.abc import Sequence

from sparring.agents.ratings import ANCHOR, Rating, rate
from sparring.agents.registry import PROMOTED, Conditions, Generation, Registry


def anchor_of(registry: Registry, conditions: Conditions) -> str:
    """`expert`. With none, as the league has it: the weakest or oldest that has played."""
    scripted, generations = registry.spec.scripted, [g.id for g in registry.generations()]
    played = {name for t in registry.tallies(conditions) for name in (t.first, t.second)}
    if ANCHOR in (*scripted, *played):
        return ANCHOR
    known = [*scripted, *generations]
    return next((name for name in known if name in played), known[0])


def fit(registry: Registry, conditions: Conditions) -> dict[str, Rating]:
    """Of the generations and the scripted players that have met under these conditions."""
    ratings = rate(registry.tallies(conditions), anchor_of(registry, conditions))
    return ratings if len(ratings) > 1 else {}  # an anchor that has met nobody measures nothing


def ratings_of(registry: Registry) -> dict[str, Rating]:
    """Of each generation that can be rated, under the conditions that it was judged in."""
    generations = registry.generations()
    fits = {each: fit(registry, each) for each in {g.conditions for g in generations}}
    return {g.id: fits[g.conditions][g.id] for g in generations if g.id in fits[g.conditions]}


def best_of(registry: Registry) -> Generation | None:
    """The last to win its challenge. Promoted generations that made none go by their results."""
    promoted = [g for g in registry.generations() if g.verdict == PROMOTED]
    holders = {g.id for g in promoted if g.challenge is None or g.challenge.won}
    for g in reversed(promoted):
        # A win is void once a record is back whose generation may have held the title then.
        if g.challenge and g.challenge.won and holders.isdisjoint(g.challenge.unseen):
            return g
    return _highest_rated(registry, [g for g in promoted if g.challenge is None])


def _highest_rated(registry: Registry, promoted: Sequence[Generation]) -> Generation | None:
    """Of each run's last, by Elo or by return; on a tie, the newest.

    Ratings under different conditions cannot be compared, so those that have had the most training
    count. Inherited steps were taken elsewhere, and do not.
    """
    generations = registry.generations()
    steps, last = {g.id: g.steps for g in generations}, {g.run: g for g in promoted}
    training: Counter[Conditions] = Counter()
    for g in generations:
        if g.run in last:
            training[g.conditions] += g.steps - steps.get(g.parent or "", 0)
    scores = {name: rating.elo for name, rating in ratings_of(registry).items()}
    scores |= {g.id: g.returns["mean_return"] for g in promoted if g.returns}
    return max(
        reversed(last.values()),
        key=lambda g: (training[g.conditions], g.conditions, scores.get(g.id, -math.inf)),
        default=None,
    )


def outcome_of(run: str, generations: Sequence[Generation]) -> Generation | None:
    """A run's last promoted generation, or else the one that it started from and did not beat."""
    own = [g for g in generations if g.run == run]
    if not own:
        return None
    holders = [g for g in generations if g.id == own[0].parent]
    holders += [g for g in own if g.verdict == PROMOTED]
    return (holders or own)[-1]


def lineage_of(generation: Generation, generations: Sequence[Generation]) -> list[str]:
    """Its parent first, and so on back."""
    parents, line = {g.id: g.parent for g in generations}, [generation.id]
    while parent := parents.pop(line[-1], None):
        line.append(parent)
    return line[1:]
