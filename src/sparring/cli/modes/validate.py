"""mode=validate: team1 against team2, in real time on a live server."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

from sparring.agents.agent import Agent
from sparring.evaluation.results import summarize
from sparring.live.interface import SERVER_BOT, LiveReport, Wire, load_wire
from sparring.pipeline import showing
from sparring.pipeline.context import Context
from sparring.replays.replay import Keeper


def run(context: Context) -> None:
    config, wire = context.config, load_wire(context.config.game)
    teams = (
        context.agent(config.team1, "team1"),
        live_opponent(context, config.team2, "team2"),
    )
    if config.environment.maps:
        context.say("environment.maps is not used: a live server plays its own maps")
    keeper = showing.keeper(context)
    with server(context, wire) as url:
        report = play_live(context, wire, url, teams, config.matches or config.live.rooms, keeper)
    opponent = teams[1].name if teams[1] else SERVER_BOT
    context.say(f"{teams[0].name} against {opponent}, on {report.server}:")
    context.say(describe(report))
    team2 = teams[1].source if teams[1] else SERVER_BOT
    context.report.update(team1=teams[0].source, team2=team2, **report_fields(report))
    showing.say_saved(context)
    context.suggest("mode=evaluate", f"team1={config.team1}", "team2=expert")


def live_opponent(context: Context, name: str, key: str) -> Agent | None:
    return None if name.lower() == SERVER_BOT else context.agent(name, key)


@contextmanager
def server(context: Context, wire: Wire) -> Iterator[str]:
    """The URL of a server that answers: `live.url`, or else an embedded one."""
    given = context.config.live.url
    with nullcontext(given) if given else wire.embedded_server() as url:
        wire.reach(url)
        yield url


def play_live(
    context: Context,
    wire: Wire,
    url: str,
    teams: tuple[Agent, Agent | None],
    matches: int,
    keeper: Keeper | None = None,
) -> LiveReport:
    rooms, seed = context.config.live.rooms, context.seed_for("live")
    stage = wire.play(url, context.environment, teams, matches, rooms, seed, keeper)
    return context.follow("live", "match-seconds", stage)


def describe(report: LiveReport) -> str:
    text = str(summarize(report.results))
    if report.voided:
        text += f"; {report.voided} voided by a dropped connection"
    if report.voided_late:
        text += f"; {report.voided_late} voided as late, and played up to {report.rooms} at a time"
    return text


def report_fields(report: LiveReport) -> dict[str, Any]:
    return asdict(summarize(report.results)) | {
        "server": report.server,
        "voided": report.voided,
        "voided_late": report.voided_late,
        "rooms": report.rooms,
        "late_decisions": report.late_decisions,
    }
