"""Matches in real time on a live server, and their results."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

from sparring.agents.agent import Agent
from sparring.core.source import Source
from sparring.core.spaces import EnvSpec
from sparring.core.statistics import mean_interval
from sparring.evaluation.results import summarize
from sparring.live.interface import LiveReport, Wire, has_server, load_wire
from sparring.pipeline.run import Run
from sparring.pipeline.setup import StageSetup
from sparring.replays.replay import Keeper
from sparring.sources.registry import has_name


def can_play_live(source: Source, url: str | None) -> bool:
    return has_name(source) and has_server(source.name, url)


def live_agent(setup: StageSetup, wire: Wire, name: str, key: str) -> Agent | None:
    return wire.agent(name, lambda own: setup.agent(own, key))


@contextmanager
def server(game: str, given: str | None) -> Iterator[str]:
    """The URL of a server that answers: the given one, or else an embedded one."""
    wire = load_wire(game)
    with nullcontext(given) if given else wire.embedded_server() as url:
        wire.reach(url)
        yield url


def play_live(
    run: Run,
    setup: StageSetup,
    wire: Wire,
    url: str,
    teams: tuple[Agent, Agent | None],
    matches: int,
    rooms: int,
    keeper: Keeper | None = None,
) -> LiveReport:
    seed = setup.seed_for("live")
    stage = wire.play(url, setup.environment, teams, matches, rooms, seed, keeper)
    return run.follow("live", wire.counts, stage)


def log_result(run: Run, step: int, report: LiveReport) -> None:
    fields = report_fields(report).items()
    numbers = {name: value for name, value in fields if isinstance(value, int | float)}
    run.journal.log.write("live", step, numbers)


def describe(report: LiveReport, spec: EnvSpec) -> str:
    text = summarize(report.results).describe(spec) if report.has_winner else _in_words(report)
    if report.voided:
        text += f"; {report.voided} voided by a dropped connection"
    if report.voided_late:
        text += f"; {report.voided_late} voided as late"
        text += f", and played up to {report.rooms} at a time" * (report.rooms > 0)
    return text


def report_fields(report: LiveReport) -> dict[str, Any]:
    return (asdict(summarize(report.results)) if report.has_winner else _scores(report)) | {
        "server": report.server,
        "voided": report.voided,
        "voided_late": report.voided_late,
        "rooms": report.rooms,
        "late_decisions": report.late_decisions,
    }


def _scores(report: LiveReport) -> dict[str, Any]:
    """A server tells scores, and no rewards."""
    scores = [result.kills for result in report.results]
    mean, interval = statistics.fmean(scores), mean_interval(scores)
    return {"episodes": len(scores), "mean_score": mean, "score_interval": interval}


def _in_words(report: LiveReport) -> str:
    episodes, mean, interval = _scores(report).values()
    spread = " (95% interval {:.4g} to {:.4g})".format(*interval) if interval else ""
    return f"mean score {mean:.4g}{spread} in {episodes} episodes"
