"""Shows a stage's progress: a bar on a terminal, and plain lines anywhere else."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sparring.progress import Progress

if TYPE_CHECKING:
    from rich.console import Console

PLAIN_INTERVAL = 10.0  # seconds between lines
SHOWN_METRICS = ("action_loss", "reward_vs_expert")


class Display:
    @functools.cached_property
    def _console(self) -> "Console":
        from rich.console import Console  # which only a terminal waits for

        return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(self, text: str) -> None:
        if sys.stdout.isatty():
            self._console.print(text)
        else:
            print(text, flush=True)

    @contextmanager
    def stage(self, name: str, unit: str) -> Iterator[Callable[[Progress], None]]:
        """Gives the function that shows one report."""
        started, meter = time.perf_counter(), Meter(unit)
        with self._bar(name, meter) if sys.stdout.isatty() else self._lines(name, meter) as show:
            yield show
        self.say(f"{name}: finished in {clock(time.perf_counter() - started)}, {meter.amount()}")

    @contextmanager
    def _bar(self, name: str, meter: "Meter") -> Iterator[Callable[[Progress], None]]:
        from rich import progress as bars

        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=None),
            bars.TextColumn("{task.fields[status]}", markup=False),
        )
        with bars.Progress(
            *columns, console=self._console, transient=True, refresh_per_second=4
        ) as bar:
            task = bar.add_task(name, total=None, status="starting (a first run compiles here)")

            def show(progress: Progress) -> None:
                meter.update(progress)
                bar.update(task, completed=progress.done, total=progress.total, status=str(meter))

            yield show

    @contextmanager
    def _lines(self, name: str, meter: "Meter") -> Iterator[Callable[[Progress], None]]:
        self.say(f"{name}: starting")
        last = time.perf_counter()

        def show(progress: Progress) -> None:
            nonlocal last
            meter.update(progress)
            if time.perf_counter() - last >= PLAIN_INTERVAL and meter.rate:
                last = time.perf_counter()
                self.say(f"{name}: {meter}")

        yield show


class Meter:
    """The rate since the first report, which leaves out compiling."""

    def __init__(self, unit: str) -> None:
        self.unit, self.rate, self.latest = unit, 0.0, Progress(0, 1)
        self._first: tuple[float, int] | None = None

    def update(self, progress: Progress) -> None:
        now, self.latest = time.perf_counter(), progress
        self._first = self._first or (now, progress.done)
        if now > self._first[0]:
            self.rate = (progress.done - self._first[1]) / (now - self._first[0])

    def amount(self) -> str:
        rate = f" at {self.rate:,.{0 if self.rate >= 10 else 2}f}/s" if self.rate > 0 else ""
        return f"{self.latest.done:,} {self.unit}{rate}"

    def __str__(self) -> str:
        latest = self.latest
        text = f"{latest.done / latest.total:.0%}, {self.amount()}"
        if self.rate > 0:
            text += f", {clock((latest.total - latest.done) / self.rate)} left"
        shown = (name for name in SHOWN_METRICS if name in latest.metrics)
        return ", ".join((text, *(f"{name} {latest.metrics[name]:.2f}" for name in shown)))


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
    )
