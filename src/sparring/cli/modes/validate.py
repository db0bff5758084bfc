"""mode=validate: team1 against team2, in real time on a live server."""

from sparring.core.vec_env import EXPERT
from sparring.live.interface import SERVER_BOT, load_wire
from sparring.pipeline import showing
from sparring.pipeline.context import Context
from sparring.pipeline.live_play import describe, live_agent, play_live, report_fields, server


def run(context: Context) -> None:
    config, rooms = context.config, context.config.live.rooms
    wire = load_wire(config.game, config.live)  # with no server, it is refused before the agents
    first = live_agent(context, wire, config.team1, "team1") or context.agent(config.team1, "team1")
    teams = first, live_agent(context, wire, config.team2, "team2") if context.has_winner else first
    if config.environment.maps:
        context.say("environment.maps is not used: a live server plays its own maps")
    keeper = showing.keeper(context)
    with server(config.game, config.live.url) as url:
        report = play_live(
            context.run, context, wire, url, teams, config.matches or rooms, rooms, keeper
        )
    opponent = teams[1].name if teams[1] else ", ".join(config.live.bots) or SERVER_BOT
    against = f" against {opponent}" * context.has_winner
    context.say(f"{first.name}{against}, on {report.server}:")
    context.say(describe(report, wire.game.spec))
    context.report.update(team1=first.source)
    if context.has_winner:
        context.report.update(team2=teams[1].source if teams[1] else SERVER_BOT)
    context.report.update(report_fields(report))
    showing.say_saved(context)
    if first.policy or first.name in wire.game.spec.scripted:
        rival = [f"team2={EXPERT}"] * (context.has_winner and EXPERT in wire.game.spec.scripted)
        context.suggest("mode=evaluate", f"team1={config.team1}", *rival)
