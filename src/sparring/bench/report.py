"""The results as JSON: each case with its limit, and the ratios between cases."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from sparring.bench.case import Case, Result, Series

FORMAT_VERSION = 1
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


def record(series: Series, result: Result, flops: Mapping[int, float]) -> Record:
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


def ratios(series: Series, results: list[Result]) -> Iterator[tuple[str, Record]]:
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
