"""Makes an easy, a medium and a hard bot of one run, and measures them on fresh matches."""

import functools
from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from sparring.agents.agent import FINE_TUNED, RANDOM, Agent, find_weights, model_path, name_of
from sparring.agents.levels import (
    EASY,
    HARD,
    LEVELS,
    MEDIUM,
    RECORD_FILE,
    earlier_folder,
    earlier_weights,
    level_path,
    levels_folder,
)
from sparring.agents.ratings import ANCHOR, rate
from sparring.agents.registry import Registry
from sparring.agents.standings import lineage_of
from sparring.core.files import write_json
from sparring.core.plain_text import table
from sparring.core.progress import Progress, Stage, rescaled
from sparring.core.provenance import Provenance
from sparring.core.vec_env import EXTERNAL
from sparring.errors import SparringError
from sparring.evaluation.handicaps import LEAST, MOST, MOST_TRIALS, Handicap, next_below
from sparring.evaluation.results import Returns, Summary
from sparring.evaluation.tournament import Pairings
from sparring.model.delay import MOST_DELAY, Delayed, can_wait, delayed
from sparring.model.networks.policy import Policy
from sparring.model.weights import load_policy, read_header, save_policy, trained_steps
from sparring.pipeline.context import Context
from sparring.pipeline.judging import describe_maps

FORMAT_VERSION = 1
MATCHES, OUTSIDE_MATCHES = 1000, 200  # of a pairing that is measured. A trial has half as many.
SLOWEST_SECONDS, SLOWEST_DECISIONS = 1.0, 4  # a delay may be as long as the longer of these


class _Ladder:
    """A bot, and the ways to hold it back."""

    def __init__(self, context: Context) -> None:
        spec, name = context.source.spec, context.config.team1
        if name.lower() in (*spec.scripted, "scripted", RANDOM):
            raise SparringError(
                f"team1={name} is scripted, and levels are made of a trained bot: give one, such "
                "as most_recent_rl"
            )
        hard = find_weights(name, spec, context.out, "team1")
        self.paths = [hard, *_ancestors(hard, context)]
        self._load = functools.cache(lambda path: load_policy(path, spec, context.device))
        # Two that take their likeliest actions might play the same few matches over and over.
        self._sample = self._load(hard).sample or context.has_winner
        slowest = max(SLOWEST_DECISIONS, round(SLOWEST_SECONDS / spec.decision_seconds))
        self.limit = Handicap(len(self.paths) - 1, min(slowest, MOST_DELAY) * can_wait(spec))

    def actor(self, handicap: Handicap) -> Policy | Delayed:
        policy = self._load(self.paths[handicap.age])
        policy.sample = self._sample if handicap.age else policy.sample
        return delayed(policy, handicap.delay)

    def agent(self, handicap: Handicap, name: str = "") -> Agent:
        return Agent(name or str(handicap), EXTERNAL, self.actor(handicap))


def make_levels(context: Context) -> None:
    """mode=levels."""
    config, spec, ladder = context.config, context.source.spec, _Ladder(context)
    matches = config.matches or (OUTSIDE_MATCHES if context.source.is_outside else MATCHES)
    context.announce()
    # Choosing is training too, so it has neither the maps nor the seeds of the measurement.
    trials = Pairings(context.training_envs, context.batch("league", -(-matches // 2)))
    chosen = context.follow("search", "trials", _search(ladder, trials, config.team1))

    anchor = context.agent(ANCHOR if ANCHOR in spec.scripted else RANDOM, "the anchor")
    fresh = Pairings(context.held_out_envs, context.batch("evaluate", matches))
    agents = [ladder.agent(chosen[level], level) for level in LEVELS]
    results = context.follow("measure", "matches", fresh.round_robin([*agents, anchor]))
    ratings = rate(
        (s.tally(*pair) for pair, s in results.items() if pair < pair[::-1]), anchor.name
    )

    folder, found = levels_folder(context.out, spec.name) / context.run_name, {}
    for level, agent in zip(LEVELS, agents, strict=True):
        source, delay = ladder.paths[chosen[level].age], chosen[level].delay
        path, steps = level_path(folder, level), trained_steps(source)
        save_policy(ladder.actor(chosen[level]), path, _stamp(source, context), steps)
        found[level] = {
            "weights": str(path.absolute()),
            "steps": steps,
            "delay": delay,
            "delay_seconds": round(delay * spec.decision_seconds, 6),
            "rating": asdict(ratings[level]),
        }
        if not context.has_winner:
            found[level] |= asdict(Returns.of(fresh.returns[agent.name]))
    gaps = {upper: results[upper, lower] for lower, upper in pairwise(LEVELS)}
    for upper, summary in gaps.items():
        found[upper]["against_below"] = asdict(summary)
    spaced = all(LEAST <= summary.win_rate <= MOST for summary in gaps.values())
    report = {"levels": found, "anchor": anchor.name, "matches": matches, "well_spaced": spaced}
    stamp = {"format": "sparring levels", "format_version": FORMAT_VERSION, "game": spec.name}
    write_json(folder / RECORD_FILE, stamp | report)
    context.report.update(report, path=str(folder.absolute()), team1=str(ladder.paths[0]))

    name = name_of(ladder.paths[0], spec, context.out)
    context.say(
        f"levels of {name}, in {matches:,} fresh matches a pair, on {describe_maps(context)}:"
    )
    context.say(_table(found, {level: str(ratings[level]) for level in LEVELS}, context))
    context.say(f"{anchor.name} is fixed at {ratings[anchor.name].elo:.0f}")
    if not context.has_winner:
        context.say(
            "nobody competes: each plays the same episode alone, and the higher return wins"
        )
    for lower, upper in pairwise(LEVELS):
        if not LEAST <= gaps[upper].win_rate <= MOST:
            context.say(f"warning: {_miss(upper, lower, gaps[upper])}")
    context.say(f"folder: {folder}")


def _search(ladder: _Ladder, trials: Pairings, name: str) -> Stage[dict[str, Handicap]]:
    chosen, done, most = {HARD: Handicap(0, 0)}, 0, 2 * MOST_TRIALS

    def wins(upper: Handicap, lower: Handicap) -> Stage[float]:
        nonlocal done
        stage = trials.play(ladder.agent(upper), ladder.agent(lower))
        summary = yield from rescaled(stage, done, most, 0)
        done += 1
        return summary.win_rate

    # Something is left for easy: half of the delay, and the earliest weights.
    sparing = Handicap(max(ladder.limit.age - 1, 0), ladder.limit.delay // 2)
    for upper, lower, limit in ((HARD, MEDIUM, sparing), (MEDIUM, EASY, ladder.limit)):
        found = yield from next_below(chosen[upper], limit, functools.partial(wins, chosen[upper]))
        if found is None:
            raise SparringError(
                f"team1={name} has too few earlier weights to make a {lower} level of, in a game "
                "whose legal moves allow no delay: give a bot that was trained under this `out`"
            )
        chosen[lower] = found
    yield Progress(done, done)
    return chosen


def _ancestors(weights: Path, context: Context) -> list[Path]:
    """The newest first: what its run kept on the way, and then what that run began with."""
    spec, out = context.source.spec, context.out
    registry = Registry(out, spec)
    known = {each.id: each for each in registry.generations()}
    if not (generation := known.get(name_of(weights, spec, out))):
        generation = next((g for g in reversed(known.values()) if g.run == weights.stem), None)
    line = [generation.id, *lineage_of(generation, [*known.values()])] if generation else []
    generations = [known[name] for name in line if name in known]
    found: list[Path] = []
    for run in dict.fromkeys([each.run for each in generations] or [weights.stem]):
        own = [each for each in generations if each.run == run]
        kept = earlier_weights(earlier_folder(model_path(out, spec.name, FINE_TUNED, run)))
        paths = [registry.path(each.id) for each in own]
        if kept:  # which are closer together than its generations, and count the run's own steps
            parent = known.get(own[-1].parent or "") if own else None
            steps = own[0].steps - (parent.steps if parent else 0) if own else max(kept) + 1
            paths[1:] = [kept[at] for at in reversed(kept) if at < steps]
        found += paths
    return [path for path in found[bool(generations) :] if path.is_file()]


def _stamp(weights: Path, context: Context) -> Provenance:
    """That of the run which trained them."""
    spec, header = context.source.spec, read_header(weights)
    return Provenance(spec.name, spec.rules_version, int(header["seed"]), header["config"])


def _table(levels: dict[str, dict[str, Any]], ratings: dict[str, str], context: Context) -> str:
    alone = not context.has_winner
    head = ["level", "trained steps", "delay", "Elo (95% interval)", *["mean return"] * alone]
    rows: list[Sequence[str]] = [[*head, "against the one below"]]
    for level, facts in reversed(levels.items()):
        delay = f"{facts['delay']} decision{'s' * (facts['delay'] != 1)}"
        delay += f", {facts['delay_seconds']:.2g} s" * (context.source.spec.decision_seconds != 1)
        row = [level, f"{facts['steps']:,}", delay if facts["delay"] else "none", ratings[level]]
        row += [f"{facts['mean_return']:.4g}"] if alone else []
        below = "wins {win_rate:.1%} ({wins}-{draws}-{losses})".format_map
        rows.append([*row, below(facts["against_below"]) if "against_below" in facts else ""])
    return table(rows)


def _miss(upper: str, lower: str, summary: Summary) -> str:
    low, high = summary.win_rate_interval
    if high > LEAST and low < MOST:
        cause = "that may be chance, so try again with more `matches`"
    elif summary.win_rate > MOST:
        cause = "no delay or earlier weights lie between them"
    elif summary.draws > summary.losses:
        cause = f"{summary.draws / summary.matches:.0%} are drawn, so play or train for longer"
    else:
        cause = "nothing that was tried is weak enough, so train for longer"
    return (
        f"{upper} beats {lower} in {summary.win_rate:.1%} of matches, and not in {LEAST:.0%} to "
        f"{MOST:.0%}: {cause}"
    )
