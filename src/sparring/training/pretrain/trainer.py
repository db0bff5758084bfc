"""Pretrains a network on a corpus, and scores it on held-out matches after each epoch."""

import copy
import functools
import itertools
import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sparring.core.progress import Progress, Stage, State
from sparring.core.source import Maps, Source
from sparring.core.spaces import Observation
from sparring.data.corpus import Corpus, Part, span_rows
from sparring.data.feed import Segment, in_order, shuffled, windows
from sparring.data.layout import field_of
from sparring.errors import Choice, check_choice, check_range
from sparring.evaluation.closed_loop import CONTEXT, MODEL, STEPS, roll_out
from sparring.games.interface import Game
from sparring.games.transitions import Transitions
from sparring.model.networks.policy import Policy
from sparring.model.networks.world_model import WorldModel
from sparring.training.optimizer import OPTIMIZERS, Gradients, Means, Optimizer
from sparring.training.pretrain.compiled import CompiledLoss
from sparring.training.pretrain.loss import LossConfig, segment_loss
from sparring.training.pretrain.schedule import SchedulerConfig
from sparring.training.ranks import ALONE, Ranks
from sparring.training.statistics import has_observed, observe
from sparring.training.workers import WorkerPool

MOST_LANES = 4096
UPDATES_PER_REPORT = 20
RANGE_TEST_REPORTS = 2000  # about, at most
DIVERGED = 4  # a range test ends once its loss is this many times its first
VALIDATION_LANES, VALIDATION_WINDOWS = 64, 256
STATISTICS_LANES, STATISTICS_BATCHES = 16, 64


@dataclass
class PretrainingConfig(LossConfig):
    epochs: int
    lanes: int
    segment: int  # decisions that gradients pass through; memory is carried on beyond them
    optimizer: Choice
    learning_rate: float
    warmup_updates: int
    scheduler: SchedulerConfig
    averaged_updates: int  # the model is a running mean of about this many updates' weights
    validation_share: float  # of the matches

    def check(self) -> None:
        check_range("world_model.epochs", self.epochs, 1, 10_000)
        check_range("world_model.lanes", self.lanes, 1, MOST_LANES)
        check_range("world_model.segment", self.segment, 2, 1024)
        check_choice("world_model.optimizer", self.optimizer, OPTIMIZERS)
        check_range("world_model.learning_rate", self.learning_rate, 1e-9, 1e9)
        check_range("world_model.warmup_updates", self.warmup_updates, 0, 1_000_000)
        self.scheduler.check()
        check_range("world_model.averaged_updates", self.averaged_updates, 1, 1_000_000)
        check_range("world_model.state_weight", self.state_weight, 0, 1000)
        check_range("world_model.value_weight", self.value_weight, 0, 1000)
        check_range("world_model.threat_weight", self.threat_weight, 0, 1000)
        check_range("world_model.validation_share", self.validation_share, 0.001, 0.5)


def pretrain(
    model: Policy,
    game: Source,
    corpus: Corpus,
    config: PretrainingConfig,
    seed: int,
    resumed: State | None = None,
    ranks: Ranks = ALONE,
) -> Stage[None]:
    """Progress counts rows. Each epoch's last report adds the held-out metrics.

    A range test reports more often, validates nothing, and ends early if the loss diverges.
    The last report has no state, so a resumed stage always gives it.
    """
    training, held_out = corpus.split(config.validation_share, config.clone)
    if resumed is None and not has_observed(model):
        _observe(model, training, config.segment)
    learner, means = copy.deepcopy(model), Means()
    optimizer = Optimizer(learner, 1.0, config.optimizer, ranks)
    sweeping, own = config.scheduler.is_range_test, slice(ranks.rank, None, ranks.size)
    total, update, first_loss = training.rows * config.epochs, 0, math.inf
    first_epoch, skipped, memories = 0, 0, []
    if resumed is not None:
        model.load_state_dict(resumed["averaged"])
        learner.load_state_dict(resumed["learner"])
        optimizer.load(resumed["optimizer"])
        update, first_loss = resumed["update"], resumed["first_loss"]
        first_epoch, skipped, memories = resumed["epoch"], resumed["batches"], resumed["memories"]

    def state(epoch: int, batches: int, shares: list[Lanes]) -> State:
        return {
            "averaged": model.state_dict(),
            "learner": learner.state_dict(),
            "optimizer": optimizer.state(),
            "update": update,
            "first_loss": first_loss,
            "epoch": epoch,
            "batches": batches,
            "memories": ranks.interleaved([list(lanes.state) for lanes in shares]),
        }

    def gradients(lanes: Lanes, segment: Segment) -> Gradients:
        return lanes.gradients(segment, means, optimizer)

    weights = list[Tensor](model.parameters()), list[Tensor](learner.parameters())
    learner.warm_up()
    with WorkerPool(model.device, config.lanes, ranks) as pool:
        for epoch in range(first_epoch, config.epochs):
            rng = np.random.default_rng([seed, epoch])
            feed = shuffled(training, config.lanes, config.segment, pool.size, rng, skipped, own)
            with feed:
                shares = [Lanes(learner, game, count, corpus.seats, config) for count in feed.lanes]
                for lanes in shares:
                    lanes.compile(config.segment)
                for lanes, memory in zip(shares, memories, strict=False):
                    for part, saved in zip(lanes.state, memory, strict=True):
                        part.copy_(saved)
                updates, started = feed.count * config.epochs, time.perf_counter()
                every = -(-updates // RANGE_TEST_REPORTS) if sweeping else UPDATES_PER_REPORT
                for index, batch in enumerate(feed, skipped + 1):
                    update += 1
                    rate = config.scheduler.rate(
                        update, updates, config.learning_rate, config.warmup_updates
                    )
                    optimizer.step(pool.map(gradients, shares, batch), rate, pool.map)
                    _average(*weights, min(config.averaged_updates, 1 + update // 8))
                    if index % every and index < feed.count and not (sweeping and update == 1):
                        continue
                    done = training.rows * epoch + training.rows * index // feed.count
                    metrics = means.take(ranks) | {"learning_rate": rate}
                    metrics["data_wait_share"] = feed.waited / (time.perf_counter() - started)
                    curves: dict[str, list[float]] = {}
                    if index == feed.count and not sweeping and ranks.rank == 0:
                        metrics["epoch"] = epoch + 1
                        metrics |= _validate(model, game, held_out, config, pool)
                        if predicted := _predicted(model, game, config):
                            found, curves = _validate_rollouts(model, predicted, held_out)
                            metrics |= found
                    diverged = sweeping and not metrics["loss"] < DIVERGED * first_loss
                    first_loss = metrics["loss"] if first_loss == math.inf else first_loss
                    if diverged or (epoch + 1, index) == (config.epochs, feed.count):
                        yield Progress(done, total, metrics, curves)
                        return
                    now = functools.partial(state, epoch, index, shares)
                    yield Progress(done, total, metrics, curves, now)
            skipped, memories = 0, []


class Lanes:
    """One worker's lanes. Their recurrent state is carried from each segment to the next."""

    def __init__(
        self, model: Policy, game: Source, count: int, seats: int, config: LossConfig
    ) -> None:
        self._model, self._game, self._config = model, game, config
        self.state, self._count, self._seats = model.initial_state(count, seats), count, seats
        self._compiled: CompiledLoss | None = None
        # Kept while the maps last, since making them would wait for a GPU.
        self._maps: Maps | None = None
        self._transitions: Transitions | None = None

    def compile(self, length: int) -> None:
        """For `gradients`, if this network and device allow it."""
        predicts = _predicted(self._model, self._game, self._config) is not None
        shape = self._count, length, self._seats
        job = self._model, self._game, predicts, self.state, shape, self._config
        self._compiled = CompiledLoss.of(*job)

    def gradients(self, segment: Segment, means: Means, optimizer: Optimizer) -> Gradients:
        if self._compiled is None:
            return optimizer.gradients(self.loss(segment, means))
        self._compiled(segment, self._transitions_of(segment), means)
        return optimizer.ordered(self._compiled.grads)

    def loss(self, segment: Segment, means: Means, diagnose: bool = False) -> Tensor:
        given = self._model, self._game, self._transitions_of(segment), segment, self.state
        loss, self.state = segment_loss(*given, self._config, means, diagnose)
        return loss

    def _transitions_of(self, segment: Segment) -> Transitions | None:
        model, game = self._model, self._game
        if segment.maps is not self._maps and (predicted := _predicted(model, game, self._config)):
            self._maps = segment.maps
            self._transitions = predicted.transitions(segment.maps, model.device)
        return self._transitions


def _observe(model: Policy, part: Part, length: int) -> None:
    """Take the statistics from a sample of the rows. Each rank takes the same."""
    with shuffled(part, STATISTICS_LANES, length, 1, np.random.default_rng(0)) as feed:
        for [(rows, *_)] in itertools.islice(feed, STATISTICS_BATCHES):
            names = model.spec.zeros(0, 0, "meta")
            seen = Observation((name, rows[field_of(name)][rows["real"]]) for name in names)
            observe(model, [seen.map(lambda each: each.to(model.device))], ALONE)


def _predicted(model: Policy, game: Source, config: LossConfig) -> Game | None:
    """The game, if the model is to predict its next state."""
    wanted = config.state_weight and model.dynamics
    return game if wanted and isinstance(game, Game) and game.spec.has_transitions else None


@torch.no_grad()
def _average(mean: list[Tensor], latest: list[Tensor], updates: int) -> None:
    """A constant rate leaves noise in the weights, which the mean takes out."""
    torch._foreach_lerp_(mean, latest, 1 / updates)


def _validate(
    model: Policy, game: Source, part: Part, config: PretrainingConfig, pool: WorkerPool
) -> dict[str, float]:
    means = Means()

    @torch.no_grad()
    def score(lanes: Lanes, segment: Segment) -> None:
        lanes.loss(segment, means, diagnose=True)

    with in_order(part, VALIDATION_LANES, config.segment, pool.size) as feed:
        shares = [Lanes(model, game, count, part.corpus.seats, config) for count in feed.lanes]
        for batch in feed:
            pool.map(score, shares, batch)
    return {
        name if name.startswith(("norm_", "prob_", "entropy_")) else f"val_{name}": value
        for name, value in means.take().items()
    }


def _validate_rollouts(
    model: Policy, game: Game, part: Part
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """The same windows each epoch. Short matches give less context, and then fewer steps."""
    assert isinstance(model, WorldModel)
    longest = max(int(span_rows(spans).max()) for spans in part.matches.values())
    length = min(longest, CONTEXT + 1 + STEPS)
    found = windows(part, VALIDATION_WINDOWS, length, np.random.default_rng(0))
    if found is None or length < 2:
        return {}, {}
    rollouts = roll_out(model, game, found.maps, found.rows, max(0, length - 1 - STEPS))
    if not rollouts.counted.any():
        return {}, {}
    squared_WT = rollouts.squared_errors(MODEL)
    metrics = {
        "val_rollout_mse_state": rollouts.mean(squared_WT),
        "val_rollout_error_px": rollouts.mean(rollouts.distances(MODEL)),
    }
    return metrics, {"val_rollout_mse_step": rollouts.by_step(squared_WT)}
