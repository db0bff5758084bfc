"""The jobs of --multirun: one for each combination of the swept values."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from sparring.config.compose import Job, load_job, reader
from sparring.config.schema import MEASURING_MODES, RESUMABLE_MODES
from sparring.config.spelling import split
from sparring.errors import SparringError

MAX_JOBS = 256
SWEPT_MODES = (*RESUMABLE_MODES, *MEASURING_MODES)
OF_THE_WHOLE = ("mode", "out", "report", "group", "resume")


def load_jobs(name: str, arguments: Sequence[str]) -> dict[str, Job]:
    """Each under its swept values. As in Hydra, the last key varies fastest."""
    axes = [_overrides(argument) for argument in arguments]
    if math.prod(map(len, axes)) > MAX_JOBS:
        raise SparringError(f"the sweep has over {MAX_JOBS} jobs: split it, with one group=NAME")
    swept = [reader().parted(axis[0])[0] for axis in axes if len(axis) > 1]
    for key in swept:
        if key in OF_THE_WHOLE:
            raise SparringError(f"{key} cannot be swept, since it is the whole sweep's: give one")
        if [reader().parted(axis[0])[0] for axis in axes].count(key) > 1:
            raise SparringError(f"{key} is swept, and given again: keep one")
    jobs: dict[str, Job] = {}
    for overrides in itertools.product(*axes):
        label = " ".join(each for each, axis in zip(overrides, axes, strict=True) if len(axis) > 1)
        job = load_job(name, overrides)
        if (mode := job.config.mode) not in SWEPT_MODES:
            raise SparringError(f"mode={mode} cannot be swept: -m is for {', '.join(SWEPT_MODES)}")
        if any(job.config == other.config for other in jobs.values()):
            raise SparringError(f"the sweep would run {label} twice: list each value once")
        jobs[label] = job
    return jobs


def swept_keys(jobs: Mapping[str, Job]) -> list[str]:
    axes = zip(*(job.command[1] for job in jobs.values()), strict=True)
    return [reader().parted(axis[0])[0] for axis in axes if len(set(axis)) > 1]


def _overrides(argument: str) -> list[str]:
    key, text = reader().parted(argument)
    return [f"{key}={value}" for value in listed_values(key, text)]


def listed_values(key: str, text: str) -> list[str]:
    """Commas part them, unless they are within quotes or brackets."""
    argument = f"{key}={text}"
    if re.fullmatch(r"\s*range\(.*\)\s*", text):
        try:
            steps = OverridesParser.create().parse_override(f"key={text}").sweep_string_iterator()
            values = list(itertools.islice(steps, MAX_JOBS + 1))
        except (HydraException, ValueError) as error:
            raise SparringError(
                f"{argument} is not range(start,stop) or range(start,stop,step)"
            ) from error
    else:
        values = list(split(re.sub(r"^\s*choice\((.*)\)\s*$", r"\1", text)))
    if not values or (len(values) > 1 and not all(values)):
        raise SparringError(f"{argument} lacks a value")
    return values
