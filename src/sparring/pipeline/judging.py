"""Plays agents against each other, or alone where nobody competes, on what training never saw."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import combinations
from pathlib import Path

from sparring.agents.agent import Agent
from sparring.agents.ratings import ANCHOR, rate
from sparring.core.plain_text import table
from sparring.errors import SparringError
from sparring.evaluation import advice
from sparring.evaluation.matches import play_out, play_sides
from sparring.evaluation.results import (
    Episode,
    Returns,
    Summary,
    figures,
    plural,
    point_word,
    summarize,
)
from sparring.evaluation.tournament import round_robin
from sparring.games.kit.game import KitGame
from sparring.pipeline import showing
from sparring.pipeline.context import Context
from sparring.pipeline.run import Run
from sparring.pipeline.setup import StageSetup
from sparring.replays.recorder import record_series
from sparring.replays.replay import Keeper
from sparring.sources.outside import OutsideSource

DEFAULT_MATCHES, DEFAULT_EPISODES = 1000, 100


def judge(context: Context) -> None:
    """mode=evaluate."""
    config, run, agents = context.config, context.run, entrants(context)
    matches = config.matches or (DEFAULT_MATCHES if context.has_winner else DEFAULT_EPISODES)
    keeper = showing.keeper(context)
    context.announce()
    if config.agents:
        _tournament(run, context, agents, matches)
        return
    episodes = play_held_out(run, context, (agents[0], agents[-1]), matches, keeper)
    result, means = sum_up(context, episodes), figures(episodes)
    run.say(f"{' against '.join(agent.name for agent in agents)}, on {describe_maps(context)}:")
    run.say(result.describe(context.source.spec))
    if (word := point_word(context.source.spec)) and means["points"] + means["other_points"]:
        theirs = f" to {means['other_points']:,.2f}" * context.has_winner
        run.say(f"{means['points']:,.2f} {plural(word)}{theirs}, on average")
    if note := advice.timeouts(advice_setting(context), episodes, rival=agents[-1].name):
        run.say(f"note: {note}")
    run.report.update({key: means[key] for key in ("points", "other_points", "timeout_rate")})
    run.report.update(zip(("team1", "team2"), (agent.source for agent in agents), strict=False))
    run.report.update({"matches": matches} | asdict(result))
    showing.say_saved(context)


def entrants(context: Context) -> list[Agent]:
    """A tournament's, or else the teams. Where nobody competes there is only one."""
    config = context.config
    if config.replay.save:
        context.simulated("replay.save")
    if not config.agents:
        keys = ("team1", "team2") if context.has_winner else ("team1",)
        return [context.agent(getattr(config, key), key) for key in keys]
    agents = [context.agent(name, "agents") for name in config.agents]
    for (name, agent), (other_name, other) in combinations(
        zip(config.agents, agents, strict=True), 2
    ):
        if Path(agent.name).resolve() == Path(other.name).resolve():
            raise SparringError(f"agents: {name} and {other_name} are both {agent.name}: list one")
    return agents


def evaluate(
    run: Run,
    setup: StageSetup,
    teams: tuple[Agent, Agent],
    matches: int,
    keeper: Keeper | None = None,
) -> Summary | Returns:
    return sum_up(setup, play_held_out(run, setup, teams, matches, keeper))


def sum_up(setup: StageSetup, episodes: Sequence[Episode]) -> Summary | Returns:
    if setup.has_winner:
        return summarize([each.match_result for each in episodes])
    return Returns.of([each.reward for each in episodes])


def advice_setting(setup: StageSetup) -> advice.Setting:
    source, seconds = setup.source, setup.environment.match_seconds
    return advice.Setting(source.spec, setup.has_winner, seconds, isinstance(source, KitGame))


def play_held_out(
    run: Run,
    setup: StageSetup,
    teams: tuple[Agent, Agent],
    matches: int,
    keeper: Keeper | None = None,
) -> list[Episode]:
    """Where nobody competes, the first plays alone."""
    teams = teams if setup.has_winner else (teams[0], teams[0])
    envs, batch = setup.held_out_envs, setup.batch("evaluate", matches)
    watch = record_series((teams[0].label, teams[1].label), keeper) if keeper else None
    unit = "matches" if envs.has_winner else "episodes"
    return run.follow("evaluate", unit, play_out(envs, teams, batch, watch))


def describe_sides(
    run: Run, setup: StageSetup, bot: Agent, rival: Agent, matches: int
) -> list[str]:
    """Of another's game, whose teams may have such different tasks that wins say little."""
    if not isinstance(source := setup.source, OutsideSource):
        return []
    lines, batch = [], setup.batch("evaluate", matches)
    ours, theirs = (
        run.follow("evaluate", "matches", play_sides(setup.held_out_envs, (agent, rival), batch))
        for agent in (bot, rival)
    )
    for team in sorted(ours):
        own, its = (Returns.of([each for each, _ in sides[team]]) for sides in (ours, theirs))
        name = source.team_name(team)
        lines.append(f"  as {name}: {own}, where {rival.name} has {its.mean_return:.4g}")
        found = asdict(own) | {"baseline_return": its.mean_return}
        run.report.setdefault("sides", {}).setdefault(rival.name, {})[name] = found
    return lines


def describe_maps(setup: StageSetup) -> str:
    given = setup.environment.maps
    return "the maps of environment.maps" if given else setup.held_out_maps.describe_held_out()


def _tournament(run: Run, setup: StageSetup, agents: list[Agent], matches: int) -> None:
    stage = round_robin(setup.held_out_envs, agents, setup.batch("evaluate", matches))
    summaries = run.follow("tournament", "matches", stage)

    names = [agent.name for agent in agents]
    pairs = list(combinations(names, 2))
    tallies = [summaries[pair].tally(*pair) for pair in pairs]
    anchor = ANCHOR if ANCHOR in names else names[0]
    ratings = rate(tallies) if anchor == ANCHOR else rate(tallies, anchor, 0)
    ranked = sorted(names, key=lambda name: -ratings[name].elo)
    wins = {a: {b: summaries[a, b].win_rate for b in names if b != a} for a in names}
    run.report.update(
        agents=names,
        matches=matches,
        pairs=[{"team1": a, "team2": b, **asdict(summaries[a, b])} for a, b in pairs],
        win_matrix=wins,
        anchor=anchor,
        ratings={name: asdict(ratings[name]) for name in ranked},
    )

    places = [str(place) for place in range(1, len(ranked) + 1)]
    rows = [["", "agent", "Elo (95% interval)", *(f"vs {place}" for place in places)]]
    for place, name in zip(places, ranked, strict=True):
        cells = ["-" if other == name else f"{wins[name][other]:.1%}" for other in ranked]
        rows.append([place, name, str(ratings[name]), *cells])
    run.say(f"win rates in {matches:,} matches a pair, on {describe_maps(setup)}:")
    run.say(table(rows))
    if not setup.has_winner:
        run.say("nobody competes: each plays the same episode alone, and the higher return wins")
    run.say("a draw is not a win here, and counts as half of one for Elo")
    if anchor != ANCHOR and ANCHOR in setup.source.spec.scripted:
        run.say(f"Elo is relative to the first agent: list {ANCHOR} to get the usual scale")
