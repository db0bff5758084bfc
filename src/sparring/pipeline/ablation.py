"""What pretraining is worth, against PPO from scratch and against the MLP.

Each arm is an ordinary run, in a folder of its own under this run's.
"""

import copy
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from sparring.agents.agent import Agent
from sparring.analysis.ablation import plot_ablation, tabulate
from sparring.analysis.pictures import save_png
from sparring.config.modes import PRETRAINED_ARMS
from sparring.config.schema import Config
from sparring.config.stages import SCRATCH
from sparring.core.files import write_json
from sparring.core.progress import Progress, finish
from sparring.core.vec_env import EXPERT, EXTERNAL
from sparring.errors import SparringError
from sparring.evaluation.curves import Curve, Point
from sparring.evaluation.results import Summary
from sparring.games.interface import Snapshot
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import Policy
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.collecting import Collection, collect_data
from sparring.pipeline.context import Context
from sparring.pipeline.judging import evaluate
from sparring.pipeline.pretraining import pretrain_model
from sparring.pipeline.tuning import Tuning, check_tuning, ppo_stage, starting_policy
from sparring.training.ppo.config import SELF
from sparring.training.ppo.trainer import fine_tune

MEASURED_AT = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)  # shares of an arm's steps


def ablate(context: Context) -> None:
    config, settings = context.config, context.config.ablation
    opponent = context.agent(settings.opponent, "ablation.opponent")
    _check_ahead(context)
    context.announce()
    _compile(context)
    folder, curves = context.journal.folder, []
    for seed in settings.seeds:
        seeded = replace(config, seed=seed)
        needed = any(arm in PRETRAINED_ARMS for arm in settings.arms)
        with _data(seeded, folder / f"data-{seed}", needed) as (data, collect_seconds):
            for arm in settings.arms:
                context.say(f"\n{arm}, seed {seed}")
                with Context(_arm_config(seeded, arm, folder / f"{arm}-{seed}")) as own:
                    curves.append(_measure(own, arm, opponent, data, collect_seconds))
                # After every arm, so that an interrupted ablation keeps what it has measured.
                plot = folder / "ablation.png"
                save_png(plot_ablation(curves, settings.opponent, settings.matches), plot)
                context.report.update(plot=str(plot.absolute()), curves=list(map(asdict, curves)))
                write_json(folder / "summary.json", context.report)
    context.say("\n".join(["", *tabulate(curves), "", f"plot: {folder / 'ablation.png'}"]))


def _check_ahead(context: Context) -> None:
    config = context.config
    spec = context.game.spec
    if not (EXPERT in spec.scripted and context.has_winner):
        raise SparringError(
            f"mode=ablation needs an {EXPERT} and a winner, unlike game={spec.name}"
        )
    if config.world_model.data or config.train.rl.start:
        raise SparringError(
            "mode=ablation makes its own data and weights, to time them: "
            "leave out world_model.data and train.rl.start"
        )
    if config.league.generations:
        raise SparringError("mode=ablation measures plain PPO: leave out league.generations")
    if config.world_model.scheduler.is_range_test:
        raise SparringError("mode=ablation needs world_model.scheduler.type=warmup_constant")
    if "dynamics" in config.ablation.arms and not config.world_model.state_weight:
        raise SparringError("the dynamics arm needs a world_model.state_weight above 0")
    if "dynamics" in config.ablation.arms and not spec.has_transitions:
        raise SparringError(f"the dynamics arm needs transitions, and game={spec.name} has none")
    for arm in config.ablation.arms:
        own = _arm_config(config, arm, context.out)
        own.train.check(spec)
        check_tuning(context.run, context, Tuning.of(own, context))


def _compile(context: Context) -> None:
    """So that the first arm does not pay for it."""
    game, maps = context.game, context.training_maps
    simulator = game.simulator(context.environment, maps, context.batch("evaluate", 2))
    snapshot = Snapshot._make(part.contiguous() for part in simulator.snapshot)
    game.observe(snapshot, maps)
    if game.spec.has_transitions:
        transitions = game.transitions(maps, context.device)
        transitions.player_features(snapshot.players, snapshot.map_ids)
        transitions.flights(snapshot, simulator.outcome.actions)
    policy = WorldModel(game.spec, context.config.world_model.model(context.device.type == "cuda"))
    rl = replace(context.config.train.rl.ppo(), steps=1, opponents={SELF: 1})
    batch = context.batch("ppo", 2)
    finish(fine_tune(policy.to(context.device), context.training_envs, batch, rl, False))


@contextmanager
def _data(config: Config, out: Path, needed: bool) -> Iterator[tuple[Path | None, float]]:
    """A seed's data set, and the seconds that it took. It is deleted afterwards."""
    if not needed:
        yield None, 0.0
        return
    try:
        untracked = replace(config.logging, wandb=False, tensorboard=False)
        with Context(replace(config, out=str(out), logging=untracked)) as context:
            started = _start_clock(context)
            path = collect_data(context.run, context, Collection.of(config))
            seconds = time.perf_counter() - started
        yield path, seconds
    finally:
        shutil.rmtree(out, ignore_errors=True)


def _start_clock(context: Context) -> float:
    """Every arm builds the maps, checks a GPU and opens its logs, so no arm is charged for it."""
    _ = context.training_maps, context.batch("ppo", 1), context.journal.log
    return time.perf_counter()


def _arm_config(config: Config, arm: str, out: Path) -> Config:
    recipe = WorldModel.kind if arm in PRETRAINED_ARMS else arm
    rl = replace(
        config.train.rl.following(recipe),
        steps=config.ablation.steps[arm],
        policy_type=Mlp.kind if arm == Mlp.kind else WorldModel.kind,
        start=None if arm in PRETRAINED_ARMS else SCRATCH,
    )
    world_model = config.world_model
    if arm == "imitation":
        world_model, rl = replace(world_model, state_weight=0), replace(rl, state_weight=0)
    train = replace(config.train, rl=rl)
    return replace(config, mode="train", out=str(out), world_model=world_model, train=train)


def _measure(
    context: Context, arm: str, opponent: Agent, data: Path | None, collect_seconds: float
) -> Curve:
    """Train one arm on the clock, and only then play its checkpoints."""
    config, started = context.config, _start_clock(context)
    collect_seconds *= arm in PRETRAINED_ARMS
    run, job, pretrained = context.run, Tuning.of(config, context), None
    if arm in PRETRAINED_ARMS:
        pretrained = pretrain_model(run, context, config.world_model, WorldModel.kind, data)
    pretrain_seconds = time.perf_counter() - started
    policy, start = starting_policy(run, context, job, pretrained)
    job = replace(job, rl=job.rl.for_size(policy.config))
    checkpoints: list[tuple[int, float, Policy]] = []
    due = list(MEASURED_AT)

    def keep(steps: int) -> None:
        seconds = collect_seconds + time.perf_counter() - started
        checkpoints.append((steps, seconds, copy.deepcopy(policy)))

    def watch(progress: Progress) -> None:
        if progress.done >= due[0] * progress.total:
            keep(progress.done)
            due[:] = [share for share in due if share * progress.total > progress.done]

    keep(0)
    context.follow("ppo", "steps", ppo_stage(run, context, job, policy, start), watch)
    points = []
    for steps, seconds, checkpoint in checkpoints:
        teams = Agent(arm, EXTERNAL, checkpoint), opponent
        summary = evaluate(run, context, teams, config.ablation.matches)
        assert isinstance(summary, Summary)
        points.append(Point(steps, seconds, summary.win_rate))
        context.say(f"  at step {steps:,}, after {seconds:.0f} s: {summary.win_rate:.1%} wins")
    return Curve(arm, config.seed, collect_seconds, pretrain_seconds, points)
