"""The cases of collection and of pretraining. Their data sets go in a temporary `folder`."""

import functools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from sparring.bench.case import Case, Laps, Series, matches_of, sweep
from sparring.bench.hardware import fewer_threads
from sparring.bench.limit import operations
from sparring.bench.networks import SMALL
from sparring.bench.phases import WAITING, Targets
from sparring.bench.simulation import simulator_bytes, simulator_step
from sparring.core.progress import finish
from sparring.data.corpus import Corpus
from sparring.data.feed import Feed
from sparring.data.writer import DataWriter
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.context import Context
from sparring.pipeline.machine import pretraining_bytes
from sparring.training.collect.collection import collect
from sparring.training.optimizer import Optimizer
from sparring.training.pretrain.schedule import WARMUP_CONSTANT
from sparring.training.pretrain.trainer import Lanes, pretrain

COLLECTED_SEATS = {"cpu": 64, "cuda": 256}  # in all matches of the smaller case
TRAINED_SEATS, FEWEST_TRAINED_MATCHES = 32, 4
UPDATES_AN_EPOCH = 200


def collection(folder: Path, context: Context) -> Iterator[Series]:
    """A lap is a whole collection, of the rows that its matches have at the time limit."""
    path = folder / "collected.h5"

    def laps(matches: int) -> Laps:
        while True:
            yield _collect(context, matches, path)
            path.unlink(missing_ok=True)  # another case may have had its turn since
            yield 0

    def phases() -> Targets:
        return {
            "simulator": [simulator_step(context)],
            "observing": [(type(context.game), "observe_tokens")],
            "writing": [(DataWriter, "append"), (DataWriter, "finish")],
        }

    device, tenth = context.device, matches_of(context, COLLECTED_SEATS[context.device.type])
    needed, threads = functools.partial(simulator_bytes, context), torch.get_num_threads()
    usual = Case("expert", laps, 10 * tenth, threads, key="collect_rows_per_s", needed=needed)
    cases = sweep(context, device, usual, context.config.bench.matches, [tenth], fewer_threads())
    yield Series(
        *(context.config.game, "collection", "collection", "rows/s", device, cases),
        weight=14,
        own_threads=True,
        phases=phases,
    )


def pretraining(folder: Path, context: Context) -> Iterator[Series]:
    """A lap is the updates between two reports."""
    settings, spec, device = context.config.world_model, context.game.spec, context.device
    seats = context.environment.max_ships

    def phases() -> Targets:
        return {
            "reading": [(Corpus, "read")],
            "observing": [(type(context.game), "observe")],
            "forward": [(Lanes, "loss")],
            "backward": [(Optimizer, "gradients")],
            "optimiser": [(Optimizer, "step")],
            WAITING: [(Feed, "__next__")],
        }

    usual = Case(
        WorldModel.kind,
        functools.partial(_pretraining_laps, context, folder / f"{spec.name}.h5"),
        settings.lanes,
        torch.get_num_threads(),
        {"segment": settings.segment},
        "pretrain_rows_per_s",
        seats * operations(WorldModel(spec, SMALL), seats, 0, 1, bool(settings.state_weight)),
        functools.partial(pretraining_bytes, spec, seats, SMALL, settings.segment),
    )
    given = context.config.bench.lanes
    cases = sweep(context, device, usual, given, [2 * settings.lanes], fewer_threads())
    yield Series(
        *(context.config.game, "pretraining", "pretraining", "rows/s", device, cases),
        weight=14,
        batch_name="lanes",
        own_threads=True,
        phases=phases,
    )


def _collect(context: Context, matches: int, path: Path) -> int:
    config, game, environment = context.config, context.game, context.environment
    job = context.training_envs, context.batch("collect", matches)
    rows, gamma = matches * game.match_decisions(environment), config.train.rl.gamma
    stage = collect(*job, rows, config.collect.skill, gamma, path, context.provenance)
    with closing(stage):
        return finish(stage).rows


def _pretraining_laps(context: Context, path: Path, lanes: int) -> Laps:
    game, settings = context.game, context.config.world_model
    steady = replace(settings.scheduler, type=WARMUP_CONSTANT)
    settings = replace(settings, lanes=lanes, epochs=10**6, scheduler=steady)
    if not path.exists():  # in the rehearsal
        _collect(context, max(FEWEST_TRAINED_MATCHES, matches_of(context, TRAINED_SEATS)), path)
    with Corpus([path], game) as once:
        copies = -(-UPDATES_AN_EPOCH * lanes * settings.segment // once.rows)
    model = WorldModel(game.spec, SMALL).to(context.device)
    with (
        Corpus([path] * copies, game) as corpus,
        closing(pretrain(model, game, corpus, settings, context.config.seed)) as stage,
    ):
        # An epoch's first lap starts the feed, and its last validates. Neither is timed.
        before = None
        for progress in stage:
            ends = "epoch" in progress.metrics
            yield 0 if before is None or ends else progress.done - before
            before = None if ends else progress.done
