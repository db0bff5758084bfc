"""Judges a new bot by matches: against the weights that it began with, and against the best."""

from dataclasses import replace

from sparring.agents.agent import Agent
from sparring.agents.ratings import ANCHOR, Tally, rate
from sparring.agents.registry import Challenge, Conditions
from sparring.errors import SparringError
from sparring.evaluation.results import decided_share
from sparring.evaluation.tournament import round_robin
from sparring.games.interface import Batch, EnvironmentConfig, Game, Maps
from sparring.progress import Stage

MATCHES = 400  # of a pairing, whatever the run's own settings: a verdict outlives them
FAR_WORSE = 0.25  # of the decided matches, which is 191 Elo points


class Referee:
    """Of `batch`, the seed and the back end are used."""

    def __init__(
        self, game: Game, environment: EnvironmentConfig, maps: Maps, batch: Batch
    ) -> None:
        self._game, self._environment, self._maps = game, environment, maps
        self._batch = replace(batch, matches=MATCHES)
        self.conditions = Conditions(environment.max_ships, environment.match_seconds)

    def play(self, first: Agent, second: Agent, conditions: Conditions) -> Stage[Tally]:
        environment, pair = self._under(conditions), (first, second)
        summaries = yield from round_robin(self._game, environment, self._maps, pair, self._batch)
        return summaries[first.name, second.name].tally(first.name, second.name)

    def challenge(self, bot: Agent, best: Agent, its_conditions: Conditions) -> Stage[Challenge]:
        """Under the conditions of both, so that neither is judged only away from home."""
        grounds = list(filter(self._can_play, dict.fromkeys((its_conditions, self.conditions))))
        duels: dict[Conditions, Tally] = {}
        for conditions in grounds:
            duels[conditions] = tally = yield from self.play(bot, best, conditions)
            if decided_share(tally)[1] < 0.5:
                return Challenge(False, f"it loses to {best.name}, {_scores(duels)}")
        if not any(decided_share(tally)[0] > 0.5 for tally in duels.values()):
            return Challenge(False, f"it does not surely beat {best.name}, {_scores(duels)}")
        # A bot that was trained to counter the best may beat it, and be the weaker against others.
        expert = Agent(ANCHOR, self._game.spec.scripted.index(ANCHOR))
        for conditions in grounds:
            ours = yield from self.play(bot, expert, conditions)
            theirs = yield from self.play(best, expert, conditions)
            if rate((ours, theirs), best.name, 0)[bot.name].high < 0:
                return Challenge(
                    False,
                    f"it beats {best.name} but does worse against {ANCHOR}, "
                    f"{_scores({conditions: ours})} to {theirs.score}",
                )
        return Challenge(True, f"it beats {best.name}, {_scores(duels)}")

    def _under(self, conditions: Conditions) -> EnvironmentConfig:
        seats, seconds = conditions
        return replace(self._environment, max_ships=seats, match_seconds=seconds)

    def _can_play(self, conditions: Conditions) -> bool:
        """The game's author may have changed its limits since the best was trained."""
        try:
            self._game.check(self._under(conditions))
        except SparringError:
            return False
        return True


def is_far_worse(tally: Tally) -> bool:
    return decided_share(tally)[1] < FAR_WORSE


def _scores(tallies: dict[Conditions, Tally]) -> str:
    return " and ".join(f"{tally.score} ({conditions})" for conditions, tally in tallies.items())
