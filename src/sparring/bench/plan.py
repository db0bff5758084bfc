"""The series that a run will time, and the refusal of any that could not run."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from sparring.bench import data, limit, networks, simulation, start
from sparring.bench.case import Series
from sparring.bench.hardware import usable_cores
from sparring.config.schema import BENCH_PARTS, BenchSettings
from sparring.errors import SparringError, check_range
from sparring.pipeline.context import Context
from sparring.pipeline.machine import Demand, check_fits

SIZED_BY = {"pretraining": "world_model.lanes", "ppo": "train.rl.matches"}


def plan(games: list[Context], folder: Path) -> list[Series]:
    """The limit comes first, since the others are compared with it."""
    settings = games[0].config.bench
    for threads in settings.threads or ():
        check_range("bench.threads", threads, 1, usable_cores())
    of_a_game: dict[str, Callable[[Context], Iterator[Series]]] = {
        "simulator": simulation.simulator,
        "gymnasium": simulation.gymnasium,
        "collection": functools.partial(data.collection, folder),
        "pretraining": functools.partial(data.pretraining, folder),
        "ppo": networks.ppo,
        "inference": networks.inference,
        "start": start.start,
    }
    parts = settings.parts or BENCH_PARTS
    planned = list(limit.limit(games[0])) if "limit" in parts else []
    for context in games:
        for part in (part for part in of_a_game if part in parts):
            try:
                planned += of_a_game[part](context)
            except SparringError as error:  # an extra is missing
                if settings.parts:
                    raise
                context.say(f"left out: {error}")
    check_fits(*(each for series in planned for each in _demands(series, settings)))
    return planned


def _demands(series: Series, settings: BenchSettings) -> Iterator[Demand]:
    key, given = f"bench.{series.batch_name}", getattr(settings, series.batch_name, None)
    for case in series.cases:
        if case.batch < (minibatches := case.settings.get("minibatches", 1)):
            raise SparringError(
                f"{key}={case.batch} is fewer than PPO's {minibatches} minibatches: raise it, or "
                "leave ppo out of bench.parts"
            )
        if given or case.key:
            sized_by = key if given else SIZED_BY.get(series.part, key)
            others = "environment.max_ships or the segment"
            yield Demand(sized_by, case.batch, case.needed, series.device, others, minibatches)
