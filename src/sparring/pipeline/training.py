"""A training run: collect, pretrain, run PPO while playing live, and sum up."""

import copy
import functools
import json
from contextlib import ExitStack, closing, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import torch

from sparring.agents.agent import Agent
from sparring.agents.ratings import Tally
from sparring.agents.registry import Generation, Registry
from sparring.agents.standings import best_of, outcome_of
from sparring.config.stages import EvaluationSettings
from sparring.core.files import write_json
from sparring.core.spaces import EnvSpec
from sparring.core.vec_env import EXPERT
from sparring.data.sources import find_data_sets
from sparring.errors import SparringError
from sparring.evaluation.results import Episode, Returns, Summary
from sparring.games.interface import GameSpec
from sparring.live.interface import load_wire
from sparring.model.networks.policy import Policy
from sparring.model.networks.registry import new_policy
from sparring.model.weights import read_header, save_policy, signature, trained_steps
from sparring.pipeline import live_play, showing
from sparring.pipeline.collecting import AGENT, Collection, collect_data, watch_server
from sparring.pipeline.context import Context
from sparring.pipeline.explaining import explain
from sparring.pipeline.judging import describe_maps, describe_sides, play_held_out, sum_up
from sparring.pipeline.pretraining import check_pretraining_fits, pretrain_model
from sparring.pipeline.registering import AFFORDED, Start, register_run
from sparring.pipeline.run import Run
from sparring.pipeline.setup import StageSetup
from sparring.pipeline.tuning import Tuning, check_tuning, ppo_stage, starting_policy, tuned_weights
from sparring.pipeline.validating import LIVE_RIVAL, LiveRounds
from sparring.sources.outside import OutsideSource
from sparring.training.collect.collection import check_demonstrator
from sparring.viewer.config import HUMAN

RIVALS = "train.evaluation.opponents"


class Made(NamedTuple):
    """By each stage that ran."""

    data: Path | None
    pretrained: Path | None
    generation: Generation | None


def train(context: Context) -> Made:
    """The stages of any resumable mode."""
    config, run, once = context.config, context.run, context.journal.once
    collecting, pretraining, tuning = config.stages()
    check_ahead(context)
    context.announce()
    _explain(context)
    data = pretrained = None
    if collecting:
        data = once("collect", lambda: _collect(context))
    if config.mode == "train":  # in seats' decisions, as train.rl.steps is
        run.report.update(real_steps=run.report.get("rows", 0) * context.environment.max_ships)
    if pretraining:
        job = config.world_model, config.train.rl.pretrained_type, data
        pretrained = once("pretrain", lambda: pretrain_model(run, context, *job))
    return Made(data, pretrained, _tune(context, pretrained) if tuning else None)


def check_ahead(context: Context) -> None:
    """Whatever would stop a later stage should stop the run before its first."""
    config, spec, is_done = context.config, context.source.spec, context.journal.is_done
    (collecting, pretraining, tuning), settings = config.stages(), config.world_model
    if not isinstance(spec, GameSpec):
        _check_spaces(spec, context.out)
    if collecting and not is_done("collect"):
        name = config.collect.agent
        check_demonstrator(spec, context.agent(name, AGENT) if name else None)
        rows, budget = Collection.of(config).rows, config.train.real_steps
        if budget and rows * context.environment.max_ships >= budget:
            raise SparringError(
                f"collection alone would use up train.real_steps={budget}: lower collect.rows"
            )
        if config.collect.render_mode == HUMAN:
            context.simulated(f"collect.render_mode={HUMAN}")
    if tuning:
        _check_tuning(context, pretraining)
    if pretraining and not is_done("pretrain"):
        if settings.scheduler.is_range_test and config.mode == "train":
            raise SparringError(
                f"world_model.scheduler.type={settings.scheduler.type} makes no model to "
                "train further: run it with mode=train_wm"
            )
        if collecting and not settings.data:
            check_pretraining_fits(context, settings, context.environment.max_ships)
        else:
            find_data_sets(settings.sources(), context.out, spec.name)
        with torch.random.fork_rng(devices=()):  # a user's network is checked as it is built
            size = settings.model(context.device.type == "cuda")
            new_policy(config.train.rl.pretrained_type, spec, size)


def _check_spaces(spec: EnvSpec, out: Path) -> None:
    """Environments of one name would share `best` and their means, though no bot can play both."""
    for path in sorted((out / "models" / spec.name).glob("*/[!.]*.safetensors"))[-1:]:
        if read_header(path).get("inputs_and_outputs") not in (None, json.dumps(signature(spec))):
            raise SparringError(
                f"{path.parents[1]} holds bots of another {spec.name}, with other observations or "
                "actions: give this one an `out` of its own"
            )


def _check_tuning(context: Context, pretraining: bool) -> None:
    config, train, job = context.config, context.config.train, Tuning.of(context.config, context)
    for name in train.evaluation.opponents:
        context.agent(name, RIVALS)
    if train.validation.every_steps and config.live.url:
        load_wire(config.game).reach(config.live.url)
    if _plays_live(context):
        wire = load_wire(config.game, config.live)
        rival = live_play.live_agent(context, wire, train.validation.opponent, LIVE_RIVAL)
        wire.check_opponent(context.environment, rival)
    if (train.rl.start or not pretraining) and not context.journal.is_done("ppo"):
        job = replace(job, size=starting_policy(context.run, context, job, None)[0].config)
    check_tuning(context.run, context, job)


def _explain(context: Context) -> None:
    """What a user may not expect of these settings."""
    config, say = context.config, context.say
    (collecting, pretraining, tuning), rl = config.stages(), config.train.rl
    for note in context.source.notes if isinstance(context.source, OutsideSource) else ():
        say(note)
    if tuning and pretraining and (rl.start or rl.from_scratch):
        say("PPO will not start from this run's world model: train.run_rl=true runs it alone")
    elif tuning and rl.on_server:
        say(f"PPO learns from {rl.matches} rooms at {config.live.url}, and not from the simulator")
    elif tuning and rl.from_scratch and EXPERT not in context.source.spec.scripted:
        say(f"{config.game} has no {EXPERT} to imitate, so PPO learns from scratch")
    if collecting and pretraining and config.world_model.data:
        say("pretraining will read world_model.data: train.run_collect=false skips collection")
    if (
        tuning
        and context.has_winner
        and not context.source.is_outside
        and not live_play.can_play_live(context.source, context.config.live.url)
    ):
        say(f"{config.game} has no live server, so the bot is validated in the simulator")


def _plays_live(context: Context) -> bool:
    wanted = context.config.train.validation.every_steps
    return bool(wanted) and live_play.can_play_live(context.source, context.config.live.url)


def _collect(context: Context) -> Path:
    config = context.config
    if config.collect.watch and (url := config.live.url):
        wire = load_wire(config.game)
        return watch_server(context.run, context, Collection.of(config), wire, url)
    with showing.spectator(context) as watch:
        return collect_data(context.run, context, Collection.of(context.config), watch)


def _tune(context: Context, pretrained: Path | None) -> Generation:
    config, run = context.config, context.run
    job = Tuning.of(config, context, run.report["real_steps"])
    weights, live = tuned_weights(run, context), None
    # Read once, so that the bot is judged against what it began as, whatever becomes of the file.
    start = functools.cache(lambda: starting_policy(run, context, job, pretrained))

    def work() -> None:
        policy, path = start()
        rl = job.rl.for_size(policy.config)
        if rl.learning_rate != job.rl.learning_rate:
            run.say(f"PPO's learning rate is {rl.learning_rate:.2g}, to suit so large a network")
        stage = ppo_stage(run, context, replace(job, rl=rl), copy.deepcopy(policy), path)
        run.follow("ppo", "steps", stage, live.watch if live else lambda _: None)

    with ExitStack() as stack:
        if _plays_live(context):
            live = stack.enter_context(closing(LiveRounds(context, weights)))
        try:
            context.journal.once("ppo", work)
        finally:  # a run that is stopped leaves its last good weights
            taken = run.reached.get("ppo", 0)  # which is beyond those
            if weights.exists():
                taken = max(taken, trained_steps(weights))
                run.report.update(weights=str(weights.absolute()))
            run.report["real_steps"] += taken
        return _sum_up(context, start, weights, live)


def _sum_up(context: Context, start: Start, weights: Path, live: LiveRounds | None) -> Generation:
    """The closing summary is given even if the live server is lost."""
    config, run, registry = context.config, context.run, Registry(context.out, context.source.spec)
    lines, ending = list[str](), list[str]()
    run.report.pop("live", None)  # of a finished run that is judged anew
    try:
        bot, returns = context.agent(str(weights), "weights"), None
        judged, alone = config.train.evaluation, []
        if judged.seconds is not None:  # a slow game has said how many it can afford
            judged = replace(judged, matches=min(judged.matches, run.report.get(AFFORDED, 10**9)))
        if not context.has_winner:
            alone = _play_alone(context, bot, weights, judged.matches, lines)
            run.report.update(returns := asdict(sum_up(context, alone)))
        with live.closing_round() if live else nullcontext():
            tallies, met = _meet_rivals(run, context, judged, bot, lines)
            planned, share = config.league.generations, 1.0
            if league := planned and outcome_of(context.run_name, registry.generations()):
                share = (league.number + 1) / planned * (league.run == context.run_name)
            lines += explain(context, bot, met, alone, judged.matches, share)
            generation = league or register_run(run, context, start, bot, tallies, returns)
        run.report.update(generation=generation.id)
        ending = [
            f"generation: {generation.id}",
            _standing(context.run_name, registry, generation),
        ]
        if live:
            run.say(f"{generation.id} is ready to use: only its live matches are left")
            lines += live.result()
    finally:
        ending += [f"weights: {weights}", f"metrics: {context.journal.folder}"]
        run.say("\n".join(["", *lines, *ending]))
        write_json(context.journal.folder / "summary.json", run.report)
    return generation


def _play_alone(
    context: Context, bot: Agent, weights: Path, matches: int, lines: list[str]
) -> list[Episode]:
    """Adds to `lines`. With no expert, the weights keep the better way to choose actions."""
    policy = bot.policy
    played: dict[bool, list[Episode]] = {}
    assert isinstance(policy, Policy)
    unguided = context.source.is_outside or EXPERT not in context.source.spec.scripted
    saved, choosing = policy.sample, unguided and not context.config.league.generations
    for policy.sample in (True, False) if choosing else (saved,):
        played[policy.sample] = play_held_out(context.run, context, (bot, bot), matches)
    found = {sample: Returns.of([each.reward for each in its]) for sample, its in played.items()}
    policy.sample = max(found, key=lambda sample: found[sample].mean_return)
    if policy.sample != saved:
        save_policy(policy, weights, context.journal.provenance, trained_steps(weights))
    lines += [f"on {describe_maps(context)}:", f"  {found[policy.sample]}"]
    if other := found.get(not policy.sample):
        how = (
            "it samples its actions: the likeliest"
            if policy.sample
            else "it takes its likeliest action: sampling"
        )
        lines.append(f"  {how} would earn {other.mean_return:.4g}")
        context.report.update(sample=policy.sample)
    return played[policy.sample]


def _meet_rivals(
    run: Run, setup: StageSetup, settings: EvaluationSettings, bot: Agent, lines: list[str]
) -> tuple[list[Tally], dict[str, tuple[Agent, list[Episode]]]]:
    """Adds to `lines`. Where nobody competes, each rival plays alone, as a baseline."""
    results, tallies, met = {}, [], {}
    for name in settings.opponents:
        rival = setup.agent(name, RIVALS)
        teams = bot if setup.has_winner else rival, rival
        met[name] = rival, play_held_out(run, setup, teams, settings.matches)
        result = sum_up(setup, met[name][1])
        results[name] = asdict(result)
        if isinstance(result, Summary):
            tallies.append(result.tally("", rival.name))
            how = "" if setup.source.is_outside else "simulated "
            lines += [
                f"against {name}, {how}on {describe_maps(setup)}:",
                f"  {result.describe(setup.source.spec)}",
            ]
            lines += describe_sides(run, setup, bot, rival, settings.matches)
        else:
            lines += [f"{name}, in its place:", f"  {result}"]
    run.report["simulated" if setup.has_winner else "baselines"] = results
    return tallies, met


def _standing(run: str, registry: Registry, generation: Generation) -> str:
    if generation.run != run:
        return "  it is the run's start, which no generation of the league beat"
    best, challenge = best_of(registry), generation.challenge
    if best is None or best.id != generation.id:
        lost = f": {challenge.reason}" if challenge and not challenge.won else ""
        return f"  it is not the best{lost}"
    return f"  it is the best: {challenge.reason}" if challenge else "  it is the best"
