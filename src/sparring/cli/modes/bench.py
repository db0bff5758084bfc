"""mode=bench: how fast each part of Sparring runs on this machine. See docs/results.md."""

from sparring.bench.benchmark import benchmark
from sparring.bench.case import Workload
from sparring.pipeline.context import Context


def run(context: Context) -> None:
    games = [context.of_game(name) for name in context.config.bench.games or [context.config.game]]
    games[0].announce()
    benchmark(list(map(workload, games)), context.report, context.say, context.follow)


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
