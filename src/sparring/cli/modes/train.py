"""mode=train: collect, pretrain, fine-tune with PPO while playing live, and sum up."""

import copy
import functools
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from sparring.agents.agent import FINE_TUNED, find_weights, model_path
from sparring.agents.registry import Generation, Registry
from sparring.agents.standings import best_of
from sparring.cli.modes import validate
from sparring.cli.modes.collect import collect_data, suggest_pretraining
from sparring.cli.modes.evaluate import describe_maps, evaluate
from sparring.cli.modes.train_wm import check_pretraining_fits, name_to_suggest, pretrain_model
from sparring.core.files import write_json
from sparring.core.progress import Progress, Stage
from sparring.data.sources import find_data_sets
from sparring.errors import SparringError
from sparring.live.interface import has_wire, load_wire
from sparring.live.validator import Validation, Validator
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import Policy
from sparring.model.weights import POLICIES, load_policy
from sparring.pipeline.context import Context
from sparring.pipeline.registering import Start, register_run
from sparring.pipeline.tuning import check_tuning, tuning_stage
from sparring.training.keeper import keep_weights


def run(context: Context) -> None:
    config, journal = context.config, context.journal
    collecting, pretraining, tuning = config.train.stages()
    if tuning:
        _check_ahead(context, pretraining)
    if pretraining and config.world_model.data and not journal.is_done("pretrain"):
        find_data_sets(config.world_model.sources(), context.out)
    elif collecting and pretraining and not journal.is_done("pretrain"):
        check_pretraining_fits(context, context.environment.max_ships)
    if pretraining and config.world_model.scheduler.is_range_test:
        raise SparringError(
            f"world_model.scheduler.type={config.world_model.scheduler.type} makes no model to "
            "train further: run it with mode=train_wm"
        )
    context.announce()
    if (
        tuning
        and pretraining
        and (config.train.rl.start or config.train.rl.policy_type == Mlp.kind)
    ):
        context.say(
            "PPO will not start from this run's world model: train.run_rl=true runs it alone"
        )
    if collecting and pretraining and config.world_model.data:
        context.say(
            "pretraining will read world_model.data: train.run_collect=false skips collection"
        )
    if tuning and not has_wire(config.game):
        context.say(f"{config.game} has no live server, so the bot is validated in the simulator")
    data = pretrained = None
    if collecting:
        data = journal.once("collect", lambda: collect_data(context, config.collect.massive))
    if pretraining:
        pretrained = journal.once("pretrain", lambda: pretrain_model(context, data))
    if not tuning:
        _suggest_next_stage(context, data, pretrained)
        return

    weights = model_path(context.out, config.game, FINE_TUNED, context.run_name)
    # Read once, so that the bot is judged against what it began as, whatever becomes of the file.
    start = functools.cache(lambda: starting_policy(context, pretrained))
    with ExitStack() as stack:
        url = None
        if config.train.validation.every_steps and has_wire(config.game):
            url = stack.enter_context(validate.server(context, load_wire(config.game)))
        journal.once("ppo", lambda: _tune(context, start, weights, url))
        context.report.update(weights=str(weights.absolute()))
        _judge(context, start, weights, url)


def _suggest_next_stage(context: Context, data: Path | None, pretrained: Path | None) -> None:
    if pretrained:
        name = name_to_suggest(context, "most_recent_bc", pretrained)
        context.suggest(
            "train.run_rl=true", *[f"train.rl.start={name}"] * (name == str(pretrained))
        )
    elif data:
        suggest_pretraining(context, data)


def _check_ahead(context: Context, pretraining: bool) -> None:
    """Whatever would stop a later stage should stop the run before its first."""
    config, train = context.config, context.config.train
    for name in train.evaluation.opponents:
        context.agent(name, "train.evaluation.opponents")
    if train.validation.every_steps and (has_wire(config.game) or config.live.url):
        wire = load_wire(config.game)
        validate.live_opponent(context, train.validation.opponent, "train.validation.opponent")
        if config.live.url:
            wire.reach(config.live.url)
    size = None
    if (train.rl.start or not pretraining) and not context.journal.is_done("ppo"):
        size = starting_policy(context, None)[0].config
    check_tuning(context, config, size)


def starting_policy(context: Context, pretrained: Path | None) -> tuple[Policy, Path | None]:
    """The policy, and the weights that it comes from."""
    rl, spec = context.config.train.rl, context.game.spec
    if rl.from_scratch:
        size = context.config.policy_size(context.device.type == "cuda")
        return POLICIES[rl.policy_type](spec, size).to(context.device), None
    key, start = "train.rl.start", rl.start or str(pretrained or "most_recent_bc")
    [path] = context.journal.pinned(key, lambda: [find_weights(start, spec, context.out, key)])
    policy = load_policy(path, spec, context.device)
    if policy.kind != rl.policy_type:
        raise SparringError(
            f"{path} needs train.rl.policy_type={policy.kind}, not {rl.policy_type}"
        )
    return policy, path


def ppo_stage(context: Context, policy: Policy, start: Path | None, weights: Path) -> Stage[None]:
    resumed, every = context.journal.resumed("ppo"), context.config.train.validation.every_steps
    stage = tuning_stage(context, policy, start, resumed)
    return keep_weights(stage, policy, weights, context.provenance, every, resumed)


def _tune(context: Context, start: Start, weights: Path, url: str | None) -> None:
    config, live = context.config, context.config.train.validation
    policy, path = start()
    stage = ppo_stage(context, copy.deepcopy(policy), path, weights)
    if url is None:
        context.follow("ppo", "steps", stage)
        return

    job = Validation(
        config.game,
        url,
        context.environment,
        str(weights),
        live.opponent,
        config.out,
        live.rooms,
        config.seed,
    )
    with Validator(job, live.every_steps) as validator:

        def watch(progress: Progress) -> None:
            for step, report in validator.poll(progress.done):
                if isinstance(report, str):
                    context.say(
                        f"live play at step {step:,} failed, and training goes on: {report}"
                    )
                    continue
                context.say(f"live at step {step:,}, against {live.opponent} on {report.server}:")
                context.say(f"  {validate.describe(report)}")
                _log_result(context, "live", step, validate.report_fields(report))

        context.follow("ppo", "steps", stage, watch)


def _judge(context: Context, start: Start, weights: Path, url: str | None) -> None:
    """The closing summary. It is given even if the live server is lost."""
    train, lines, closing = context.config.train, [], []
    context.report.pop("live", None)  # of a finished run that is judged anew
    registry = Registry(context.out, context.game.spec)
    try:
        bot, simulated, tallies = context.agent(str(weights), "weights"), {}, []
        for name in train.evaluation.opponents:
            opponent = context.agent(name, "train.evaluation.opponents")
            summary = evaluate(context, (bot, opponent), train.evaluation.matches)
            simulated[name] = asdict(summary)
            tallies.append(summary.tally("", opponent.name))
            lines += [f"against {name}, simulated on {describe_maps(context)}:", f"  {summary}"]
        context.report.update(simulated=simulated)
        generation = register_run(context, start, bot, weights, tallies)
        context.report.update(generation=generation.id)
        closing = [f"generation: {generation.id}", _standing(context, registry, generation)]
        if url is not None:
            name, wire = train.validation.opponent, load_wire(context.config.game)
            teams = bot, validate.live_opponent(context, name, "train.validation.opponent")
            report = validate.play_live(context, wire, url, teams, context.config.live.rooms)
            context.report.update(live=validate.report_fields(report))
            _log_result(context, "live", train.rl.steps, context.report["live"])
            lines += [f"against {name}, live on {report.server}:", f"  {validate.describe(report)}"]
    finally:
        closing += [f"weights: {weights}", f"metrics: {context.log.folder}"]
        context.say("\n".join(["", *lines, *closing]))
        write_json(context.log.folder / "summary.json", context.report)
    name = name_to_suggest(context, "most_recent_rl", registry.path(generation.id))
    context.suggest("mode=dashboard", f"dashboard.runs={context.run_name}")
    context.suggest("mode=evaluate", f"team1={name}", "team2=expert", "matches=1000")


def _standing(context: Context, registry: Registry, generation: Generation) -> str:
    if generation.run != context.run_name:
        return "  it is the run's start, which no generation of the league beat"
    best, challenge = best_of(registry), generation.challenge
    if best != generation:
        lost = f": {challenge.reason}" if challenge and not challenge.won else ""
        return f"  it is not the best{lost}"
    return f"  it is the best: {challenge.reason}" if challenge else "  it is the best"


def _log_result(context: Context, stage: str, step: int, fields: dict[str, object]) -> None:
    numbers = {name: value for name, value in fields.items() if isinstance(value, int | float)}
    context.log.write(stage, step, numbers)
