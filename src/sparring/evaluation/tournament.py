"""A round robin in the simulator."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import combinations

from sparring.agents.agent import Agent
from sparring.core.progress import Progress, Stage
from sparring.evaluation.matches import play_matches
from sparring.evaluation.results import MatchResult, Summary, summarize
from sparring.games.interface import EnvironmentConfig, Game, Maps, SimulatorConfig


def round_robin(
    game: Game,
    environment: EnvironmentConfig,
    maps: Maps,
    agents: Sequence[Agent],
    batch: SimulatorConfig,
) -> Stage[dict[tuple[str, str], Summary]]:
    """Each pair plays `batch.matches`: the same half twice, each agent being team1 once.

    That is fair even where the teams are not, as in one against three. Gives every pair's
    summary from both sides.
    """
    pairs, summaries = list(combinations(agents, 2)), {}
    done, total = 0, len(pairs) * batch.matches

    def play(team1: Agent, team2: Agent, matches: int) -> Stage[list[MatchResult]]:
        nonlocal done
        half = replace(batch, matches=matches)
        with closing(play_matches(game, environment, maps, (team1, team2), half)) as stage:
            while True:
                try:
                    yield Progress(done + next(stage).done, total)
                except StopIteration as stop:
                    done += matches
                    return list(stop.value)

    for first, second in pairs:
        home = yield from play(first, second, -(-batch.matches // 2))
        away = yield from play(second, first, batch.matches // 2)
        results = home + [result.reversed() for result in away]
        summaries[first.name, second.name] = summarize(results)
        summaries[second.name, first.name] = summarize([result.reversed() for result in results])
    return summaries
