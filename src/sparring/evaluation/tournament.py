"""Fair pairings, and a round robin of them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from sparring.agents.agent import Agent
from sparring.core.progress import Progress, Stage, rescaled
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.evaluation.matches import by_return, play_episodes, play_matches
from sparring.evaluation.results import MatchResult, Summary, summarize

Summaries = dict[tuple[str, str], Summary]


class Pairings:
    """Each pair plays `config.matches`: the same half twice, each agent being team1 once.

    That is fair even where the teams are not, as in one against three. Where nobody competes, an
    agent plays its episodes once, and is known by its name from then on.
    """

    def __init__(self, envs: EnvFactory, config: SimulatorConfig) -> None:
        self._envs, self._config = envs, config
        self.returns: dict[str, list[float]] = {}

    def play(self, first: Agent, second: Agent) -> Stage[Summary]:
        return summarize((yield from self._results(first, second)))

    def round_robin(self, agents: Sequence[Agent]) -> Stage[Summaries]:
        """Gives every pair's summary from both sides."""
        pairs, summaries, each = list(combinations(agents, 2)), {}, self._config.matches
        for number, (first, second) in enumerate(pairs):
            stage = self._results(first, second)
            results = yield from rescaled(stage, number * each, len(pairs) * each)
            summaries[first.name, second.name] = summarize(results)
            summaries[second.name, first.name] = summarize([r.reversed() for r in results])
        return summaries

    def _results(self, first: Agent, second: Agent) -> Stage[list[MatchResult]]:
        envs, config, total = self._envs, self._config, self._config.matches
        if not envs.has_winner:
            for index, agent in enumerate((first, second)):
                if agent.name not in self.returns:
                    episodes = rescaled(
                        play_episodes(envs, agent, config), index * total / 2, total, 0.5
                    )
                    self.returns[agent.name] = yield from episodes
            yield Progress(total, total)
            return by_return(self.returns[first.name], self.returns[second.name])
        home = total - total // 2
        stage = play_matches(envs, (first, second), replace(config, matches=home))
        results = yield from rescaled(stage, 0, total)
        if away := total - home:
            stage = play_matches(envs, (second, first), replace(config, matches=away))
            results += [r.reversed() for r in (yield from rescaled(stage, home, total))]
        return results


def round_robin(
    envs: EnvFactory, agents: Sequence[Agent], config: SimulatorConfig
) -> Stage[Summaries]:
    return Pairings(envs, config).round_robin(agents)
