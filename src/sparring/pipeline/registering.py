"""Judges the bots that PPO makes, and puts them into the registry."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sparring.agents.agent import Agent, name_of
from sparring.agents.ratings import Tally
from sparring.agents.registry import PROMOTED, ROLLED_BACK, Challenge, Generation, Registry
from sparring.agents.standings import best_of
from sparring.core.progress import Stage, finish
from sparring.core.provenance import config_of
from sparring.core.vec_env import EXTERNAL
from sparring.errors import SparringError
from sparring.evaluation.verdicts import Referee
from sparring.model.networks.policy import Policy
from sparring.model.weights import OtherFeatures, load_policy, read_header, trained_steps
from sparring.pipeline.run import Run
from sparring.pipeline.setup import StageSetup

START = "train.rl.start"
AFFORDED = "matches_judged"  # in the report of a slow game: the most that a bot is judged by

Runner = Callable[[Stage[Any]], Any]
Start = Callable[[], tuple[Policy, Path | None]]  # the untrained policy, and the file that it is of


def register_run(
    run: Run,
    setup: StageSetup,
    start: Start,
    bot: Agent,
    results: Sequence[Tally],
    returns: dict[str, Any] | None,
) -> Generation:
    """The result of a run that had no league."""
    spec, out, starts = setup.source.spec, setup.out, run.journal.began_with(START)
    parent = name_of(starts[0], spec, out) if starts else None
    before = sum(each.steps for each in Registry(out, spec).generations() if each.id == parent)
    assert isinstance(bot.policy, Policy) and bot.weights
    return register(
        run,
        setup,
        start,
        bot.policy,
        number=0,
        parent=parent,
        steps=before + trained_steps(bot.weights),
        verdict=PROMOTED,
        results=results,
        returns=returns,
        play=functools.partial(run.follow, "judge", "matches"),
    )


def register(
    run: Run,
    setup: StageSetup,
    start: Start,
    policy: Policy,
    *,
    number: int,
    parent: str | None,
    steps: int,
    verdict: str,
    results: Sequence[Tally],
    returns: dict[str, Any] | None = None,
    play: Runner = finish,
) -> Generation:
    """A promoted generation challenges the best. A run's first fails it, if training ruined it."""
    registry, bot = Registry(setup.out, setup.source.spec), Agent("", EXTERNAL, policy)
    referee = Referee(setup.held_out_envs, setup.batch("league", 1), run.report.get(AFFORDED))
    name, untested, score = run.journal.name, number == 0 and verdict == PROMOTED, ""
    if untested and not registry.find(name, number):
        before, path = start()
        config = config_of(read_header(path)) if path else {}
        if ruin := play(referee.ruin(bot, Agent(START, EXTERNAL, before), config)):
            verdict, score = ROLLED_BACK, f", {ruin} against its start"
    challenge = functools.partial(_challenge, name, setup, registry, referee, bot, play)
    generation = registry.add(
        policy,
        run.journal.provenance,
        run=name,
        number=number,
        parent=parent,
        steps=steps,
        verdict=verdict,
        results=results,
        challenge=challenge if verdict == PROMOTED else None,
        returns=returns,
    )
    if untested and generation.verdict == ROLLED_BACK:
        run.report.update(generation=generation.id)
        raise SparringError(
            f"training made the bot far worse than it began{score}, so {generation.id} is rolled "
            "back: try a lower train.rl.learning_rate, or more train.rl.matches"
        )
    return generation


def _challenge(
    name: str, setup: StageSetup, registry: Registry, referee: Referee, bot: Agent, play: Runner
) -> Challenge:
    """`name` is that of the bot's run."""
    if (best := best_of(registry)) is None:
        return Challenge(True, "there was no best")
    if best.run == name:
        return Challenge(True, f"its league promoted it over {best.id}")
    path = registry.path(best.id)
    try:
        policy = load_policy(path, setup.source.spec, setup.device)
    except OtherFeatures:
        return Challenge(True, f"{best.id} cannot play the game as it is now")
    except SparringError as error:
        way_out = f"put it back, or delete {path.stem}.* to give up its title"
        return Challenge(False, f"{best.id} could not be met, since {error}: {way_out}")
    outcome: Challenge = play(referee.challenge(bot, Agent(best.id, EXTERNAL, policy), best.config))
    return outcome
