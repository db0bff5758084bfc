"""Judges the bots that PPO makes, and puts them into the registry."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from sparring.agents.agent import Agent, name_of
from sparring.agents.ratings import Tally
from sparring.agents.registry import PROMOTED, ROLLED_BACK, Challenge, Generation, Registry
from sparring.agents.standings import best_of, outcome_of
from sparring.errors import SparringError
from sparring.evaluation.verdicts import Referee, is_far_worse
from sparring.games.interface import EXTERNAL
from sparring.model.policy import Policy
from sparring.model.weights import POLICIES, load_policy, trained_steps
from sparring.modes.context import Context
from sparring.progress import Stage, finish

START = "train.rl.start"

Runner = Callable[[Stage[Any]], Any]


def register_run(
    context: Context, bot: Agent, weights: Path, results: Sequence[Tally]
) -> Generation:
    """Gives the run's result. A league has registered its own."""
    spec, out = context.game.spec, context.out
    generations = Registry(out, spec).generations()
    if context.config.league.generations and (outcome := outcome_of(context.run_name, generations)):
        return outcome
    starts = context.journal.began_with(START)
    parent = name_of(starts[0], spec, out) if starts else None
    steps = trained_steps(weights) + sum(each.steps for each in generations if each.id == parent)
    assert isinstance(bot.policy, Policy)
    return register(
        context,
        bot.policy,
        number=0,
        parent=parent,
        steps=steps,
        verdict=PROMOTED,
        results=results,
        play=functools.partial(context.follow, "judge", "matches"),
    )


def register(
    context: Context,
    policy: Policy,
    *,
    number: int,
    parent: str | None,
    steps: int,
    verdict: str,
    results: Sequence[Tally],
    play: Runner = finish,
) -> Generation:
    """A promoted generation challenges the best. A run's first fails it, if training ruined it."""
    registry, bot = Registry(context.out, context.game.spec), Agent("", EXTERNAL, policy)
    # On maps that neither side has trained on.
    maps, batch = context.held_out_maps, context.batch("league", 1)
    referee = Referee(context.game, context.environment, maps, batch)
    untested, score = number == 0 and verdict == PROMOTED, ""
    if untested and not registry.find(context.run_name, number):
        tally = play(referee.play(bot, _start(context, policy), referee.conditions))
        if is_far_worse(tally):
            verdict, score = ROLLED_BACK, f" ({tally.score} against its start)"
    challenge = functools.partial(_challenge, context, registry, referee, bot, play)
    generation = registry.add(
        policy,
        context.provenance,
        run=context.run_name,
        number=number,
        parent=parent,
        steps=steps,
        verdict=verdict,
        results=results,
        challenge=challenge if verdict == PROMOTED else None,
    )
    if untested and generation.verdict == ROLLED_BACK:
        context.report.update(generation=generation.id)
        raise SparringError(
            f"training made the bot far worse than it began{score}, so {generation.id} is rolled "
            "back: try a lower train.rl.learning_rate, or more train.rl.matches"
        )
    return generation


def _start(context: Context, policy: Policy) -> Agent:
    """From scratch, any untrained network of the same kind stands for it."""
    spec, device = context.game.spec, context.device
    if context.journal.began_with(START):
        [path] = context.journal.pinned(START, list)
        return Agent(START, EXTERNAL, load_policy(path, spec, device))
    with torch.random.fork_rng(devices=[]):  # judging must not shift a seeded run
        torch.default_generator.manual_seed(context.config.seed)
        return Agent(START, EXTERNAL, POLICIES[policy.kind](spec, policy.config).to(device))


def _challenge(
    context: Context, registry: Registry, referee: Referee, bot: Agent, play: Runner
) -> Challenge:
    if (best := best_of(registry)) is None:
        return Challenge(True, "it is the first")
    if best.run == context.run_name:
        return Challenge(True, f"its league promoted it over {best.id}")
    try:
        policy = load_policy(registry.path(best.id), context.game.spec, context.device)
    except SparringError as error:
        return Challenge(True, f"{best.id} can no longer play: {error}")
    defender = Agent(best.id, EXTERNAL, policy)
    outcome: Challenge = play(referee.challenge(bot, defender, best.conditions))
    return outcome
