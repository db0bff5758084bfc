"""mode=bench: the speed of the simulator and of PPO on this machine."""

import statistics
import time
from contextlib import closing
from dataclasses import replace

import torch

from sparring.kernels.launch import CPU
from sparring.model.world_model import WorldModel
from sparring.modes.context import Context
from sparring.modes.machine import check_ppo_fits
from sparring.modes.schema import SIZES
from sparring.training.ppo import SELF, fine_tune

REPEATS = 5
SIMULATED_MATCHES = 1024
ROLLOUTS = 2  # in each repeat


def run(context: Context) -> None:
    seats, ppo = context.environment.max_ships, context.config.train.rl
    check_ppo_fits(context.game.spec, seats, SIZES["small"], ppo, context.device)
    context.announce()
    figures = {
        "sim_ticks_per_s_per_core": _simulator(context, "random", observe=False),
        "sim_expert_observed_ticks_per_s_per_core": _simulator(context, "expert", observe=True),
        "ppo_steps_per_s": _ppo(context),
    }
    for name, rates in figures.items():
        context.report[name] = median = statistics.median(rates)
        context.say(
            f"{name}: {median:,.0f} (median of {REPEATS}; {min(rates):,.0f} to {max(rates):,.0f})"
        )


def _simulator(context: Context, player: str, observe: bool) -> list[float]:
    """Whole matches on one CPU thread, restarts included."""
    game, threads = context.game, torch.get_num_threads()
    batch = replace(context.batch("evaluate", SIMULATED_MATCHES), observe=observe, backend=CPU)
    simulator = game.simulator(context.environment, context.training_maps, batch)
    simulator.drivers.fill_(game.spec.scripted.index(player))
    decisions, rates = game.match_decisions(context.environment), []
    torch.set_num_threads(1)
    for _ in range(REPEATS):
        started = time.perf_counter()
        for _ in range(decisions):
            simulator.step()
        ticks = batch.matches * decisions * game.spec.decision_ticks
        rates.append(ticks / (time.perf_counter() - started))
    torch.set_num_threads(threads)
    return rates


def _ppo(context: Context) -> list[float]:
    """Playing and learning together, in self-play, with the small world model."""
    config = replace(context.config.train.rl.ppo(), steps=10**12, opponents={SELF: 1.0})
    policy = WorldModel(context.game.spec, SIZES["small"]).to(context.device)
    maps, batch = context.training_maps, context.batch("ppo", config.matches)
    stage = fine_tune(policy, context.game, context.environment, maps, batch, config, False)
    with closing(stage):
        done, rates = next(stage).done, []
        for _ in range(REPEATS):
            started, before = time.perf_counter(), done
            for _ in range(ROLLOUTS):
                done = next(stage).done
            rates.append((done - before) / (time.perf_counter() - started))
    return rates
