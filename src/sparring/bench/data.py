"""The cases of collection and of pretraining. Their data sets go in a temporary `folder`."""

import functools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sparring.bench.case import Case, Laps, Series, Workload, sweep
from sparring.bench.hardware import fewer_threads
from sparring.bench.limit import operations
from sparring.bench.networks import SMALL
from sparring.bench.phases import WAITING, Targets
from sparring.bench.simulation import simulator_bytes
from sparring.core.progress import finish
from sparring.core.vec_env import EXPERT
from sparring.data.corpus import Corpus
from sparring.data.feed import Feed
from sparring.data.writer import DataWriter
from sparring.games.interface import SimulatorEnv
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.machine import pretraining_bytes
from sparring.training.collect.collection import collect
from sparring.training.optimizer import Optimizer
from sparring.training.pretrain.schedule import WARMUP_CONSTANT
from sparring.training.pretrain.trainer import Lanes, pretrain

COLLECTED_SEATS = {"cpu": 64, "cuda": 256}  # in all matches of the smaller case
TRAINED_SEATS, FEWEST_TRAINED_MATCHES = 32, 4
UPDATES_AN_EPOCH = 200


def collection(folder: Path, work: Workload) -> Iterator[Series]:
    """A lap is a whole collection, of the rows that its matches have at the time limit."""
    game, path = work.simulated("collection", expert=True), folder / "collected.h5"

    def laps(matches: int) -> Laps:
        while True:
            yield _collect(work, matches, path)
            path.unlink(missing_ok=True)  # another case may have had its turn since
            yield 0

    phases: Targets = {
        SimulatorEnv.step: "simulator",
        type(game).observe_tokens: "observing",
        DataWriter.append: "writing",
        DataWriter.finish: "writing",
    }
    tenth = work.matches_of(COLLECTED_SEATS[work.device.type])
    needed = functools.partial(simulator_bytes, work)
    usual = Case(EXPERT, laps, 10 * tenth, key="collect_rows_per_s", needed=needed)
    cases = sweep(work, work.device, usual, work.settings.matches, [tenth], fewer_threads())
    job = work.game, "collection", "collection", "rows/s", work.device, cases
    yield Series(*job, weight=14, own_threads=True, phases=phases)


def pretraining(folder: Path, work: Workload) -> Iterator[Series]:
    """A lap is the updates between two reports."""
    game = work.simulated("pretraining", expert=True)
    settings, seats = work.pretraining, work.envs.seats
    phases: Targets = {
        Corpus.read: "reading",
        type(game).observe: "observing",
        Lanes.loss: "forward",
        Optimizer.gradients: "backward",
        Optimizer.step: "optimiser",
        Feed.__next__: WAITING,
    }
    model = WorldModel(game.spec, SMALL)
    usual = Case(
        model.kind,
        functools.partial(_pretraining_laps, work, folder / f"{game.spec.name}.h5"),
        settings.lanes,
        settings={"segment": settings.segment},
        key="pretrain_rows_per_s",
        operations=seats * operations(model, seats, 0, 1, bool(settings.state_weight)),
        needed=functools.partial(pretraining_bytes, game.spec, seats, SMALL, settings.segment),
    )
    given, more = work.settings.lanes, [2 * settings.lanes]
    cases = sweep(work, work.device, usual, given, more, fewer_threads())
    job = work.game, "pretraining", "pretraining", "rows/s", work.device, cases
    yield Series(*job, weight=14, batch_name="lanes", own_threads=True, phases=phases)


def _collect(work: Workload, matches: int, path: Path) -> int:
    job = work.envs, work.batch("collect", matches), matches * work.envs.decisions
    with closing(collect(*job, work.skill, work.rl.gamma, path, work.provenance)) as stage:
        return finish(stage).rows


def _pretraining_laps(work: Workload, path: Path, lanes: int) -> Laps:
    game, settings = work.envs.source, work.pretraining
    steady = replace(settings.scheduler, type=WARMUP_CONSTANT)
    settings = replace(settings, lanes=lanes, epochs=10**6, scheduler=steady)
    if not path.exists():  # in the rehearsal
        _collect(work, max(FEWEST_TRAINED_MATCHES, work.matches_of(TRAINED_SEATS)), path)
    with Corpus([path], game) as once:
        copies = -(-UPDATES_AN_EPOCH * lanes * settings.segment // once.rows)
    model = WorldModel(game.spec, SMALL).to(work.device)
    with (
        Corpus([path] * copies, game) as corpus,
        closing(pretrain(model, game, corpus, settings, work.provenance.seed)) as stage,
    ):
        # An epoch's first lap starts the feed, and its last validates. Neither is timed.
        before = None
        for progress in stage:
            ends = "epoch" in progress.metrics
            yield 0 if before is None or ends else progress.done - before
            before = None if ends else progress.done
