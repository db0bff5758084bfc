"""A whole run: the series that it times, the refusal of any that could not run, and its report."""

import functools
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sparring.bench import limit, report, simulation, stages, strength
from sparring.bench.case import Case, Series, Workload
from sparring.bench.hardware import describe_machine
from sparring.bench.timing import measure, rehearse
from sparring.config.modes import BENCH_PARTS, BenchSettings, StrengthSettings
from sparring.core.devices import usable_cores
from sparring.core.plain_text import table
from sparring.core.progress import Stage
from sparring.errors import SparringError, check_range
from sparring.pipeline.machine import Demand, check_fits

SIZED_BY = {"pretraining": "world_model.lanes", "ppo": "train.rl.matches"}

Say = Callable[[str], None]
Follow = Callable[[str, str, Stage[Any]], Any]  # runs a stage, given its name and its unit


def benchmark(
    games: list[Workload],
    races: list[strength.Race],
    found: report.Record,
    say: Say,
    follow: Follow,
) -> None:
    """`found` is filled as it goes, so that a run which is interrupted keeps what it has."""
    started, settings = time.perf_counter(), games[0].settings
    headlines, flops = [["", "game", "median", "range", "repeats"]], dict[int, float]()

    def leave_out(series: Series, case: Case, reason: str) -> None:
        found["left_out"].append(report.identify(series, case) | {"reason": reason})
        say(f"left out {report.tell_apart(series, series.describe(case))}: {reason}")

    with tempfile.TemporaryDirectory(prefix="sparring-bench-") as folder:
        planned, machine = plan(games, Path(folder), say), describe_machine(games[0].device)
        say("\n".join(report.machine_lines(machine)))
        if planned:
            follow("warm up", "series", rehearse(planned))
        found.update(format_version=report.FORMAT_VERSION, machine=machine)
        found["games"] = {w.game: {"environment": asdict(w.envs.environment)} for w in games}
        found.update(
            {key: [] for key in ("cases", report.TWO_THREADS, report.TEN_TIMES, "left_out")},
            strength=[],
        )
        for index, series in enumerate(planned):
            left = settings.seconds - (time.perf_counter() - started)
            share = left * series.weight / sum(each.weight for each in planned[index:])
            promised = report.PROMISED if series.game == games[0].game else ()
            say("")
            job = share, left, promised, functools.partial(leave_out, series)
            results = follow(series.label, "repeats", measure(series, settings, *job))
            if series.part == "limit":
                flops = {result.case.threads: result.median for result in results}
            records = [report.record(series, result, flops) for result in results]
            ratios = list(report.ratios(series, results))
            found["cases"] += records
            for kind, ratio in ratios:
                found[kind].append(ratio)
            if records:
                say("\n".join(report.series_lines(series, records, ratios)))
            for key, result in ((each.case.key, each) for each in results if each.case.key):
                if series.game:
                    found["games"][series.game][key] = result.median
                if series.game in (None, games[0].game):
                    found[key] = result.median
                headlines.append([key, series.game or "", *report.spread(result.repeats)])
    if races:
        deadline = math.inf if settings.parts else started + settings.seconds
        _time_to_strength(races, settings.strength, deadline, found, say, follow)
    found["seconds"] = time.perf_counter() - started
    if headlines[1:]:
        say(f"\n{table(headlines)}")
    if found["strength"]:
        say("\n".join(["", *strength.strength_lines(found["strength"])]))
    left_out = f", and {len(found['left_out'])} left out" if found["left_out"] else ""
    cases = len(found["cases"]) + sum(len(each["runs"]) for each in found["strength"])
    say(f"\n{cases} cases in {found['seconds']:.0f} s{left_out}")


def _time_to_strength(
    races: list[strength.Race],
    settings: StrengthSettings,
    deadline: float,
    found: report.Record,
    say: Say,
    follow: Follow,
) -> None:
    """Seed by seed, so that drift, and a want of time, fall on all games and networks alike."""
    records: dict[tuple[str, str], report.Record] = {}
    for seed, race, network in itertools.product(settings.seeds, races, settings.networks):
        label, pair = f"{race.game} strength, {network}, seed {seed}", (race.game, network)
        try:
            if time.perf_counter() > deadline:
                raise strength.OutOfTime
            stage = strength.timed_run(race, network, seed, settings.marks, deadline)
            run = follow(label, "weights", stage)
        except strength.OutOfTime:
            reason = "there is no time for it; raise bench.seconds, or give bench.parts=strength"
            case = {"game": race.game, "part": "strength", "name": network, "seed": seed}
            found["left_out"].append(case | {"reason": reason})
            say(f"left out {label}: {reason}")
            continue
        runs = [*records.get(pair, {}).get("runs", ()), run]
        records[pair] = strength.summed_up(race, network, settings, runs)
        found["strength"] = list(records.values())


def plan(games: list[Workload], folder: Path, say: Say) -> list[Series]:
    """The limit comes first, since the others are compared with it."""
    settings = games[0].settings
    for threads in settings.threads or ():
        check_range("bench.threads", threads, 1, usable_cores())
    of_a_game: dict[str, Callable[[Workload], Iterator[Series]]] = {
        "simulator": simulation.simulator,
        "gymnasium": simulation.gymnasium,
        "collection": functools.partial(stages.collection, folder),
        "pretraining": functools.partial(stages.pretraining, folder),
        "ppo": stages.ppo,
        "inference": stages.inference,
        "start": simulation.start,
    }
    parts = settings.parts or BENCH_PARTS
    planned = list(limit.limit(games[0])) if "limit" in parts else []
    for work in games:
        for part in (part for part in of_a_game if part in parts):
            try:
                planned += of_a_game[part](work)
            except SparringError as error:  # it needs an extra, or what this game lacks
                if settings.parts:
                    raise
                say(f"left out: {error}")
    check_fits(*(each for series in planned for each in _demands(series, settings)))
    return planned


def _demands(series: Series, settings: BenchSettings) -> Iterator[Demand]:
    key, given = f"bench.{series.batch_name}", getattr(settings, series.batch_name, None)
    for case in series.cases:
        if case.batch < (minibatches := case.settings.get("minibatches", 1)):
            raise SparringError(
                f"{key}={case.batch} is fewer than PPO's {minibatches} minibatches: raise it, or "
                "leave ppo out of bench.parts"
            )
        if given or case.key:
            sized_by = key if given else SIZED_BY.get(series.part, key)
            others = "environment.max_ships or the segment"
            yield Demand(sized_by, case.batch, case.needed, series.device, others, minibatches)
