"""mode=bench: how fast each part of Sparring runs on this machine. See docs/performance.md."""

import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from sparring.bench import report, tables
from sparring.bench.case import Case, Result, Series
from sparring.bench.hardware import describe_machine
from sparring.bench.plan import plan
from sparring.bench.timing import measure, rehearse
from sparring.core.plain_text import table
from sparring.core.progress import Progress, Stage
from sparring.pipeline.context import Context


def run(context: Context) -> None:
    started, settings, found = time.perf_counter(), context.config.bench, context.report
    games = [context.of_game(name) for name in settings.games or [context.config.game]]
    headlines = [["", "game", "median", "range", "repeats"]]
    with tempfile.TemporaryDirectory(prefix="sparring-bench-") as folder:
        planned = plan(games, Path(folder))
        _begin(context, games, planned)
        flops: dict[int, float] = {}
        for index, series in enumerate(planned):
            left = settings.seconds - (time.perf_counter() - started)
            share = left * series.weight / sum(each.weight for each in planned[index:])
            results = _measure(context, series, share, left)
            if series.part == "limit":
                flops = {result.case.threads: result.median for result in results}
            _show(context, series, results, flops)
            for key, result in ((each.case.key, each) for each in results if each.case.key):
                if series.game:
                    found["games"][series.game][key] = result.median
                if series.game in (None, games[0].config.game):
                    found[key] = result.median
                headlines.append([key, series.game or "", *tables.spread(result.repeats)])
    found["seconds"] = time.perf_counter() - started
    if headlines[1:]:
        context.say(f"\n{table(headlines)}")
    left_out = f", and {len(found['left_out'])} left out" if found["left_out"] else ""
    context.say(f"\n{len(found['cases'])} cases in {found['seconds']:.0f} s{left_out}")


def _begin(context: Context, games: list[Context], planned: list[Series]) -> None:
    games[0].announce()
    machine, found = describe_machine(context.device), context.report
    context.say("\n".join(tables.machine_lines(machine)))
    context.follow("warm up", "series", _rehearsals(planned))
    found.update(format_version=report.FORMAT_VERSION, machine=machine)
    found["games"] = {each.config.game: {"environment": asdict(each.environment)} for each in games}
    found.update({name: [] for name in ("cases", report.TWO_THREADS, report.TEN_TIMES, "left_out")})


def _rehearsals(planned: list[Series]) -> Stage[None]:
    for done, series in enumerate(planned, 1):
        rehearse(series)
        yield Progress(done, len(planned))


def _measure(context: Context, series: Series, share: float, left: float) -> list[Result]:
    def leave_out(case: Case, reason: str) -> None:
        context.report["left_out"].append(report.identify(series, case) | {"reason": reason})
        context.say(f"left out {tables.tell_apart(series, series.describe(case))}: {reason}")

    context.say("")
    promised = report.PROMISED if series.game == next(iter(context.report["games"])) else ()
    stage = measure(series, context.config.bench, share, left, promised, leave_out)
    return context.follow(series.label, "repeats", stage)


def _show(context: Context, series: Series, results: list[Result], flops: dict[int, float]) -> None:
    records = [report.record(series, result, flops) for result in results]
    ratios = list(report.ratios(series, results))
    context.report["cases"] += records
    for kind, ratio in ratios:
        context.report[kind].append(ratio)
    if records:
        context.say("\n".join(tables.series_lines(series, records, ratios)))
