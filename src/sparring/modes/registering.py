"""Puts the weights of a run that was no league into the registry."""

from collections.abc import Sequence
from pathlib import Path

from sparring.agents.agent import Agent, name_of
from sparring.agents.ratings import Tally
from sparring.agents.registry import PROMOTED, Registry
from sparring.agents.standings import outcome_of
from sparring.model.policy import Policy
from sparring.model.weights import trained_steps
from sparring.modes.context import Context


def register_run(context: Context, bot: Agent, weights: Path, results: Sequence[Tally]) -> str:
    """Gives the id of the run's result. A run that is there already, as a league is, adds none."""
    spec, out, run = context.game.spec, context.out, context.run_name
    registry = Registry(out, spec)
    generations = registry.generations()
    if outcome := outcome_of(run, generations):
        return outcome.id
    starts = context.journal.began_with("train.rl.start")
    parent = name_of(starts[0], spec, out) if starts else None
    steps = trained_steps(weights) + sum(each.steps for each in generations if each.id == parent)
    assert isinstance(bot.policy, Policy)
    return registry.add(
        bot.policy,
        context.provenance,
        run=run,
        number=0,
        parent=parent,
        steps=steps,
        verdict=PROMOTED,
        results=results,
    ).id
