"""--multirun: a run for each job, in one group, and then their results side by side."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from sparring.agents.agent import BEST, FINE_TUNED, NEWEST
from sparring.config.compose import Job
from sparring.config.schema import RESUMABLE_MODES
from sparring.config.sweep import swept_keys
from sparring.core.files import check_writable, user_path, write_json
from sparring.core.plain_text import plain
from sparring.errors import SparringError
from sparring.pipeline.context import Context, running
from sparring.pipeline.display import Display
from sparring.pipeline.judging import entrants
from sparring.pipeline.run import Callback
from sparring.pipeline.training import check_ahead
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.comparison import Comparison, SavedRun
from sparring.runs.resume import differences
from sparring.runs.run_state import new_run_name, run_folders, saved_config
from sparring.training.ranks import Ranks


def run_sweep(jobs: Mapping[str, Job], work: Callable[[Context], None]) -> None:
    """A job that fails does not stop the others. One that is asked to stop does."""
    first, say = next(iter(jobs.values())).config, Display().say
    report_path = user_path(first.report) if first.report else None
    if report_path:
        check_writable(report_path)
    group, resumed = _carried_on([asdict(job.config) for job in jobs.values()])
    group = group or f"sweep-{new_run_name()}"
    jobs = {
        label: job._replace(config=replace(job.config, group=group, resume=name, report=None))
        for (label, job), name in zip(jobs.items(), resumed, strict=True)
    }
    for label, job in jobs.items():
        try:
            check_job(job)
        except SparringError as error:
            raise type(error)(f"{label}: {error}") from error
    records: list[dict[str, Any]] = []
    runs, failures, swept = [], [], swept_keys(jobs)
    try:
        for number, (label, job) in enumerate(jobs.items(), 1):
            say(plain(f"\njob {number} of {len(jobs)} in {group}: {label}"))
            run, report, failure = attempt(job, work)
            if failure:
                say(f"{label} failed, and the sweep goes on: {failure}")
                failures.append((label, failure))
            reason = failure and str(failure)
            records.append({"overrides": label, "run": run, "report": report, "error": reason})
            result = {} if failure or report.get("stopped") else report
            runs.append(SavedRun(run or label, asdict(job.config), result, swept))
            if report.get("stopped"):
                say("the sweep is stopped: the same command with resume=true carries it on")
                break
    finally:
        if report_path and records:
            write_json(report_path, {"group": group, "runs": records} | Comparison(runs).report())
    say(f"\n{Comparison(runs).table()}")
    if failures:
        label, cause = failures[0]
        raise type(cause)(
            f"{len(failures)} of {len(jobs)} jobs failed; the first, {label}: {cause}"
        )


def attempt(
    job: Job,
    work: Callable[[Context], None],
    display: Display | None = None,
    callback: Callback | None = None,
) -> tuple[str | None, dict[str, Any], SparringError | None]:
    """Runs one job. Gives its run's id, if it has one, its report, and why it failed."""
    run, report = None, {}
    try:
        with running(job, display, callback) as context:
            run = context.run_name if job.config.mode in RESUMABLE_MODES else None
            report = context.report
            if not context.journal.finished:
                work(context)
    except SparringError as error:
        return run, report, error
    return run, report, None


def _carried_on(configs: list[dict[str, Any]]) -> tuple[str | None, list[str | bool]]:
    """The sweep's group, and each job's `resume`. By default it is the newest that fits."""
    first, group = configs[0], configs[0]["group"]
    if isinstance(first["resume"], str):
        raise SparringError(f"resume={first['resume']} is one run: a sweep takes resume=true")
    folders = run_folders(user_path(first["out"])) if first["resume"] else []
    stored = {each.name: saved_config(each) for each in folders if Checkpoints(each).paths()}
    found: list[str | bool] = [False] * len(configs)
    for name, saved in stored.items():
        if not saved.get("group") or saved["group"] != (group or saved["group"]):
            continue
        fitting = [
            index
            for index, config in enumerate(configs)
            if not found[index] and saved.get("name") == config["name"]
            if not differences(saved, config)
        ]
        if fitting:
            group, found[fitting[-1]] = saved["group"], name
    return group, found


def check_job(job: Job) -> None:
    """As one of several, before the first of them runs."""
    config = job.config
    context = Context(config, Ranks(0, config.cluster.workers or 1), source=job.source)
    if config.mode == "evaluate":
        entrants(context)
    if config.mode not in RESUMABLE_MODES:
        return
    _, pretraining, tuning = config.stages()
    moving = {
        name for name, stage in NEWEST.items() if (tuning if stage == FINE_TUNED else pretraining)
    }
    train = config.train
    names = [config.collect.agent, train.rl.start, *train.rl.opponents, *train.evaluation.opponents]
    for name in map(str, names):
        if name.lower() in moving or (tuning and name.lower() == BEST):
            raise SparringError(
                f"{name} would mean other weights after each job: give a file or an id"
            )
    if not config.resume:
        check_ahead(context)
