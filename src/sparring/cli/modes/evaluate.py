"""mode=evaluate: team1 against team2, or a tournament of `agents`, in the simulator."""

from dataclasses import asdict
from itertools import combinations
from pathlib import Path

from sparring.agents.agent import Agent
from sparring.agents.ratings import ANCHOR, rate
from sparring.core.plain_text import table
from sparring.errors import SparringError
from sparring.evaluation.matches import play_matches
from sparring.evaluation.results import Summary, summarize
from sparring.evaluation.tournament import round_robin
from sparring.live.interface import has_wire
from sparring.pipeline import showing
from sparring.pipeline.context import Context
from sparring.replays.recorder import record_series
from sparring.replays.replay import Keeper

DEFAULT_MATCHES = 1000


def run(context: Context) -> None:
    config = context.config
    if config.agents:
        _tournament(context, _entrants(context, config.agents), config.matches or DEFAULT_MATCHES)
        return
    teams = context.agent(config.team1, "team1"), context.agent(config.team2, "team2")
    context.announce()
    summary = evaluate(context, teams, config.matches or DEFAULT_MATCHES, showing.keeper(context))
    context.say(f"{teams[0].name} against {teams[1].name}, on {describe_maps(context)}:")
    context.say(str(summary))
    context.report.update(team1=teams[0].source, team2=teams[1].source, **asdict(summary))
    showing.say_saved(context)
    if has_wire(config.game):
        context.suggest("mode=validate", f"team1={config.team1}", f"team2={config.team2}")


def evaluate(
    context: Context, teams: tuple[Agent, Agent], matches: int, keeper: Keeper | None = None
) -> Summary:
    game, maps, batch = context.game, context.held_out_maps, context.batch("evaluate", matches)
    watch = record_series(game, maps, (teams[0].label, teams[1].label), keeper) if keeper else None
    stage = play_matches(context.held_out_envs, teams, batch, watch)
    return summarize(context.follow("evaluate", "matches", stage))


def describe_maps(context: Context) -> str:
    given = context.environment.maps
    return "the maps of environment.maps" if given else context.held_out_maps.describe_held_out()


def _entrants(context: Context, names: list[str]) -> list[Agent]:
    agents = [context.agent(name, "agents") for name in names]
    for (name, agent), (other_name, other) in combinations(zip(names, agents, strict=True), 2):
        if Path(agent.name).resolve() == Path(other.name).resolve():
            raise SparringError(f"agents: {name} and {other_name} are both {agent.name}: list one")
    return agents


def _tournament(context: Context, agents: list[Agent], matches: int) -> None:
    context.announce()
    stage = round_robin(context.held_out_envs, agents, context.batch("evaluate", matches))
    summaries = context.follow("tournament", "matches", stage)

    names = [agent.name for agent in agents]
    pairs = list(combinations(names, 2))
    tallies = [summaries[pair].tally(*pair) for pair in pairs]
    anchor = ANCHOR if ANCHOR in names else names[0]
    ratings = rate(tallies) if anchor == ANCHOR else rate(tallies, anchor, 0)
    ranked = sorted(names, key=lambda name: -ratings[name].elo)
    wins = {a: {b: summaries[a, b].win_rate for b in names if b != a} for a in names}
    context.report.update(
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
    context.say(f"win rates in {matches:,} matches a pair, on {describe_maps(context)}:")
    context.say(table(rows))
    context.say("a draw is not a win here, and counts as half of one for Elo")
    if anchor != ANCHOR:
        context.say(f"Elo is relative to the first agent: list {ANCHOR} to get the usual scale")
