"""mode=evaluate: team1 against team2, in the simulator."""

from dataclasses import asdict

from sparring.agents.agent import Agent
from sparring.evaluation.matches import play_matches
from sparring.evaluation.results import Summary, summarize
from sparring.live.interface import has_wire
from sparring.modes.context import Context

DEFAULT_MATCHES = 1000


def run(context: Context) -> None:
    config = context.config
    teams = context.agent(config.team1, "team1"), context.agent(config.team2, "team2")
    context.announce()
    summary = evaluate(context, teams, config.matches or DEFAULT_MATCHES)
    context.say(f"{teams[0].name} against {teams[1].name}, on {describe_maps(context)}:")
    context.say(str(summary))
    context.report.update(team1=teams[0].name, team2=teams[1].name, **asdict(summary))
    if has_wire(config.game):
        context.suggest("mode=validate", f"team1={config.team1}", f"team2={config.team2}")


def evaluate(context: Context, teams: tuple[Agent, Agent], matches: int) -> Summary:
    batch = context.batch("evaluate", matches)
    stage = play_matches(context.game, context.environment, context.held_out_maps, teams, batch)
    return summarize(context.follow("evaluate", "matches", stage))


def describe_maps(context: Context) -> str:
    given = context.environment.maps
    return "the maps of environment.maps" if given else context.held_out_maps.describe_held_out()
