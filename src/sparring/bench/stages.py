"""The cases of collection, pretraining, PPO and inference. Data sets go in a temporary `folder`."""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from sparring.bench.case import Case, Laps, Series, Workload, sweep, tenfold
from sparring.bench.hardware import fewer_threads
from sparring.bench.limit import operations
from sparring.bench.sampling import OTHER, WAITING, Targets
from sparring.bench.simulation import fitting, simulator_bytes
from sparring.config.stages import SIZES
from sparring.core.progress import finish
from sparring.core.vec_env import EXPERT
from sparring.data.corpus import Corpus
from sparring.data.feed import Feed
from sparring.data.writer import DataWriter
from sparring.games.interface import SimulatorEnv
from sparring.model.fused.passes import Pass
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig, Policy
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.machine import ppo_bytes, pretraining_bytes, seat_bytes
from sparring.training.collect.collection import collect
from sparring.training.optimizer import Optimizer
from sparring.training.ppo import trainer as training
from sparring.training.ppo.config import SELF, PpoConfig
from sparring.training.ppo.loss import STATE_LOSS_THINNING
from sparring.training.ppo.rollout import RolloutWorker
from sparring.training.pretrain.compiled import CompiledLoss
from sparring.training.pretrain.lesson import lesson_of
from sparring.training.pretrain.schedule import WARMUP_CONSTANT
from sparring.training.pretrain.trainer import Lanes, pretrain

COLLECTED_SEATS = {"cpu": 64, "cuda": 256}  # in all matches of the smaller case
TRAINED_SEATS, FEWEST_TRAINED_MATCHES = 32, 4
UPDATES_AN_EPOCH = 200
SMALL = SIZES["small"]
GPU_PPO_SEATS = 1 << 16  # in all matches: enough to fill a large GPU
INFERENCE_SEATS = {"cpu": 1024, "cuda": 1 << 16}
FEW_MATCHES = (1, 32)
SETTLING_DECISIONS = 32  # after which the experts' observations have projectiles in them

Network = Callable[[], Policy]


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
        lesson_of: "observing",
        Lanes.loss: "forward",
        CompiledLoss.__call__: "forward",
        Optimizer.gradients: "backward",
        Pass.backward: "backward",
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


def ppo(work: Workload) -> Iterator[Series]:
    """Playing and learning together, in self-play. A lap is one rollout and its updates."""
    device, given, (world_model, mlp) = work.device, work.settings.matches, _networks(work)
    with closing(work.envs(work.batch("evaluate", 1))) as env:
        phases: Targets = {
            type(env).step: "simulator",
            RolloutWorker.play: "acting",
            training._gradients: "gradients",
            Optimizer.step: "optimiser",
            RolloutWorker.collect: OTHER,
        }

    def series(network: Network, usual: Case, more: list[Case], weight: float) -> Series:
        minibatches = usual.settings["minibatches"]
        batches = tenfold(usual.batch, minibatches)
        cases = sweep(work, device, usual, given, batches, fewer_threads()) + more
        job = work.game, "ppo", f"PPO, {_named(network())}", "steps/s", device, cases, weight
        return Series(*job, fewest=2 * minibatches, own_threads=True, phases=phases)

    usual, more = _ppo_case(work, world_model, work.rl.ppo(), "ppo_steps_per_s"), []
    if device.type == "cuda" and not given:
        most = max(fitting(work, GPU_PPO_SEATS // work.envs.seats, usual.needed), usual.batch)
        more = [replace(usual, batch=most, key="ppo_large_batch_steps_per_s")]
    yield series(world_model, usual, more, 26)

    recipe, more = work.rl.following(Mlp.kind).ppo(), []
    if recipe.epochs > 1:
        whole = _ppo_case(work, mlp, recipe, "ppo_mlp_recipe_steps_per_s")
        more = sweep(work, device, whole, given)
    usual = _ppo_case(work, mlp, replace(recipe, epochs=1), "ppo_mlp_steps_per_s")
    yield series(mlp, usual, more, 9)


def inference(work: Workload) -> Iterator[Series]:
    """A lap is one decision of every seat: the network and sampling, without the simulator."""
    device, seats = work.device, work.envs.seats

    def series(network: Network) -> Series:
        policy = network()
        each = simulator_bytes(work, 1) + seats * seat_bytes(policy.spec, seats, policy.config)
        usual = Case(
            policy.kind,
            functools.partial(_inference_laps, work, network),
            INFERENCE_SEATS[device.type] // seats,
            operations=operations(policy, seats, 1, 0, 0),
            needed=lambda matches: matches * each,
        )
        cases = sweep(work, device, usual, work.settings.matches, FEW_MATCHES, fewer_threads())
        title = f"inference, {_named(policy)}"
        return Series(work.game, "inference", title, "steps/s", device, cases, 2)

    return map(series, _networks(work))


def _networks(work: Workload) -> tuple[Network, Network]:
    spec, rl = work.envs.spec, work.rl
    return (
        functools.partial(WorldModel, spec, SMALL),
        functools.partial(Mlp, spec, ModelConfig(rl.mlp_width, rl.mlp_layers)),
    )


def _named(policy: Policy) -> str:
    width, blocks = policy.config.width, policy.config.blocks
    if isinstance(policy, Mlp):
        return f"MLP of {'x'.join([str(width)] * blocks)}"
    return f"world model of width {width} with {blocks} blocks"


def _ppo_case(work: Workload, network: Network, config: PpoConfig, key: str) -> Case:
    policy, seats = network(), work.envs.seats
    config = replace(config, steps=10**12, opponents={SELF: 1.0})
    predicted = bool(config.state_weight) / STATE_LOSS_THINNING

    def needed(matches: int) -> int:
        sized = replace(config, matches=matches)
        return ppo_bytes(work.envs.spec, seats, policy.config, sized, work.device)

    return Case(
        policy.kind,
        functools.partial(_ppo_laps, work, network, config),
        config.matches,
        torch.get_num_threads(),
        {"epochs": config.epochs, "minibatches": config.minibatches, "segment": config.segment},
        key,
        operations(policy, seats, 1, config.epochs, predicted),
        needed,
    )


def _ppo_laps(work: Workload, network: Network, config: PpoConfig, matches: int) -> Laps:
    policy, config = network().to(work.device), replace(config, matches=matches)
    job = work.envs, work.batch("ppo", matches)
    with closing(training.fine_tune(policy, *job, config, False)) as stage:
        done = next(stage).done
        if work.device.type == "cuda":  # this one captures the last of the graphs
            done = next(stage).done
        yield 0
        for progress in stage:
            yield progress.done - done
            done = progress.done


def _inference_laps(work: Workload, network: Network, matches: int) -> Laps:
    policy, seats = network().to(work.device), work.envs.seats
    scripted, batch = work.envs.spec.scripted, work.batch("evaluate", matches)
    with closing(work.played_by(scripted[-1], batch) if scripted else work.envs(batch)) as env:
        observation = env.reset()
        for _ in range(SETTLING_DECISIONS if scripted else 0):
            observation = env.step(None).observation
    first_M = torch.zeros(matches, dtype=torch.bool, device=work.device)
    rng = torch.Generator(work.device).manual_seed(work.provenance.seed)
    job = observation, first_M, policy.initial_state(matches, seats), rng
    policy.choose(*job)
    yield 0
    while True:
        policy.choose(*job)
        yield matches * seats
