"""Chooses between real and imagined steps for PPO, and sets up the stage that imagines."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparring.agents.agent import model_path
from sparring.config.schema import Config
from sparring.config.stages import RlSettings
from sparring.core.devices import CPU
from sparring.core.progress import Stage
from sparring.core.source import EnvFactory
from sparring.data.latest import latest_data_set
from sparring.data.layout import data_path
from sparring.errors import SparringError
from sparring.model.networks.policy import Policy
from sparring.model.predictor.file import KIND, save_predictor
from sparring.model.predictor.network import obstacle
from sparring.pipeline.pretraining import data_sets
from sparring.pipeline.run import Run
from sparring.pipeline.setup import StageSetup
from sparring.sources.outside import OutsideSource
from sparring.training.imagination.config import AUTO, IMAGINED, REAL, ImaginationConfig
from sparring.training.imagination.experience import Segment
from sparring.training.imagination.loop import Imagining, RealGame
from sparring.training.imagination.player import SEGMENT
from sparring.training.imagination.recordings import read_recordings
from sparring.training.imagination.speed import measure
from sparring.training.imagination.step_log import StepLog
from sparring.training.ppo.config import PpoConfig
from sparring.training.ppo.rollout import Opponent

FEW_COPIES = 4  # so that a few steps make whole episodes
FEWEST_MATCHES = 8  # of a closing evaluation
STEP_LOG = "real_steps.log"


@dataclass(frozen=True)
class ImaginationJob:
    config: ImaginationConfig
    rl: RlSettings
    has_league: bool
    data: list[str]  # that was asked for
    matches: int  # of the closing evaluation
    seconds: float | None  # that those may take

    @classmethod
    def of(cls, config: Config) -> "ImaginationJob":
        train, judged = config.train, config.train.evaluation
        data, league = config.world_model.sources(), bool(config.league.generations)
        return cls(train.imagination, train.rl, league, data, judged.matches, judged.seconds)


def check_imagination(
    setup: StageSetup, job: ImaginationJob, envs: EnvFactory, budget: int | None
) -> None:
    """Before the first stage."""
    if job.rl.source == IMAGINED and (cause := _obstacle(setup, job, envs, budget)):
        raise SparringError(f"train.rl.source={IMAGINED} cannot be used: {cause}")


def imagines(
    run: Run,
    setup: StageSetup,
    job: ImaginationJob,
    envs: EnvFactory,
    policy: Policy,
    budget: int | None,
) -> bool:
    """The choice is kept in the run's report, so that a resumed run makes the same."""
    report, asked = run.report, job.rl.source
    if "source" in report or run.journal.resumed("ppo"):
        return report.get("source") == IMAGINED
    if not envs.source.is_outside or asked == REAL:
        report.update(source=REAL if asked == AUTO else asked)
        return asked == IMAGINED
    if envs.source.is_paced:
        speed, is_slow = job.rl.matches / envs.spec.decision_seconds, True
        cause = _obstacle(setup, job, envs, budget)
    else:
        cause, copies = _obstacle(setup, job, envs, budget), _copies(job, envs, None)
        batch = replace(setup.batch("collect", copies), backend=CPU)
        speeds = measure(envs, batch, policy, None if cause else job.config.model)
        speed, is_slow = speeds.real, speeds.is_slow
    chosen = IMAGINED if asked == IMAGINED or (is_slow and not cause) else REAL
    report.update(source=chosen, steps_per_second=round(speed, 1), slow=is_slow)
    if asked == AUTO:
        why = (
            f"imagination cannot be used, since {cause}" if cause else f"{chosen} steps are sooner"
        )
        run.say(f"the game gives about {speed:,.0f} steps a second, and {why}: see train.rl.source")
    return chosen == IMAGINED


def imagination_stage(
    run: Run,
    setup: StageSetup,
    job: ImaginationJob,
    envs: EnvFactory,
    opponents: Sequence[Opponent],
    policy: Policy,
    pretrained: bool,
    ppo: PpoConfig,
    budget: int | None,
) -> tuple[Stage[None], Policy]:
    """And the weights that are the best at any time."""
    journal, report, copies = run.journal, run.report, _copies(job, envs, budget)

    def affordable(length: float) -> int:
        """Matches of so many decisions."""
        if job.seconds is None or not report.get("slow"):
            return job.matches
        fitting = job.seconds * report["steps_per_second"] / (max(length, 1) * envs.seats)
        at_once = envs.source.most_copies if envs.source.is_paced else envs.source.copy_unit
        matches = min(job.matches, max(FEWEST_MATCHES, at_once, round(fitting)))
        report.update(matches_judged=matches)
        return matches

    batch, slow = setup.batch("ppo", copies), bool(report.get("slow"))
    real = RealGame(envs, opponents, batch, slow, budget, affordable)
    log = StepLog(journal.folder / STEP_LOG)
    loop = Imagining(policy, pretrained, real, ppo, job.config, log)
    path = model_path(setup.out, envs.spec.name, KIND, journal.name)

    def fitted() -> None:
        save_predictor(loop.predictor, path, journal.provenance, loop.done)
        report.update(imagined_steps=loop.imagined)

    stage = loop.run(_recordings(run, setup, job, envs), fitted, journal.resumed("ppo"))
    return stage, loop.judge.best


def few_copies(envs: EnvFactory, most: int) -> int:
    parallel = envs.source.parallel_copies if isinstance(envs.source, OutsideSource) else 1
    return min(most, max(parallel, FEW_COPIES // envs.seats))


def _obstacle(
    setup: StageSetup, job: ImaginationJob, envs: EnvFactory, budget: int | None
) -> str | None:
    if job.has_league or job.rl.seats:
        return f"it is for plain PPO, with no {'league' if job.has_league else 'train.rl.seats'}"
    if setup.ranks.others:
        return "it runs in one process, not in a cluster"
    copies = _copies(job, envs, budget)
    if budget is not None and budget < (least := copies * envs.seats * _episode(envs)):
        each = f" in each of {copies} copies" * (copies > 1)
        return (
            f"a budget of {budget:,} real steps is too small for one episode{each}: "
            f"give {least:,} or more, or lower environment.match_seconds"
        )
    return obstacle(envs.spec)


def _episode(envs: EnvFactory) -> int:
    """Decisions, as far as they are known before any is played."""
    source = envs.source
    guessed = isinstance(source, OutsideSource) and source.has_no_limit(envs.environment)
    return SEGMENT if guessed else math.ceil(envs.decisions / SEGMENT) * SEGMENT


def _copies(job: ImaginationJob, envs: EnvFactory, budget: int | None) -> int:
    source = envs.source
    if job.config.copies or source.is_paced:
        return source.whole(job.config.copies or job.rl.matches)
    copies = few_copies(envs, job.rl.matches)
    fitting = budget // (envs.seats * _episode(envs)) if budget else copies
    return max(1, min(copies, fitting) // source.copy_unit) * source.copy_unit


def _recordings(
    run: Run, setup: StageSetup, job: ImaginationJob, envs: EnvFactory
) -> Iterator[Segment]:
    """Those that were named, or this run's own, or else the latest of another's game."""
    own: list[Path] = [path for path in [data_path(setup.out, run.journal.name)] if path.is_file()]
    latest = setup.source.is_outside and latest_data_set(setup.out, envs.spec.name)
    if not (job.data or own or latest or run.journal.began_with("world_model.data")):
        return
    paths = data_sets(run, setup, job.data, own[0] if own else None)
    rows = 0
    for segment in read_recordings(paths, setup.source, envs.seats, envs.decisions):
        rows += segment["first"].numel()
        yield segment
    run.say(f"the world model starts from {rows:,} recorded decisions, of {paths[0]}")
