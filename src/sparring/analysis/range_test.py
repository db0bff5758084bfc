"""Finds and reads a range test's records, and suggests a learning rate from them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from sparring.core.files import read_json_values, read_text
from sparring.errors import SparringError
from sparring.training.pretrain.schedule import EXPONENTIAL_RANGE_TEST, RANGE_TESTS

MAX_FILE_BYTES = 1 << 28
FEWEST_UPDATES = 5
SMOOTHING_SHARE = 0.025  # of the updates, on either side of each
FLOOR_SHARE = 0.05  # of the loss's whole fall: this near its lowest, it has stopped falling
DIVERGED_SHARE = 0.5  # of the fall, given back
MARGIN = 10  # a rate that a sweep survives for a few updates is too high to stay at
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
    """A run's name begins with its time. One that never reached pretraining does not count."""
    for metrics in sorted(runs.glob("*/metrics.jsonl"), reverse=True):
        folder = metrics.parent
        if (folder / "config.yaml").is_file() and _type(folder) in RANGE_TESTS and _updates(folder):
            return folder
    raise SparringError(f"there is no range test in {runs.absolute()}: {HOW_TO_RUN}")


def read_range_test(folder: Path) -> RangeTest:
    if (kind := _type(folder)) is None:
        raise SparringError(
            f"{folder / 'config.yaml'} is damaged: it has no world_model.scheduler.type"
        )
    if kind not in RANGE_TESTS:
        raise SparringError(f"{folder} is not a range test: {HOW_TO_RUN}")
    rates, losses = np.array(_updates(folder)).reshape(-1, 2).T
    if len(rates) < FEWEST_UPDATES:
        raise SparringError(
            f"{folder} has {len(rates)} updates, and {FEWEST_UPDATES} are needed: "
            "raise world_model.epochs, or lower world_model.scheduler.start_lr if it diverged"
        )
    if not (np.isfinite(rates).all() and rates[0] > 0 and (np.diff(rates) > 0).all()):
        raise SparringError(f"{folder / 'metrics.jsonl'}: learning_rate must be positive and rise")
    if not np.isfinite(losses[0]):
        raise SparringError(f"{folder / 'metrics.jsonl'}: the first update has no finite loss")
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


def _type(folder: Path) -> str | None:
    """None if the config has lost it."""
    path = folder / "config.yaml"
    try:
        config = yaml.safe_load(read_text(path, MAX_FILE_BYTES))
        return str(config["world_model"]["scheduler"]["type"])
    except yaml.YAMLError as error:
        raise SparringError(f"{path} is not YAML: {error}") from error
    except (KeyError, TypeError):
        return None


def _updates(folder: Path) -> list[tuple[float, float]]:
    """Each update's rate and loss. The log leaves out a loss that is not finite."""
    path, updates = folder / "metrics.jsonl", []
    for line, record in read_json_values(path, MAX_FILE_BYTES):
        try:
            if record["stage"] == "pretrain" and "learning_rate" in record:
                updates.append((float(record["learning_rate"]), float(record.get("loss", "nan"))))
        except (KeyError, TypeError, ValueError) as error:
            raise SparringError(f"{path}, line {line}: not a record of metrics") from error
    return updates
