"""mode=bench: the speed of the simulator, its Gymnasium environment and PPO on this machine."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace

import torch

from sparring.errors import SparringError
from sparring.extras import require_extra
from sparring.games.interface import Batch
from sparring.kernels.launch import CPU
from sparring.model.world_model import WorldModel
from sparring.modes.context import Context
from sparring.modes.machine import check_ppo_fits, memory_bytes, ppo_bytes, seat_bytes
from sparring.modes.schema import SIZES
from sparring.training.ppo import fine_tune
from sparring.training.ppo_config import SELF, PpoConfig

REPEATS = 5
SIMULATED_MATCHES = 1024
ACTION_BATCHES = 61  # drawn before the clock starts, and played in turn
ROLLOUTS = 2  # in each repeat
# Enough to fill a large GPU. One with too little memory for them gets half as many, or fewer.
GPU_SIMULATED_MATCHES, GPU_OBSERVED_MATCHES, GPU_PPO_MATCHES = 1 << 18, 1 << 16, 1 << 15
GPU_MEMORY_SHARE = 0.5


def run(context: Context) -> None:
    spec, seats, model = context.game.spec, context.environment.max_ships, SIZES["small"]
    ppo = replace(context.config.train.rl.ppo(), steps=10**12, opponents={SELF: 1.0})
    check_ppo_fits(spec, seats, model, ppo, context.device)
    context.announce()
    core = replace(context.batch("evaluate", SIMULATED_MATCHES), backend=CPU)
    weakest = _simulator(context, core, spec.scripted[0], observe=False)
    _report(context, "sim_ticks_per_s_per_core", weakest)
    experts = _simulator(context, core, "expert", observe=False)
    _report(context, "sim_expert_ticks_per_s_per_core", experts)
    observed = _simulator(context, core, "expert", observe=True)
    _report(context, "sim_expert_observed_ticks_per_s_per_core", observed)
    try:
        require_extra("envs", "gymnasium_steps_per_s")
    except SparringError as error:
        context.say(f"left out: {error}")
    else:
        _report(context, "gymnasium_steps_per_s", _gymnasium(context))
    _report(context, "ppo_steps_per_s", _ppo(context, ppo))
    if context.device.type == "cuda":
        _fill_gpu(context, ppo)


def _fill_gpu(context: Context, ppo: PpoConfig) -> None:
    spec, seats = context.game.spec, context.environment.max_ships
    for name, most, player, observe in (
        ("sim_ticks_per_s", GPU_SIMULATED_MATCHES, spec.scripted[0], False),
        ("sim_expert_observed_ticks_per_s", GPU_OBSERVED_MATCHES, "expert", True),
    ):
        # A match holds two observations, and state that is smaller than two more.
        matches = _fitting(context, most, lambda n: 4 * n * seats * seat_bytes(spec, seats))
        rates = _simulator(context, context.batch("evaluate", matches), player, observe)
        _report(context, name, rates, f"{matches:,} matches; ")

    def needed(matches: int) -> int:
        return ppo_bytes(spec, seats, SIZES["small"], replace(ppo, matches=matches), context.device)

    matches = max(ppo.matches, _fitting(context, GPU_PPO_MATCHES, needed))
    rates = _ppo(context, replace(ppo, matches=matches))
    _report(context, "ppo_large_batch_steps_per_s", rates, f"{matches:,} matches; ")


def _report(context: Context, name: str, rates: list[float], note: str = "") -> None:
    context.report[name] = median = statistics.median(rates)
    spread = f"median of {REPEATS}; {min(rates):,.0f} to {max(rates):,.0f}"
    context.say(f"{name}: {median:,.0f} ({note}{spread})")


def _fitting(context: Context, matches: int, needed: Callable[[int], int]) -> int:
    while matches > 1 and needed(matches) > GPU_MEMORY_SHARE * memory_bytes(context.device):
        matches //= 2
    return matches


def _simulator(context: Context, batch: Batch, player: str, observe: bool) -> list[float]:
    """Restarts included, on one CPU thread or on the GPU."""
    game, threads, batch = context.game, torch.get_num_threads(), replace(batch, observe=observe)
    simulator = game.simulator(context.environment, context.training_maps, batch)
    simulator.drivers.fill_(game.spec.scripted.index(player))
    decisions, rates = _repeat_decisions(context), []
    torch.set_num_threads(1)
    for _ in range(REPEATS):
        started = time.perf_counter()
        for _ in range(decisions):
            simulator.step()
        if batch.backend.cuda:
            torch.cuda.synchronize()
        ticks = batch.matches * decisions * game.spec.decision_ticks
        rates.append(ticks / (time.perf_counter() - started))
    torch.set_num_threads(threads)
    return rates


def _gymnasium(context: Context) -> list[float]:
    """The vector environment with its defaults, on every CPU thread. Agents act at random."""
    from sparring.envs.vector import VectorMatches

    config, environment = context.config, context.environment
    env = VectorMatches(config.game, SIMULATED_MATCHES, map_seed=config.seed, **asdict(environment))
    env.action_space.seed(config.seed)
    choices, rates = [env.action_space.sample() for _ in range(ACTION_BATCHES)], []
    env.reset(seed=config.seed)
    for _ in range(REPEATS):
        started = time.perf_counter()
        for step in range(decisions := _repeat_decisions(context)):
            env.step(choices[step % ACTION_BATCHES])
        rates.append(SIMULATED_MATCHES * decisions / (time.perf_counter() - started))
    return rates


def _repeat_decisions(context: Context) -> int:
    """A repeat is one time limit of a 1v1, and as much work for more seats."""
    environment = context.environment
    return -(-2 * context.game.match_decisions(environment) // environment.max_ships)


def _ppo(context: Context, config: PpoConfig) -> list[float]:
    """Playing and learning together, in self-play, with the small world model."""
    policy = WorldModel(context.game.spec, SIZES["small"]).to(context.device)
    maps, batch = context.training_maps, context.batch("ppo", config.matches)
    stage = fine_tune(policy, context.game, context.environment, maps, batch, config, False)
    with closing(stage):
        next(stage)  # compiles kernels; the next one captures the last of the graphs
        done, rates = next(stage).done, []
        for _ in range(REPEATS):
            started, before = time.perf_counter(), done
            for _ in range(ROLLOUTS):
                done = next(stage).done
            rates.append((done - before) / (time.perf_counter() - started))
    return rates
