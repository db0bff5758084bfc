"""The cases of PPO and of inference, for the small world model and for the MLP."""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace

import torch

from sparring.bench.case import Case, Laps, Series, sweep, tenfold
from sparring.bench.hardware import fewer_threads
from sparring.bench.limit import operations
from sparring.bench.phases import OTHER, Targets
from sparring.bench.simulation import fitting, new_simulator, simulator_bytes, simulator_step
from sparring.config.schema import SIZES
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig, Policy
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.context import Context
from sparring.pipeline.machine import ppo_bytes, seat_bytes
from sparring.training.optimizer import Optimizer
from sparring.training.ppo import trainer as training
from sparring.training.ppo.config import SELF, PpoConfig
from sparring.training.ppo.loss import STATE_LOSS_THINNING
from sparring.training.ppo.rollout import RolloutWorker

SMALL = SIZES["small"]
GPU_PPO_SEATS = 1 << 16  # in all matches: enough to fill a large GPU
INFERENCE_SEATS = {"cpu": 1024, "cuda": 1 << 16}
FEW_MATCHES = (1, 32)
SETTLING_DECISIONS = 32  # after which the experts' observations have projectiles in them

Network = Callable[[], Policy]


def ppo(context: Context) -> Iterator[Series]:
    """Playing and learning together, in self-play. A lap is one rollout and its updates."""
    rl, device, given = context.config.train.rl, context.device, context.config.bench.matches
    world_model, mlp = _networks(context)

    def swept(usual: Case, minibatches: int) -> list[Case]:
        batches = tenfold(usual.batch, minibatches)
        return sweep(context, device, usual, given, batches, fewer_threads())

    usual = _ppo_case(context, world_model, rl.ppo(), "ppo_steps_per_s")
    cases = swept(usual, rl.minibatches)
    if device.type == "cuda" and not given:
        most = fitting(context, GPU_PPO_SEATS // context.environment.max_ships, usual.needed)
        cases.append(
            replace(usual, batch=max(most, usual.batch), key="ppo_large_batch_steps_per_s")
        )
    yield _ppo_series(context, world_model, cases, rl.minibatches, 26)

    recipe = rl.following(Mlp.kind).ppo()
    usual = _ppo_case(context, mlp, replace(recipe, epochs=1), "ppo_mlp_steps_per_s")
    cases = swept(usual, recipe.minibatches)
    if recipe.epochs > 1:
        usual = _ppo_case(context, mlp, recipe, "ppo_mlp_recipe_steps_per_s")
        cases += sweep(context, device, usual, given)
    yield _ppo_series(context, mlp, cases, recipe.minibatches, 9)


def inference(context: Context) -> Iterator[Series]:
    """A lap is one decision of every seat: the network and sampling, without the simulator."""
    device, spec, seats = context.device, context.game.spec, context.environment.max_ships

    def cases(network: Network) -> list[Case]:
        policy = network()
        usual = Case(
            policy.kind,
            functools.partial(_inference_laps, context, network),
            INFERENCE_SEATS[device.type] // seats,
            torch.get_num_threads(),
            operations=operations(policy, seats, 1, 0, 0),
            needed=lambda n: (
                simulator_bytes(context, n) + n * seats * seat_bytes(spec, seats, policy.config)
            ),
        )
        given = context.config.bench.matches
        return sweep(context, device, usual, given, FEW_MATCHES, fewer_threads())

    for network in _networks(context):
        title = f"inference, {_named(network())}"
        yield Series(context.config.game, "inference", title, "steps/s", device, cases(network), 2)


def _networks(context: Context) -> tuple[Network, Network]:
    spec, rl = context.game.spec, context.config.train.rl
    return (
        functools.partial(WorldModel, spec, SMALL),
        functools.partial(Mlp, spec, ModelConfig(rl.mlp_width, rl.mlp_layers)),
    )


def _named(policy: Policy) -> str:
    width, blocks = policy.config.width, policy.config.blocks
    if isinstance(policy, Mlp):
        return f"MLP of {'x'.join([str(width)] * blocks)}"
    return f"world model of width {width} with {blocks} blocks"


def _ppo_case(context: Context, network: Network, config: PpoConfig, key: str) -> Case:
    policy, seats = network(), context.environment.max_ships
    config = replace(config, steps=10**12, opponents={SELF: 1.0})
    predicted = bool(config.state_weight) / STATE_LOSS_THINNING

    def needed(matches: int) -> int:
        sized = replace(config, matches=matches)
        return ppo_bytes(context.game.spec, seats, policy.config, sized, context.device)

    return Case(
        policy.kind,
        functools.partial(_ppo_laps, context, network, config),
        config.matches,
        torch.get_num_threads(),
        {"epochs": config.epochs, "minibatches": config.minibatches, "segment": config.segment},
        key,
        operations(policy, seats, 1, config.epochs, predicted),
        needed,
    )


def _ppo_series(
    context: Context, network: Network, cases: list[Case], minibatches: int, weight: float
) -> Series:
    def phases() -> Targets:
        return {
            "simulator": [simulator_step(context)],
            "acting": [(RolloutWorker, "play")],
            "gradients": [(training, "_gradients")],
            "optimiser": [(Optimizer, "step")],
            OTHER: [(RolloutWorker, "collect")],
        }

    title = f"PPO, {_named(network())}"
    return Series(
        *(context.config.game, "ppo", title, "steps/s", context.device, cases, weight),
        fewest=2 * minibatches,
        own_threads=True,
        phases=phases,
    )


def _ppo_laps(context: Context, network: Network, config: PpoConfig, matches: int) -> Laps:
    policy, config = network().to(context.device), replace(config, matches=matches)
    job = context.training_envs, context.batch("ppo", matches)
    with closing(training.fine_tune(policy, *job, config, False)) as stage:
        done = next(stage).done
        if context.device.type == "cuda":  # this one captures the last of the graphs
            done = next(stage).done
        yield 0
        for progress in stage:
            yield progress.done - done
            done = progress.done


def _inference_laps(context: Context, network: Network, matches: int) -> Laps:
    policy, seats = network().to(context.device), context.environment.max_ships
    experts = new_simulator(context, context.batch("evaluate", matches), "expert")
    for _ in range(SETTLING_DECISIONS):
        experts.step()
    first_M = torch.zeros(matches, dtype=torch.bool, device=context.device)
    rng = torch.Generator(context.device).manual_seed(context.config.seed)
    job = experts.observation.named(), first_M, policy.initial_state(matches, seats), rng
    policy.choose(*job)
    yield 0
    while True:
        policy.choose(*job)
        yield matches * seats
