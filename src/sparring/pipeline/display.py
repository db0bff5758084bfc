"""Shows stages and compiles as they go: as bars in a terminal or a notebook, or as plain lines."""

import functools
import html
import itertools
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from sparring.core.progress import Progress
from sparring.kernels.compiling import watched

if TYPE_CHECKING:
    from rich import progress as bars

PLAIN_INTERVAL = 10.0  # seconds between lines
SHOWN_METRICS = ("action_loss", "reward_vs_expert", "episode_return")
CELL_INTERVAL = 0.25  # seconds between updates of a notebook's bar
LOOK_SECONDS = 0.25  # between looks for compiles. One that two looks do not find is not shown.

_printing = threading.RLock()


class Display:
    bars = True  # in a terminal, where they would draw over a debugger's prompt

    def say(self, text: str) -> None:
        with _printing:
            if sys.stdout.isatty():
                _bars().console.print(text)
            else:
                print(text, flush=True)

    @contextmanager
    def stage(self, name: str, unit: str) -> Iterator[Callable[[Progress], None]]:
        """Gives the function that shows one report."""
        started, meter = time.perf_counter(), Meter(unit)
        view = _bar if self._has_bars() else _cell if _notebook() else self._lines
        with view(name, meter) as refresh:

            def show(progress: Progress) -> None:
                meter.update(progress)
                refresh()

            yield show
        self.say(f"{name}: finished in {clock(time.perf_counter() - started)}, {meter.amount()}")

    @contextmanager
    def compiles(self) -> Iterator[None]:
        """Shows what this process compiles in the block, and any process that it starts there."""
        done = threading.Event()
        with watched() as under_way:
            thread = threading.Thread(target=self._follow, args=(under_way, done), daemon=True)
            thread.start()
            try:
                yield
            finally:
                done.set()
                thread.join()

    def _has_bars(self) -> bool:
        return self.bars and sys.stdout.isatty()

    def _follow(self, under_way: Callable[[], set[str]], done: threading.Event) -> None:
        shown: dict[str, Generator[None, None, None]] = {}
        with suppress(OSError):  # of the output, which the main thread will meet too
            while not done.wait(LOOK_SECONDS):
                names = under_way()
                for name in shown.keys() - names:
                    shown.pop(name).close()
                for name in sorted(names):
                    next(shown.setdefault(name, self._compile(name)))
            for each in shown.values():
                each.close()

    def _compile(self, name: str) -> Generator[None, None, None]:
        """Takes a step at each look, and is closed when the compile has ended."""
        started, what = time.perf_counter(), f"compiling {name}"
        yield
        if not self._has_bars():
            self.say(f"{what} (only on first use)")
            for lines in itertools.count(1):
                while (seconds := time.perf_counter() - started) < lines * PLAIN_INTERVAL:
                    yield
                self.say(f"{what}: {clock(seconds)} so far")
        with _row(what, "") as update:
            while True:
                update(status=f"{clock(time.perf_counter() - started)}, only on first use")
                yield

    @contextmanager
    def _lines(self, name: str, meter: "Meter") -> Iterator[Callable[[], None]]:
        self.say(f"{name}: starting")
        yield _at_intervals(PLAIN_INTERVAL, meter, lambda: self.say(f"{name}: {meter}"))


class NoDisplay(Display):
    def say(self, text: str) -> None:
        """Says nothing."""

    @contextmanager
    def stage(self, name: str, unit: str) -> Iterator[Callable[[Progress], None]]:
        yield lambda _: None

    @contextmanager
    def compiles(self) -> Iterator[None]:
        yield


@contextmanager
def _bar(name: str, meter: "Meter") -> Iterator[Callable[[], None]]:
    with _row(name, "starting") as update:
        yield lambda: update(
            completed=meter.latest.done, total=meter.latest.total, status=str(meter)
        )


@contextmanager
def _cell(name: str, meter: "Meter") -> Iterator[Callable[[], None]]:
    """An output that is updated in place, which needs no widgets."""

    def output() -> dict[str, str]:
        text, share = f"{name}: {meter}", meter.latest.done / meter.latest.total
        bar = f'<progress value="{share:.3f}"></progress> <code>{html.escape(text)}</code>'
        return {"text/plain": text, "text/html": bar}

    handle = _notebook().display.display(output(), raw=True, display_id=True)
    try:
        yield _at_intervals(CELL_INTERVAL, meter, lambda: handle.update(output(), raw=True))
    finally:
        handle.update(output(), raw=True)


def _notebook() -> Any:
    """IPython, if this is its kernel."""
    ipython = sys.modules.get("IPython")
    return ipython if ipython and hasattr(ipython.get_ipython(), "kernel") else None


def _at_intervals(seconds: float, meter: "Meter", show: Callable[[], None]) -> Callable[[], None]:
    last = time.perf_counter()

    def refresh() -> None:
        nonlocal last
        if time.perf_counter() - last >= seconds and meter.rate:
            last = time.perf_counter()
            show()

    return refresh


@functools.cache
def _bars() -> "bars.Progress":
    """The terminal's. Two would draw over each other."""
    from rich import progress as bars  # which only a terminal waits for
    from rich.console import Console

    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=None),
        bars.TextColumn("{task.fields[status]}", markup=False),
        console=Console(markup=False, highlight=False, emoji=False, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
    )


@contextmanager
def _row(name: str, status: str) -> Iterator[Callable[..., None]]:
    """A bar among the others. Gives the function that updates it."""
    with _printing:
        rows = _bars()
        row = rows.add_task(name, total=None, status=status)
        rows.start()
    try:
        yield functools.partial(rows.update, row)
    finally:
        with _printing:
            if rows.task_ids == [row]:
                rows.stop()
            rows.remove_task(row)


class Meter:
    """The rate since the first report, which leaves out compiling."""

    def __init__(self, unit: str) -> None:
        self.unit, self.rate, self.latest = unit, 0.0, Progress(0, 1)
        self._first: tuple[float, int] | None = None
        self._shown: dict[str, float] = {}  # the latest of each: not every update ends an episode

    def update(self, progress: Progress) -> None:
        now, self.latest = time.perf_counter(), progress
        self._first = self._first or (now, progress.done)
        self._shown = self._shown | {
            k: v for k, v in progress.metrics.items() if k in SHOWN_METRICS
        }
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
        return ", ".join((text, *(f"{name} {value:.2f}" for name, value in self._shown.items())))


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
    )
