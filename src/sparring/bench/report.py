"""The results, as JSON and as tables: each case with its limit, and the ratios between cases."""

import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sparring.bench.case import Case, CaseResult, Series
from sparring.core.plain_text import table

FORMAT_VERSION = 1
MIB, GIB = 1 << 20, 1 << 30
TWO_THREADS, TEN_TIMES = "two_threads", "ten_times"
# A default run has these of its first game, even if that takes more than its time.
PROMISED = (
    *("sim_ticks_per_s_per_core", "sim_expert_ticks_per_s_per_core", "gymnasium_steps_per_s"),
    *("sim_expert_observed_ticks_per_s_per_core", "ppo_steps_per_s", "sim_ticks_per_s"),
    *("sim_expert_observed_ticks_per_s", "ppo_large_batch_steps_per_s"),
)

Record = dict[str, Any]


def identify(series: Series, case: Case) -> Record:
    where = {"game": series.game, "part": series.part, "device": series.device.type}
    return where | series.describe(case)


def record(series: Series, result: CaseResult, flops: Mapping[int, float]) -> Record:
    """`flops` is the matrix-product rate, by the number of threads."""
    case, rate = result.case, flops.get(result.case.threads)
    return identify(series, case) | {
        "unit": series.unit,
        "median": result.median,
        "lowest": min(result.repeats),
        "highest": max(result.repeats),
        "repeats": result.repeats,
        "peak_bytes": result.peak_bytes,
        "peak_gpu_bytes": result.peak_gpu_bytes,
        "time_shares": result.time_shares,
        "operations": case.operations,
        "limit": rate / case.operations if rate and case.operations else None,
    }


def ratios(series: Series, results: list[CaseResult]) -> Iterator[tuple[str, Record]]:
    """Each is named by its smaller case."""
    for one, other in itertools.permutations(results, 2):
        small, large, speed = one.case, other.case, other.median / one.median
        if (small.name, small.settings) != (large.name, large.settings):
            continue
        if (small.batch, small.threads, large.threads) == (large.batch, 1, 2):
            yield TWO_THREADS, identify(series, small) | {"ratio": speed}
        if (10 * small.batch, small.threads) == (large.batch, large.threads):
            before, after = (each.peak_gpu_bytes or each.peak_bytes for each in (one, other))
            found = {"time_ratio": 10 / speed, "memory_ratio": after / before if before else None}
            yield TEN_TIMES, identify(series, small) | found


def machine_lines(machine: Record) -> Iterator[str]:
    yield (
        f"{machine['processor']} ({machine['vector_instructions']}), {machine['cores']} cores, "
        f"{machine['memory_bytes'] / GIB:.0f} GiB, load {machine['load']:.1f}"
    )
    if gpu := machine["gpu"]:
        yield f"{gpu['name']}, {gpu['memory_bytes'] / GIB:.0f} GiB, CUDA {gpu['cuda']}"
    versions = (f"{name} {version}" for name, version in machine["versions"].items())
    yield ", ".join((machine["system"], *versions))


def series_lines(
    series: Series, records: Sequence[Record], ratios: Sequence[tuple[str, Record]]
) -> Iterator[str]:
    """Settings that all the rows share stand in the first table only."""
    names = list(series.describe(series.cases[0]))
    yield _table([_cells(each, names) | _figures(each) for each in records])
    names = _differing(series)
    if timed := [each for each in records if each["time_shares"]]:
        yield "where the time goes:"
        yield _table([_cells(each, names) | _shares(each["time_shares"]) for each in timed])
    for kind, ratio in ratios:
        if kind == TWO_THREADS:
            which = tell_apart(series, ratio, but="threads")
            yield f"two threads: {ratio['ratio']:.2f} times one ({which})"
        else:
            memory = f"{ratio['memory_ratio']:.1f}" if ratio["memory_ratio"] else "?"
            yield (
                f"ten times the {series.batch_name}: {ratio['time_ratio']:.1f} times the time and "
                f"{memory} times the memory (of {tell_apart(series, ratio)})"
            )


def tell_apart(series: Series, record: Record, but: str = "") -> str:
    cells = _cells(record, [name for name in _differing(series) if name != but]).items()
    return ", ".join(f"{name} {cell}" if name else cell for name, cell in cells)


def spread(repeats: Sequence[float]) -> tuple[str, str, str]:
    """The median, the range and the count."""
    bounds = f"{short(min(repeats))} to {short(max(repeats))}" if len(repeats) > 1 else "-"
    return short(statistics.median(repeats)), bounds, str(len(repeats))


def short(value: float) -> str:
    """Three digits: 5.21M."""
    rounded = float(f"{value:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:#.3g}".rstrip(".") + suffix
    return f"{rounded:#.3g}".rstrip(".")


def _differing(series: Series) -> list[str]:
    cases = [series.describe(case) for case in series.cases]
    return [name for name in cases[0] if name == "name" or len({each[name] for each in cases}) > 1]


def _cells(record: Record, names: Sequence[str]) -> dict[str, str]:
    def cell(value: object) -> str:
        return ("yes" if value else "no") if isinstance(value, bool) else str(value)

    return {"" if name == "name" else name: cell(record[name]) for name in names}


def _figures(record: Record) -> dict[str, str]:
    cells = dict(zip((record["unit"], "range", "repeats"), spread(record["repeats"]), strict=True))
    cells["MiB"] = f"{record['peak_bytes'] / MIB:,.1f}"
    if record["peak_gpu_bytes"] is not None:
        cells["GPU MiB"] = f"{record['peak_gpu_bytes'] / MIB:,.0f}"
    if limit := record["limit"]:
        cells["of the limit"] = f"{record['median'] / limit:.0%} of {short(limit)}"
    return cells


def _shares(shares: Mapping[str, float]) -> dict[str, str]:
    return {phase: f"{share:.0%}" for phase, share in shares.items()}


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return table([columns, *([row.get(column, "") for column in columns] for row in rows)])
