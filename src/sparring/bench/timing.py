"""Times the cases of a series in turn, for as long as it is given."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext

import torch

from sparring.bench.case import Case, CaseResult, Series
from sparring.bench.hardware import CAN_PIN, pinned
from sparring.bench.sampling import OTHER, SAMPLE_SECONDS, Peak, Phases, every
from sparring.config.modes import BenchSettings
from sparring.core.progress import Progress, Stage
from sparring.pipeline.machine import memory_bytes

MEMORY_SHARE = 0.75  # of the device's, for the cases of a series, which are all held at once
OVERRUN = 2  # times its share of the time, after which a series begins only cases with a key
FEWEST_SAMPLES = 20  # of where a case's time goes


def rehearse(planned: list[Series]) -> Stage[None]:
    """Compiles, imports and builds maps, so that no case's memory includes them."""
    for done, series in enumerate(planned, 1):
        with closing(series.cases[0].laps(series.fewest)) as laps:
            next(laps)
        yield Progress(done, len(planned))


def measure(
    series: Series,
    settings: BenchSettings,
    share: float,
    left: float,
    promised: Collection[str],
    leave_out: Callable[[Case, str], None],
) -> Stage[list[CaseResult]]:
    """`share` is its part of the seconds that are `left`. Progress counts repeats.

    Cases with a `promised` key are timed once however late it is.
    """
    started, phases, needed = time.perf_counter(), Phases(series.phases), 0
    runners, round_seconds = [], 0.0

    def progress(done: int) -> Progress:
        in_time = int(done * share / max(time.perf_counter() - started, 1e-3))
        return Progress(done, min(max(in_time, done, 1), len(series.cases) * settings.repeats))

    with ExitStack() as stack:
        if phases.names:
            stack.enter_context(every(SAMPLE_SECONDS, phases.sample))
        yield progress(0)
        for case in series.cases:
            optional = case is not series.cases[0] and not case.key
            room = MEMORY_SHARE * memory_bytes(series.device) - needed
            allowed = min(left, OVERRUN * share) if optional else left
            if case.key not in promised and time.perf_counter() - started > allowed:
                leave_out(case, "there is no time for it; raise bench.seconds")
            elif optional and case.needed(case.batch) > room:
                leave_out(case, "it does not fit in memory beside the others")
            elif _must_pin(series, case) and not CAN_PIN:
                leave_out(case, "only Linux can hold its threads to so few cores")
            else:
                needed += case.needed(case.batch)
                runners.append(stack.enter_context(closing(_Runner(series, case, phases))))
                round_seconds += runners[-1].first_repeat(settings.repeat_seconds)
                yield progress(len(runners))
        for done in range(1, settings.repeats):
            if time.perf_counter() - started + round_seconds > share:
                break
            round_seconds = 0.0
            for number, runner in enumerate(runners, 1):
                round_seconds += runner.repeat(settings.repeat_seconds)
                yield progress(done * len(runners) + number)
        results = [runner.result() for runner in runners]
    series.explain(results)
    return results


def _must_pin(series: Series, case: Case) -> bool:
    fewer = case.threads < max(2, torch.get_num_threads())
    return series.own_threads and series.device.type == "cpu" and fewer


class _Runner:
    def __init__(self, series: Series, case: Case, phases: Phases) -> None:
        self._series, self._phases, self._result = series, phases, CaseResult(case)
        self._laps, self._on_gpu = case.laps(case.batch), series.device.type == "cuda"
        self._cores = case.threads if _must_pin(series, case) else None
        self._threads = case.threads  # a stage may change torch's, and expects them kept
        self._samples: dict[str, float] = defaultdict(float)

    def first_repeat(self, least_seconds: float) -> float:
        series = self._series
        with Peak(series.device, series.new_process, series.steady).watching() as peak:
            seconds = self.repeat(least_seconds)
        self._result.peak_bytes, self._result.peak_gpu_bytes = peak.bytes, peak.gpu_bytes
        return seconds

    def repeat(self, least_seconds: float) -> float:
        """Whole laps, for at least this long. Returns how long they took."""
        amount, seconds = 0, 0.0
        with self._turn():
            while not amount or seconds < least_seconds:
                more, took = self._lap()
                amount, seconds = amount + more, seconds + took
        timed = self._series.new_process
        self._result.repeats.append(seconds / amount if timed else amount / seconds)
        return seconds

    def result(self) -> CaseResult:
        phases, samples = self._phases, self._samples
        if not phases.names:
            return self._result
        if self._on_gpu:  # waiting for it at each phase slows the work, so that takes its own laps
            samples.clear()
        with self._turn(), phases.synchronised() if self._on_gpu else nullcontext():
            while (total := sum(samples.values())) < FEWEST_SAMPLES:
                self._lap()
        # In a CUDA graph, one phase is inside another and cannot be seen.
        names = [name for name in phases.names if name in samples or not self._on_gpu]
        self._result.time_shares = {name: samples[name] / total for name in (*names, OTHER)}
        return self._result

    def close(self) -> None:
        with self._turn():
            self._laps.close()

    def _lap(self) -> tuple[int, float]:
        """The next that counts: its amount, and its seconds."""
        amount, seconds = 0, 0.0
        while not amount:
            self._phases.take()
            started = time.perf_counter()
            amount = next(self._laps)
            if self._on_gpu:
                torch.cuda.synchronize(self._series.device)
            seconds = time.perf_counter() - started
        for phase, count in self._phases.take().items():
            self._samples[phase] += count
        return amount, seconds

    @contextmanager
    def _turn(self) -> Iterator[None]:
        threads = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            with pinned(self._cores) if self._cores else nullcontext():
                yield
        finally:
            self._threads = torch.get_num_threads()
            torch.set_num_threads(threads)
