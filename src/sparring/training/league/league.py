"""Trains generation after generation against a pool, and keeps only those that prove stronger."""

import copy
import gc
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any

from sparring.agents.agent import Agent, scripted_agents
from sparring.agents.ratings import ANCHOR, Tally, rate
from sparring.agents.registry import KEPT, PROMOTED, ROLLED_BACK, Generation
from sparring.core.progress import Progress, Stage, State, rescaled
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.evaluation.matches import play_matches
from sparring.evaluation.results import decided_share, summarize
from sparring.model.networks.policy import Policy
from sparring.training.league.pool import LeagueConfig, choose_opponents
from sparring.training.ppo.rollout import ITSELF
from sparring.training.ppo.trainer import Round, Trainer

CANDIDATE = ""  # its name in a tally, until the registry has given it one
MINOR_SHARE = 4  # a pairing that is not with the best or the hardest level gets a quarter


@dataclass
class Standing:
    """All that the league knows, besides weights."""

    parent: str | None  # of the generation in training
    lineage_steps: dict[str, int]  # of PPO, behind each generation
    win_rates: dict[str, float]  # the learner's latest, by opponent
    tallies: list[dict[str, Any]]
    number: int = 0  # of the generation in training
    steps: int = 0  # of this run, before that generation
    levels: int = 1  # of the curriculum, that have joined


class League:
    def __init__(
        self,
        trainer: Trainer,
        envs: EnvFactory,
        judging: SimulatorConfig,
        config: LeagueConfig,
        register: Callable[..., Generation],
        start: Generation | str | None,
    ) -> None:
        """Candidates are judged with the seed and the back end of `judging`.

        `start` is where the weights came from. A generation has its place to defend.
        """
        self._trainer, self._envs, self._judging = trainer, envs, judging
        self._config, self._register, self._scripted = config, register, scripted_agents(envs.spec)
        self._levels = [self._scripted[name] for name in config.levels(envs.source)]
        self._pool: dict[str, Policy] = {}  # oldest first, so the last is the best
        if isinstance(start, Generation):
            self._standing = Standing(start.id, {start.id: start.steps}, {}, [])
            self._promote(start.id)
        else:
            self._standing = Standing(start, {}, {}, [])

    def run(self, steps: int, resumed: State | None = None) -> Stage[None]:
        """Leaves the policy at the best generation. Progress counts `steps`, give or take."""
        config, envs, in_round = self._config, self._envs, None
        if resumed is None:
            yield from rescaled(self._place(), 0, steps, 0)
        else:
            in_round = self._load(resumed)
        standing, seats = self._standing, config.seats(envs.source, envs.seats)
        sizes, seed = [envs.changed(max_ships=count) for count in seats], self._judging.seed
        while standing.number < config.generations:
            pool = self._levels[: standing.levels], self._generations()
            mix = choose_opponents(config, *pool, standing.win_rates, seed, standing.number)
            round_ = Round(sizes, mix, standing.number, config.generations)
            later = steps * (config.generations - standing.number - 1) // config.generations
            trained = yield from self._train(round_, in_round, later)
            in_round, done = None, standing.steps + trained
            met = [agent for agent, _ in mix]
            results = yield from rescaled(self._judge(met), done, done + later, 0)
            metrics, note = self._conclude(results, trained)
            state = self._state_with(self._trainer.state)
            yield Progress(done, done + later, metrics, state=state, stage="league", note=note)
        best = list(self._pool.values())[-1]
        self._trainer.restart_from(best)
        self._trainer.policy.sample = best.sample

    def _train(self, round_: Round, resumed: State | None, later: int) -> Stage[int]:
        """Returns the round's steps. `later` are those of the rounds after it."""
        gc.collect()  # the last round's matches and graphs lie in cycles, and two may not fit
        before, trained = self._standing.steps, resumed["done"] if resumed else 0
        for progress in self._trainer.train(round_, resumed):
            trained, total = progress.done, before + progress.total + later
            state = self._state_with(progress.state)
            yield replace(progress, done=before + trained, total=total, state=state)
        return trained

    def _place(self) -> Stage[None]:
        """Rate the scripted levels, and skip those of the curriculum that are beaten already."""
        for weaker, stronger in pairwise(self._scripted.values()):
            tally = yield from self._play(stronger, weaker, self._config.matches)
            self._standing.tallies.append(asdict(tally))
        yield from self._advance([])

    def _advance(self, results: list[Tally]) -> Stage[None]:
        """Meet the hardest level so far, and the next for as long as each is beaten."""
        standing, config = self._standing, self._config
        while self._levels:
            level, last = self._levels[standing.levels - 1], standing.levels == len(self._levels)
            yield from self._meet(level, last, results)
            if last or standing.win_rates[level.name] < config.advance_at:
                return
            standing.levels += 1

    def _judge(self, met: Sequence[Agent]) -> Stage[list[Tally]]:
        """Against the best, the hardest level, and whoever it trained against."""
        results: list[Tally] = []
        if self._config.try_likeliest:
            yield from self._choose_how_to_act()
        if self._pool:
            yield from self._meet(self._generations()[-1], True, results)
        yield from self._advance(results)
        for agent in met:
            if agent is not ITSELF and agent.name not in [tally.second for tally in results]:
                yield from self._meet(agent, False, results)
        return results

    def _choose_how_to_act(self) -> Stage[None]:
        """Where chance is part of good play, as in a bluff, no fixed choice gains on the draw."""
        policy = self._trainer.policy
        likeliest = copy.deepcopy(policy)
        policy.sample, likeliest.sample = True, False
        teams = Agent("likeliest", EXTERNAL, likeliest), Agent(CANDIDATE, EXTERNAL, policy)
        tally = yield from self._play(*teams, self._config.matches)
        policy.sample = decided_share(tally)[0] <= 0.5

    def _meet(self, opponent: Agent, major: bool, results: list[Tally]) -> Stage[None]:
        candidate = Agent(CANDIDATE, EXTERNAL, self._trainer.policy)
        matches = self._config.matches // (1 if major else MINOR_SHARE)
        results.append((yield from self._play(candidate, opponent, matches)))
        self._standing.win_rates[opponent.name] = results[-1].wins / matches

    def _play(self, first: Agent, second: Agent, matches: int) -> Stage[Tally]:
        # New matches for each generation, or a lucky set would be selected for.
        seed = self._judging.seed + (self._standing.number << 40)
        config = replace(self._judging, matches=matches, seed=seed)
        played = yield from play_matches(self._envs, (first, second), config)
        return summarize(played).tally(first.name, second.name)

    def _conclude(self, results: list[Tally], trained: int) -> tuple[dict[str, float], str]:
        """Register the candidate, act on its verdict, and report."""
        standing, names = self._standing, list(self._pool)
        verdict = verdict_of(results, names)
        ladder = [Tally(**each) for each in standing.tallies] if standing.number == 0 else []
        steps = standing.lineage_steps.get(standing.parent or "", 0) + trained
        name = self._register(
            self._trainer.policy,
            number=standing.number,
            parent=standing.parent,
            steps=steps,
            verdict=verdict,
            results=results + ladder,
        ).id
        standing.tallies += [asdict(replace(tally, first=name)) for tally in results]
        standing.parent, standing.lineage_steps[name] = name, steps
        if verdict == PROMOTED:
            self._promote(name)
        elif verdict == ROLLED_BACK:
            standing.parent = names[-1]
            self._trainer.restart_from(self._pool[standing.parent])

        tallies = [Tally(**each) for each in standing.tallies]
        anchor = ANCHOR if ANCHOR in self._scripted else tallies[0].second if tallies else name
        rating = rate(tallies, anchor)[name]
        rates = {tally.second: standing.win_rates[tally.second] for tally in results}
        metrics = {
            "generation": standing.number,
            **{"elo": rating.elo, "elo_low": rating.low, "elo_high": rating.high},
            **{"promoted": verdict == PROMOTED, "rolled_back": verdict == ROLLED_BACK},
            **{f"win_rate_vs_{opponent}": share for opponent, share in rates.items()},
        }
        standing.number, standing.steps = standing.number + 1, standing.steps + trained
        scores = ", ".join(f"{t.second} {t.score}" for t in results)
        note = f"{name}: {verdict.replace('_', ' ')}, Elo {rating.elo:.0f}; against {scores}"
        return {key: float(value) for key, value in metrics.items()}, note

    def _promote(self, name: str) -> None:
        self._pool[name], self._standing.win_rates[name] = copy.deepcopy(self._trainer.policy), 0.5
        self._pool = dict(list(self._pool.items())[-self._config.pool_size :])

    def _generations(self) -> list[Agent]:
        return [Agent(name, EXTERNAL, policy) for name, policy in self._pool.items()]

    def _state_with(self, trainer: Callable[[], State] | None) -> Callable[[], State]:
        assert trainer is not None
        return lambda: {
            "standing": asdict(self._standing),
            "pool": [[name, policy.state_dict()] for name, policy in self._pool.items()],
            "likeliest": [name for name, policy in self._pool.items() if not policy.sample],
            "trainer": trainer(),
        }

    def _load(self, state: State) -> State | None:
        """Returns the state of the round, if it stopped within one."""
        self._standing, self._pool = Standing(**copy.deepcopy(state["standing"])), {}
        for name, weights in state["pool"]:
            self._pool[name] = copy.deepcopy(self._trainer.policy)
            self._pool[name].load_state_dict(weights)
            self._pool[name].sample = name not in state.get("likeliest", ())
        self._trainer.load(state["trainer"])
        return state["trainer"] if "done" in state["trainer"] else None


def verdict_of(results: Sequence[Tally], generations: Sequence[str]) -> str:
    """`generations` are the promoted ones, the best last. Draws decide nothing.

    A candidate is promoted if it surely beats the best and surely loses to none of them. It is
    rolled back if it surely loses to the best. The first has nobody to beat.
    """
    if not generations:
        return PROMOTED
    bounds = {t.second: decided_share(t) for t in results if t.second in generations}
    low, high = bounds[generations[-1]]
    if high < 0.5:
        return ROLLED_BACK
    return PROMOTED if low > 0.5 and all(top >= 0.5 for _, top in bounds.values()) else KEPT
