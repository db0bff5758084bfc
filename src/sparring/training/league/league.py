"""Trains generation after generation against a pool, and keeps only those that prove stronger."""

import copy
import gc
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any

from sparring.agents.agent import Agent, scripted_agents
from sparring.agents.ratings import ANCHOR, Tally, rate
from sparring.agents.registry import KEPT, PROMOTED, ROLLED_BACK, Generation
from sparring.core.progress import Progress, Result, Stage, State, relayed, rescaled
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.evaluation.matches import play_matches
from sparring.evaluation.results import decided_share, summarize
from sparring.training.league.exploiters import EXPLOITER, Exploiters
from sparring.training.league.pool import FrozenPool, LeagueConfig, choose_opponents
from sparring.training.ppo.rollout import ITSELF
from sparring.training.ppo.trainer import Round, Trainer

CANDIDATE = ""  # its name in a tally, until the registry has given it one
MINOR_SHARE = 4  # a pairing that is not with the best or the hardest level gets a quarter

Saving = Callable[[], State]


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


@dataclass
class Findings:
    """What is reported of a generation, and has no say in its verdict or its rating."""

    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_exploitability(self, tally: Tally) -> None:
        """From the generation's matches against its exploiter."""
        if not (decided := tally.wins + tally.losses):
            self.notes.append("it draws every match against its exploiter")
            return
        share, (low, high) = tally.losses / decided, decided_share(tally)
        self.metrics.update(
            exploitability=share, exploitability_low=1 - high, exploitability_high=1 - low
        )
        self.notes.append(f"its exploiter wins {share:.0%} of {decided} decided")


class League:
    def __init__(
        self,
        trainer: Trainer,
        envs: EnvFactory,
        judging: SimulatorConfig,
        config: LeagueConfig,
        register: Callable[..., Generation],
        start: Generation | str | None,
        seats: Sequence[int] | None = None,
    ) -> None:
        """Candidates are judged with the seed and the back end of `judging`.

        `start` is where the weights came from. A generation has its place to defend.
        `seats` are the sizes of match that it trains in, by default those of `config`.
        """
        self._trainer, self._envs, self._judging = trainer, envs, judging
        self._config, self._register, self._scripted = config, register, scripted_agents(envs.spec)
        self._levels = [self._scripted[name] for name in config.levels(envs.source)]
        self._seats = seats or config.seats(envs.source, envs.seats)
        self._pool = FrozenPool(config.pool_size)  # the newest is the best
        self._exploiters = Exploiters(config.exploiters, config.generations, config.pool_size)
        if isinstance(start, Generation):
            self._standing = Standing(start.id, {start.id: start.steps}, {}, [])
            self._promote(start.id)
        else:
            self._standing = Standing(start, {}, {}, [])

    def run(self, steps: int, resumed: State | None = None) -> Stage[None]:
        """Leaves the policy at the best generation. Progress counts `steps`, give or take."""
        config, envs, main = self._config, self._envs, self._trainer
        each = steps // config.generations
        exploiting = math.ceil(each * config.exploiters.step_share)  # of a generation's steps
        if exploiting:
            own = replace(main.config, steps=max(1, steps - exploiting * config.generations))
            self._trainer = main.spin_off(main.policy, own, 0)
        if resumed is None:
            yield from rescaled(self._place(), 0, steps, 0)
        else:
            self._load(resumed)
        standing, seed = self._standing, self._judging.seed
        sizes = [envs.changed(max_ships=count) for count in self._seats]
        while standing.number < config.generations:
            pool, exploiters = self._pool.agents(), self._exploiters.pool.agents()
            known = self._levels[: standing.levels], pool, standing.win_rates
            mix = choose_opponents(config, *known, seed, standing.number, exploiters)
            round_ = Round(sizes, mix, standing.number, config.generations)
            later = steps * (config.generations - standing.number - 1) // config.generations
            trained = yield from self._train(round_, resumed, later + exploiting)
            done, exploiter = standing.steps + trained, None
            if exploiting:
                exploiter, done = yield from self._exploit(trained, exploiting, resumed, later)
            judging = self._judge([agent for agent, _ in mix], exploiter)
            results, found = yield from rescaled(judging, done, done + later, 0)
            metrics, note = self._conclude(results, found, trained)
            standing.number, standing.steps, resumed = standing.number + 1, done, None
            state = self._state_with(self._trainer.state)
            yield Progress(done, done + later, metrics, state=state, stage="league", note=note)
        self._trainer.restart_from(self._pool.newest)
        self._trainer.policy.sample = self._pool.newest.sample

    def _train(self, round_: Round, resumed: State | None, later: int) -> Stage[int]:
        """Returns the round's steps. `later` are all those after it."""
        if resumed and EXPLOITER in resumed:
            return int(resumed["trained"])
        in_round = resumed["trainer"] if resumed and "done" in resumed["trainer"] else None
        stage, before = self._trainer.train(round_, in_round), self._standing.steps
        _, trained = yield from _part(stage, in_round, before, later, self._state_with)
        if self._config.try_likeliest:
            done = before + trained
            yield from rescaled(self._choose_how_to_act(), done, done + later, 0)
        return trained

    def _exploit(
        self, trained: int, steps: int, resumed: State | None, later: int
    ) -> Stage[tuple[Agent, int]]:
        """Returns the exploiter of the generation in training, and the run's steps after it."""
        main, standing = self._trainer, self._standing
        in_round, before = resumed.get(EXPLOITER) if resumed else None, standing.steps + trained

        def whole(own: Saving) -> Saving:
            rest = self._state_with(main.state)
            more = {"trained": trained, "sample": main.policy.sample}
            return lambda: rest() | more | {EXPLOITER: own()}

        stage = self._exploiters.train(main, self._envs, standing.number, steps, in_round)
        exploiter, taken = yield from _part(stage, in_round, before, later, whole)
        return exploiter, before + taken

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

    def _judge(
        self, met: Sequence[Agent], exploiter: Agent | None
    ) -> Stage[tuple[list[Tally], Findings]]:
        """Against the best, the hardest level, whoever it trained against, and its exploiter."""
        results, found, unrated = list[Tally](), Findings(), list[Tally]()
        if self._pool.policies:
            yield from self._meet(self._pool.agents()[-1], True, results)
        yield from self._advance(results)
        for agent in met:
            if agent is not ITSELF and agent.name not in [tally.second for tally in results]:
                # Exploiters are not in the registry, and another run's have the same names.
                is_rated = agent.name not in self._exploiters.pool.policies
                yield from self._meet(agent, False, results if is_rated else unrated)
        if self._levels:
            level = self._levels[self._standing.levels - 1]
            candidate = Agent(CANDIDATE, EXTERNAL, self._trainer.policy)
            for seats in sorted(set(self._seats) - {self._envs.seats}):
                matches = self._config.matches // MINOR_SHARE
                tally = yield from self._play(candidate, level, matches, seats)
                found.metrics[f"win_rate_with_{seats}_seats"] = tally.wins / matches
                found.notes.append(f"with {seats} seats, {level.name} {tally.score}")
        if exploiter:
            yield from self._meet(exploiter, True, unrated)
            tally = unrated[-1]
            self._exploiters.add(exploiter, surely_won=decided_share(tally)[1] < 0.5)
            found.add_exploitability(tally)
        return results, found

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

    def _play(self, first: Agent, second: Agent, matches: int, seats: int = 0) -> Stage[Tally]:
        # New matches for each generation, or a lucky set would be selected for.
        seed = self._judging.seed + (self._standing.number << 40)
        config = replace(self._judging, matches=matches, seed=seed)
        envs = self._envs.changed(max_ships=seats) if seats else self._envs
        played = yield from play_matches(envs, (first, second), config)
        return summarize(played).tally(first.name, second.name)

    def _conclude(
        self, results: list[Tally], found: Findings, trained: int
    ) -> tuple[dict[str, float], str]:
        """Register the candidate, act on its verdict, and report."""
        standing, names = self._standing, list(self._pool.policies)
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
            self._trainer.restart_from(self._pool.newest)

        tallies = [Tally(**each) for each in standing.tallies]
        anchor = ANCHOR if ANCHOR in self._scripted else tallies[0].second if tallies else name
        rating = rate(tallies, anchor)[name]
        rates = {tally.second: standing.win_rates[tally.second] for tally in results}
        metrics = {
            "generation": standing.number,
            **{"elo": rating.elo, "elo_low": rating.low, "elo_high": rating.high},
            **{"promoted": verdict == PROMOTED, "rolled_back": verdict == ROLLED_BACK},
            **{f"win_rate_vs_{opponent}": share for opponent, share in rates.items()},
            **found.metrics,
        }
        scores = ", ".join(f"{t.second} {t.score}" for t in results)
        note = f"{name}: {verdict.replace('_', ' ')}, Elo {rating.elo:.0f}; against {scores}"
        note = "; ".join((note, *found.notes))
        return {key: float(value) for key, value in metrics.items()}, note

    def _promote(self, name: str) -> None:
        self._pool.add(name, self._trainer.policy)
        self._standing.win_rates[name] = 0.5

    def _state_with(self, trainer: Saving) -> Saving:
        return lambda: {
            "standing": asdict(self._standing),
            **self._pool.state(),
            "exploiters": self._exploiters.state(),
            "trainer": trainer(),
        }

    def _load(self, state: State) -> None:
        policy, self._standing = self._trainer.policy, Standing(**copy.deepcopy(state["standing"]))
        self._pool.load(state, policy)
        if self._config.exploiters.step_share:
            self._exploiters.load(state["exploiters"], policy)
        self._trainer.load(state["trainer"])
        policy.sample = state.get("sample", policy.sample)


def _part(
    stage: Stage[Result],
    resumed: State | None,
    before: int,
    later: int,
    whole: Callable[[Saving], Saving],
) -> Stage[tuple[Result, int]]:
    """A round of PPO, with the steps and the state of the whole run. Adds the round's own steps."""
    gc.collect()  # the last round's matches and graphs lie in cycles, and two may not fit
    taken = resumed["done"] if resumed else 0

    def of_the_run(progress: Progress) -> Progress:
        nonlocal taken
        assert progress.state is not None
        taken, total = progress.done, before + progress.total + later
        return replace(progress, done=before + taken, total=total, state=whole(progress.state))

    return (yield from relayed(stage, of_the_run)), taken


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
