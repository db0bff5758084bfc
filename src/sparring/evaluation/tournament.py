"""A round robin."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from sparring.agents.agent import Agent
from sparring.core.progress import Stage, rescaled
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.evaluation.matches import play_matches
from sparring.evaluation.results import Summary, summarize


def round_robin(
    envs: EnvFactory, agents: Sequence[Agent], config: SimulatorConfig
) -> Stage[dict[tuple[str, str], Summary]]:
    """Each pair plays `config.matches`: the same half twice, each agent being team1 once.

    That is fair even where the teams are not, as in one against three. Gives every pair's
    summary from both sides.
    """
    pairs, summaries = list(combinations(agents, 2)), {}
    total, away = len(pairs) * config.matches, config.matches // 2 * envs.has_winner
    for number, (first, second) in enumerate(pairs):
        done, home = number * config.matches, config.matches - away
        stage = play_matches(envs, (first, second), replace(config, matches=home))
        results = yield from rescaled(stage, done, total)
        if away:
            stage = play_matches(envs, (second, first), replace(config, matches=away))
            results += [r.reversed() for r in (yield from rescaled(stage, done + home, total))]
        summaries[first.name, second.name] = summarize(results)
        summaries[second.name, first.name] = summarize([result.reversed() for result in results])
    return summaries
