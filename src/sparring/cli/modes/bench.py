"""mode=bench: how fast each part of Sparring runs on this machine. See docs/results.md."""

import sys

from sparring.bench.benchmark import benchmark
from sparring.bench.case import Workload
from sparring.bench.simulation import PROGRAM
from sparring.bench.strength import Race
from sparring.errors import SparringError
from sparring.model.networks.registry import find_network
from sparring.pipeline.context import Context


def run(context: Context) -> None:
    games = [context.of_game(name) for name in context.config.bench.games or [context.config.game]]
    games[0].announce()
    races = [found for each in games if (found := race(each))]
    benchmark(list(map(workload, games)), races, context.report, context.say, context.follow)


def race(context: Context) -> Race | None:
    """It trains with the rest of this command's settings."""
    config, parts = context.config, context.config.bench.parts
    if parts and "strength" not in parts:
        return None
    if not context.has_winner:
        fault = f"game={config.game} has no winner, which bench.parts=strength needs"
        if parts:
            raise SparringError(fault)
        context.say(f"left out: {fault}")
        return None
    for network in config.bench.strength.networks:
        find_network(network)
    assert context.command, "only the command line's context can be run again"
    name, overrides = context.command
    command = [sys.executable, "-P", "-c", PROGRAM, "--config-name", name, *map(str, overrides)]
    batch = context.batch("evaluate", config.bench.strength.matches)
    rival = context.agent(config.team2, "team2")
    return Race([*command, "mode=train", "report=null"], context.held_out_envs, batch, rival)


def workload(context: Context) -> Workload:
    config = context.config
    return Workload(
        envs=context.training_envs,
        device=context.device,
        device_setting=config.device,
        batch=context.batch,
        settings=config.bench,
        skill=config.collect.skill,
        pretraining=config.world_model,
        rl=config.train.rl,
        provenance=context.journal.provenance,
    )
