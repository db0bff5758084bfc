"""Judges a new bot by matches: against the weights that it began with, and against the best."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, NamedTuple

from sparring.agents.agent import Agent, scripted_agents
from sparring.agents.ratings import ANCHOR, Tally, rate
from sparring.agents.registry import Challenge, Conditions
from sparring.core.progress import Stage
from sparring.core.source import EnvFactory, EnvironmentConfig
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.evaluation.results import decided_share
from sparring.evaluation.tournament import round_robin

MATCHES = 400  # of a pairing, whatever the run's own settings: a verdict outlives them
EPISODES = 50  # in their place where nobody competes, and each bot must play them all
FAR_WORSE = 1 / 3  # of the decided matches, which is 120 Elo points
MAPS = 32  # generated for another run's world, since each takes time to survey


class Ground(NamedTuple):
    name: str
    envs: EnvFactory


class Referee:
    """Two bots meet in the environments of both, so that neither is judged only away from home.

    The maps of `envs` are held out. Of `config`, the seed and the back end are used.
    """

    def __init__(self, envs: EnvFactory, config: SimulatorConfig, most: int | None = None) -> None:
        """`most` are the matches of a pairing that a slow game can afford."""
        usual = MATCHES if envs.has_winner else EPISODES
        self._config = replace(config, matches=min(usual, most or usual))
        self._home = Ground(_conditions(envs.environment), envs)

    def play(self, first: Agent, second: Agent, ground: Ground) -> Stage[Tally]:
        summaries = yield from round_robin(ground.envs, (first, second), self._config)
        return summaries[first.name, second.name].tally(first.name, second.name)

    def ruin(self, bot: Agent, start: Agent, its_config: Mapping[str, Any]) -> Stage[str | None]:
        """The score that shows a bot to be far worse than its start, if one does.

        A bot that has gained in its new environment may have lost in the old.
        """
        for ground in self._grounds(its_config):
            tally = yield from self.play(bot, start, ground)
            low, high = decided_share(tally)
            if high < FAR_WORSE:
                return _scores([(ground, tally)])
            if low > 0.5:
                break
        return None

    def challenge(self, bot: Agent, best: Agent, its_config: Mapping[str, Any]) -> Stage[Challenge]:
        grounds, duels = self._grounds(its_config)[::-1], []
        for ground in grounds:
            tally = yield from self.play(bot, best, ground)
            duels.append((ground, tally))
            if decided_share(tally)[1] < 0.5:
                return Challenge(False, f"it loses to {best.name}, {_scores(duels)}")
        if not any(decided_share(tally)[0] > 0.5 for _, tally in duels):
            return Challenge(False, f"it does not surely beat {best.name}, {_scores(duels)}")
        # A bot that was trained to counter the best may beat it, and be the weaker against others.
        expert = scripted_agents(self._home.envs.spec).get(ANCHOR)
        for ground in grounds:
            if not (expert and ground.envs.has_winner):
                continue
            ours = yield from self.play(bot, expert, ground)
            theirs = yield from self.play(best, expert, ground)
            if rate((ours, theirs), best.name, 0)[bot.name].high < 0:
                return Challenge(
                    False,
                    f"it beats {best.name} but does worse against {ANCHOR}, "
                    f"{_scores([(ground, ours)])} to {theirs.score}",
                )
        return Challenge(True, f"it beats {best.name}, {_scores(duels)}")

    def _grounds(self, config: Mapping[str, Any]) -> list[Ground]:
        """This run's, and then that of the run with `config`, if it differs and can be played."""
        envs, saved = self._home.envs, config.get("environment", {})
        home = envs.environment
        names = {field.name for field in fields(home)} - {"generated_maps"}
        away = replace(home, **{name: saved[name] for name in names & saved.keys()})
        if away == home:
            return [self._home]
        same_maps = (away.world_size, away.maps) == (home.world_size, home.maps)
        # The game's limits may have changed since, or its map files may be elsewhere.
        for files in (away.maps, []):
            away, maps = replace(away, maps=files, generated_maps=MAPS), envs.maps
            with suppress(SparringError):
                envs.source.check(away)
                if not same_maps:
                    maps = envs.source.maps(away, config.get("seed", 0), held_out=True)
                name = f"{_conditions(away)}, as the opponent was trained"
                return [self._home, Ground(name, EnvFactory(envs.source, away, maps))]
        return [self._home]


def _conditions(environment: EnvironmentConfig) -> str:
    return str(Conditions(environment.max_ships, environment.match_seconds))


def _scores(duels: Sequence[tuple[Ground, Tally]]) -> str:
    return " and ".join(f"{tally.score} ({ground.name})" for ground, tally in duels)
