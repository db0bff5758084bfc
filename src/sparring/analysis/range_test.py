"""Finds and reads a range test's records, plots them, and suggests a learning rate."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from sparring.core.files import read_json_values, user_path
from sparring.errors import SparringError
from sparring.runs.metrics import CSV, JSONL
from sparring.runs.run_state import CONFIG, labelled, run_folders, saved_config
from sparring.runs.settings import flattened
from sparring.training.pretrain.schedule import EXPONENTIAL_RANGE_TEST, RANGE_TESTS

MAX_FILE_BYTES = 1 << 28
FEWEST_UPDATES = 5
SMOOTHING_SHARE = 0.025  # of the updates, on either side of each
FLOOR_SHARE = 0.05  # of the loss's whole fall: this near its lowest, it has stopped falling
DIVERGED_SHARE = 0.5  # of the fall, given back
MARGIN = 10  # a rate that a sweep survives for a few updates is too high to stay at
HEADROOM = 1.3  # times the loss's fall: a diverged loss would flatten the rest of the plot
HOW_TO_RUN = f"make one with mode=train_wm world_model.scheduler.type={EXPONENTIAL_RANGE_TEST}"

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class RangeTest:
    folder: Path
    type: str
    rates: Floats  # rising, one for each logged update
    losses: Floats  # NaN where the loss was not finite


@dataclass(frozen=True)
class Reading:
    smoothed: Floats  # up to the first loss that was not finite
    floor_rate: float | None  # where the loss stopped falling; None if it never fell
    diverged_rate: float | None

    def suggestion(self, max_lr: float = math.inf) -> float | None:
        if self.floor_rate is None:
            return None
        return min(float(f"{self.floor_rate / MARGIN:.2g}"), max_lr)


def newest_range_test(runs: Path) -> Path:
    """One that never reached pretraining does not count."""
    for folder in run_folders(runs.parent):
        if _type(folder) in RANGE_TESTS and (folder / JSONL).is_file() and _updates(folder):
            return folder
    raise SparringError(f"there is no range test in {runs.absolute()}: {HOW_TO_RUN}")


def named_folder(run: str, runs: Path) -> Path:
    """`run` is a run's folder, one of its files, its id or its name."""
    path = user_path(run)
    if path.is_file() and path.name in (JSONL, CSV, CONFIG):
        return path.parent
    for folder in (path, runs / run, *labelled(runs.parent, "name", run)):
        if (folder / CONFIG).is_file():
            return folder
    raise SparringError(f"{run} is no run: give a folder under {runs}, or --latest")


def read_range_test(folder: Path) -> RangeTest:
    if (kind := _type(folder)) is None:
        raise SparringError(f"{folder / CONFIG} is damaged: it has no world_model.scheduler.type")
    if kind not in RANGE_TESTS:
        raise SparringError(f"{folder} is not a range test: {HOW_TO_RUN}")
    rates, losses = np.array(_updates(folder)).reshape(-1, 2).T
    if len(rates) < FEWEST_UPDATES:
        raise SparringError(
            f"{folder} has {len(rates)} updates, and {FEWEST_UPDATES} are needed: "
            "raise world_model.epochs, or lower world_model.scheduler.start_lr if it diverged"
        )
    if not (np.isfinite(rates).all() and rates[0] > 0 and (np.diff(rates) > 0).all()):
        raise SparringError(f"{folder / JSONL}: learning_rate must be positive and rise")
    if not np.isfinite(losses[0]):
        raise SparringError(f"{folder / JSONL}: the first update has no finite loss")
    return RangeTest(folder, kind, rates, losses)


def analyze(test: RangeTest) -> Reading:
    finite = int(np.isfinite(test.losses).cumprod().sum())
    losses, reach = test.losses[:finite], round(SMOOTHING_SHARE * finite)
    # Medians remove spikes, and means the medians' steps. Both are centred, so neither lags.
    windows = [slice(max(0, at - reach), at + min(at, reach) + 1) for at in range(finite)]
    medians = np.array([np.median(losses[window]) for window in windows])
    smoothed = np.array([medians[window].mean() for window in windows])

    lowest = reach + int(smoothed[reach:].argmin())  # the first few are hardly smoothed
    fall = np.median(losses[: reach + 1]) - smoothed[lowest]
    noise = 1.5 * np.median(np.abs(losses - smoothed)[: lowest + 1])  # about one deviation
    fell = fall > 2 * noise
    # On a plateau the lowest point is anywhere, but the plateau's start is steady.
    floor = int(np.argmax(smoothed <= smoothed[lowest] + FLOOR_SHARE * fall))
    ceiling = smoothed[lowest] + max(DIVERGED_SHARE * fall, 2 * noise)
    diverged = next((at for at in range(lowest, finite) if medians[at] > ceiling), finite)
    # A test that was stopped for diverging ends too soon for the medians to follow.
    while diverged > floor + 1 and losses[diverged - 1] > ceiling + 2 * noise:
        diverged -= 1
    return Reading(
        smoothed,
        float(test.rates[floor]) if fell else None,
        float(test.rates[diverged]) if diverged < len(test.rates) else None,
    )


def plot_range_test(
    test: RangeTest, reading: Reading, suggestion: float | None, highest: float
) -> Figure:
    """Rates above `highest` are left out."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.add_subplot(
        title=f"{test.type.replace('_', ' ')}, {test.folder.absolute().name}",
        xlabel="learning rate",
        ylabel="loss",
        xscale="log" if test.type == EXPONENTIAL_RANGE_TEST else "linear",
    )
    shown = int((test.rates <= highest).sum()) + 1  # one more takes the line to the edge
    rates, losses, smoothed = test.rates[:shown], test.losses[:shown], reading.smoothed[:shown]
    axes.plot(rates, losses, ".", color="0.7", markersize=4, label="each update")
    axes.plot(rates[: len(smoothed)], smoothed, color="C0", linewidth=2, label="smoothed")
    right = min(highest, rates[-1])
    for name, rate, colour, dashes in (
        ("suggested", suggestion, "C2", "-"),
        ("stops falling", reading.floor_rate, "C1", "--"),
        ("diverges", reading.diverged_rate, "C3", ":"),
    ):
        if rate is not None and rate <= highest:
            label = f"{name}: {rate:.2g}"
            axes.axvline(rate, color=colour, linestyle=dashes, linewidth=2, label=label)
    if axes.get_xscale() == "log":
        axes.set_xlim(right=right * (right / rates[0]) ** 0.02)
    else:
        axes.set_xlim(0, right * 1.02)

    falling = losses[: int(smoothed.argmin()) + 1]
    low, start = np.nanmin(losses), max(np.percentile(falling, 95), smoothed[0])
    span = max(start - low, 0.05 * abs(start), 1e-9)
    axes.set_ylim(low - 0.05 * span, low + HEADROOM * span)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure


def _type(folder: Path) -> str | None:
    """None if the config has lost it."""
    return flattened(saved_config(folder)).get("world_model.scheduler.type")


def _updates(folder: Path) -> list[tuple[float, float]]:
    """Each update's rate and loss. The log leaves out a loss that is not finite."""
    path, updates = folder / JSONL, []
    for line, record in read_json_values(path, MAX_FILE_BYTES):
        try:
            if record["stage"] == "pretrain" and "learning_rate" in record:
                updates.append((float(record["learning_rate"]), float(record.get("loss", "nan"))))
        except (KeyError, TypeError, ValueError) as error:
            raise SparringError(f"{path}, line {line}: not a record of metrics") from error
    return updates
