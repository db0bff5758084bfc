"""Time to strength: seconds from a training command to weights that win so often.

The command runs in a process of its own, as a user's would. Each weights file that it writes is
copied as it appears, and judged only after the process has ended.
"""

import bisect
import functools
import math
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sparring.agents.agent import FINE_TUNED, PRETRAINED, Agent, load_agent
from sparring.bench.report import Record
from sparring.config.modes import StrengthSettings
from sparring.core.plain_text import table
from sparring.core.progress import Progress, Stage, finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.evaluation.matches import play_matches
from sparring.evaluation.results import summarize
from sparring.model.networks.mlp import Mlp
from sparring.model.weights import is_finished, read_header, trained_steps

LOOK_SECONDS = 0.05
COMPILING = "compiling "  # how the display begins its line about one


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Race:
    """One game: how to train on it, and whom its bots must beat."""

    command: Sequence[str]  # to which a run adds its own settings
    envs: EnvFactory  # held out
    batch: SimulatorConfig
    opponent: Agent

    @property
    def game(self) -> str:
        return self.envs.source.name


class Written(NamedTuple):
    seconds: float  # since the command
    stage: str
    path: Path  # of the copy


def timed_run(
    race: Race, network: str, seed: int, marks: Sequence[float], deadline: float = math.inf
) -> Stage[Record]:
    """Progress counts weights files. A run that had to compile is run again."""
    own = [f"game={race.game}", f"seed={seed}", f"train.rl.policy_type={network}"]
    own += ["train.run_rl=true"] * (network == Mlp.kind)  # which has no use for pretraining
    for last_try in (False, True):
        with tempfile.TemporaryDirectory(
            prefix="sparring-bench-", ignore_cleanup_errors=True
        ) as folder:
            written, compiled = yield from _watch([*race.command, *own], Path(folder), deadline)
            if last_try or not compiled:
                found = _judged(race, written, marks)
                break
    return {"seed": seed, "compiled": compiled, **found}


def _watch(command: list[str], folder: Path, deadline: float) -> Stage[tuple[list[Written], bool]]:
    """Until PPO's last weights: the matches that close a run change nothing in them."""
    out, log, written = folder / "out", folder / "output.txt", list[Written]()
    seen: dict[Path, tuple[int, int]] = {}
    with log.open("wb") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*command, f"out={out}"], stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        status = None
        while status is None and not (written and _is_last(written[-1])):
            if time.perf_counter() > deadline:
                raise OutOfTime
            time.sleep(LOOK_SECONDS)
            status = process.poll()
            for stage, path in _weights(out):
                with suppress(OSError):  # it is being replaced, and the next look will find it
                    stat, copy = path.stat(), folder / f"{len(written)}.safetensors"
                    if seen.get(path) != (version := (stat.st_mtime_ns, stat.st_ino)):
                        shutil.copyfile(path, copy)
                        written.append(Written(time.perf_counter() - started, stage, copy))
                        seen[path] = version
            yield Progress(len(written), len(written) + 1)
    finally:
        process.kill()
        process.wait()
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    if status or not written:
        cause = lines[-1].removeprefix("error: ") if status and lines else "it wrote no weights"
        raise SparringError(f"the timed run, {' '.join(command[-3:])}, failed: {cause}")
    return written, any(line.startswith(COMPILING) for line in lines)


def _weights(out: Path) -> Iterator[tuple[str, Path]]:
    for stage in (PRETRAINED, FINE_TUNED):
        for path in out.glob(f"models/*/{stage}/[!.]*.safetensors"):
            yield stage, path


def _is_last(written: Written) -> bool:
    return written.stage == FINE_TUNED and is_finished(read_header(written.path))


def _judged(race: Race, written: list[Written], marks: Sequence[float]) -> Record:
    points: dict[int, Record] = {}

    @functools.cache
    def win_rate(at: int) -> float:
        seconds, stage, path = written[at]
        bot = load_agent(str(path), race.envs.spec, path.parent, race.batch.backend.device)
        rate = summarize(finish(play_matches(race.envs, (bot, race.opponent), race.batch))).win_rate
        steps = trained_steps(path)
        points[at] = {"seconds": seconds, "stage": stage, "steps": steps, "win_rate": rate}
        return rate

    places = [crossing(win_rate, len(written), mark) for mark in marks]
    return {
        "seconds_to": [None if at is None else written[at].seconds for at in places],
        "seconds": written[-1].seconds,
        "win_rate": win_rate(len(written) - 1),
        "points": [points[at] for at in sorted(points)],
    }


def crossing(win_rate: Callable[[int], float], count: int, mark: float) -> int | None:
    """Weights that have the mark while those before them lack it, or None if the last lack it.

    Bisection judges few, and unlike a search for the first, it does not favour a lucky result.
    """
    if win_rate(count - 1) < mark:
        return None
    return bisect.bisect_left(range(count - 1), mark, key=win_rate)


def summed_up(race: Race, network: str, settings: StrengthSettings, runs: list[Record]) -> Record:
    """A run that misses a mark counts as the slowest, so the median is None if half do."""
    by_mark = zip(*(run["seconds_to"] for run in runs), strict=True)
    medians = [statistics.median(math.inf if s is None else s for s in each) for each in by_mark]
    return {
        "game": race.game,
        "network": network,
        "opponent": race.opponent.name,
        "matches": race.batch.matches,
        "marks": settings.marks,
        "seconds_to": [each if math.isfinite(each) else None for each in medians],
        "runs": runs,
    }


def strength_lines(records: Sequence[Record]) -> Iterator[str]:
    marks = [f"to {100 * mark:g}%" for mark in records[0]["marks"]]
    rows = [["game", "network", "against", "seed", *marks, "to the end", "wins then"]]
    for each in records:
        names = [each["game"], each["network"], each["opponent"]]
        for run in each["runs"]:
            times = map(_seconds, [*run["seconds_to"], run["seconds"]])
            seed = f"{run['seed']}{' (compiling)' * run['compiled']}"
            rows.append([*names, seed, *times, f"{run['win_rate']:.1%}"])
        if each["runs"][1:]:
            rows.append([*names, "median", *map(_seconds, each["seconds_to"]), "", ""])
    yield f"seconds from the command to each win rate, in {records[0]['matches']:,} matches:"
    yield table(rows)


def _seconds(seconds: float | None) -> str:
    return "not reached" if seconds is None else f"{seconds:.1f}"
