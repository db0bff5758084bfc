"""Rounds of playing the real game, fitting the world model, and PPO inside that.

Only real episodes say which weights are best, whether the model is to be trusted, and when to end.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from sparring.core.devices import torch_threads
from sparring.core.progress import Progress, Stage, State
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.model.networks.policy import Policy
from sparring.model.predictor.network import Predictor
from sparring.training.imagination.config import ImaginationConfig
from sparring.training.imagination.env import ImaginedSource, imagined_return
from sparring.training.imagination.experience import Experience, Segment, Table, steps_in
from sparring.training.imagination.fitting import Fitter
from sparring.training.imagination.judge import Judge
from sparring.training.imagination.player import Player
from sparring.training.imagination.starts import Starts
from sparring.training.imagination.step_log import StepLog
from sparring.training.ppo.config import PpoConfig
from sparring.training.ppo.rollout import ITSELF, Opponent
from sparring.training.ppo.trainer import Round, Trainer
from sparring.training.ranks import ALONE
from sparring.training.statistics import has_observed, observe

WAIT_SECONDS, FIT_UPDATES = 0.5, 50  # between two chances to stop
IMAGINED_EPISODES = 64
MOST_RECORDED = 10_000  # rows that add to the work, since only new play shows what is missing
KEPT_SCALE = 0.5  # of the rewards' statistics, each round: an early model's may be wild
STEPS_A_MEASURED_DECISION = 200  # of PPO, so that measuring is a small part of the work


@dataclass(frozen=True)
class RealGame:
    envs: EnvFactory
    opponents: Sequence[Opponent]
    batch: SimulatorConfig  # with the copies that play beside imagination
    is_slow: bool  # so that it is worth its playing on while the model trains
    budget: int | None
    matches: Callable[[float], int]  # to judge a bot by, if they have that length


class Imagining:
    """Trains `policy` in place. `judge.best` has the weights to keep, at any time."""

    def __init__(
        self,
        policy: Policy,
        pretrained: bool,
        real: RealGame,
        ppo: PpoConfig,
        config: ImaginationConfig,
        log: StepLog,
    ) -> None:
        self._policy, self._real, self._ppo, self._config = policy, real, ppo, config
        envs, batch, self._log = real.envs, real.batch, log
        self.predictor = Predictor(envs.spec, envs.seats, config.model).to(policy.device)
        self._fitter = Fitter(self.predictor, config.learning_rate, batch.seed)
        self._source = ImaginedSource(self.predictor, envs)
        self._trainer = Trainer(policy, batch, config.ppo(ppo, envs.spec, envs.seats), pretrained)
        patience = round(config.patience * math.sqrt(batch.matches * envs.seats))
        self.judge = Judge(policy, envs, real.opponents, batch, real.matches, patience)
        self._experience = Experience(policy.device)
        self.done = self.imagined = self._measure_at = 0  # steps
        self._real_trainer: Trainer | None = None  # once the model has failed

    def run(
        self, recordings: Iterator[Segment], fitted: Callable[[], None], resumed: State | None
    ) -> Stage[None]:
        """Progress counts real steps. `fitted` is called whenever the predictor has changed."""
        for segment in recordings:
            self._experience.add(segment)
            self._experience.cut()
        recorded = min(self._experience.rows, MOST_RECORDED)
        for segment in self._log.read():
            if segment:
                self._experience.add(segment)
                self.done += steps_in(segment)
            else:
                self._experience.cut()
        self._experience.cut()
        if self._log.lost_bytes:
            aside = self._log.path.with_suffix(".damaged")
            yield self._progress(note=f"{aside} has the end of the real steps, which was not whole")
        if resumed is not None:
            self._load(resumed)
        if self._real_trainer is None:
            with torch_threads(max(1, self._real.envs.threads)):
                yield from self._imagine(fitted, recorded)
        if self._real_trainer is not None:
            yield from self._go_on_for_real(self._real_trainer)
        yield self._progress(note=(yield from self.judge.settle(self._progress)), end=self.done)

    def _imagine(self, fitted: Callable[[], None], recorded: int) -> Stage[None]:
        real, config, judge = self._real, self._config, self.judge
        given = real.envs, real.opponents, replace(real.batch, first_match=self.done), self._ppo
        # A budget is spent a round at a time, so that later steps have the good of earlier ones.
        unbroken = real.envs.source.is_paced or (real.is_slow and not real.budget)
        ppo = self._trainer.train(
            Round([self._source.envs], [Opponent(ITSELF, 1)]), rate=self._rate
        )
        player = Player(self._policy, *given, self._log, self.done, real.budget or math.inf)
        with player, closing(ppo):
            wanted = self.done + config.next_round(self.done) * (not (recorded or self.done))
            # Recordings get the rounds that as many real steps would have had.
            arrears = (
                0 if self.imagined else round(2 * math.log2(1 + recorded / config.round_steps))
            )
            while True:
                player.allow(math.inf if unbroken else wanted)
                while not player.has_played(wanted, WAIT_SECONDS):
                    self.done = player.done
                    yield self._progress()
                segments, returns, under_way, metrics, self.done, spent = player.take()
                for segment in segments:
                    self._experience.add(segment)
                judge.note(self.done, returns, metrics.get("episode_length"), under_way)
                if doubt := self._doubt():
                    yield self._progress(metrics, note=doubt)
                    break
                if judge.has_stalled and not real.budget:
                    break
                learnt, arrears = self.done, max(0, arrears - 1)
                wanted = self.done + config.next_round(self.done) * (not arrears)
                if real.is_slow and not unbroken:
                    player.allow(wanted)
                table = self._experience.table()
                if table.observed_RS.any() or table.scored_RS.any():
                    for _ in self._learn(table, ppo, config.effort(learnt + recorded), metrics):
                        player.has_played(0)
                        yield self._progress()
                    fitted()
                    player.give(self._policy)
                    judge.note_weights()
                yield self._progress(metrics)
                if spent and not arrears:
                    break
        self.done = player.done
        if not judge.episodes and not recorded:
            raise SparringError(
                f"no episode ended within {self.done:,} real steps, so nothing tells how good the "
                "bot is: raise train.real_steps, or lower environment.match_seconds"
            )

    def _learn(
        self, table: Table, ppo: Stage[None], effort: float, metrics: dict[str, float]
    ) -> Iterator[None]:
        """One round, which adds to `metrics`."""
        config, policy, source = self._config, self._policy, self._source
        metrics |= self._fitter.test(table)
        updates = self._fitter.fit(table, round(effort * config.fit_updates))
        yield from itertools.islice(updates, FIT_UPDATES, None, FIT_UPDATES)
        if policy.reward_scale:
            policy.reward_scale.totals_2.mul_(KEPT_SCALE)
            if not has_observed(policy):
                observe(policy, [table.seen], ALONE)
        source.start_from(Starts.draw(table, self._fitter.rng), policy)
        logged, until = defaultdict(list), self.imagined + effort * config.imagined_steps
        while self.imagined < until:
            for name, value in next(ppo).metrics.items():
                logged[name].append(value)
            self.imagined += config.horizon * config.matches
            yield
        metrics |= _learning_metrics(logged) | {"imagined_steps": self.imagined}
        if self.imagined >= self._measure_at:
            batch, longest = self._real.batch, self.judge.longest(self._real.envs.decisions)
            batch = replace(batch, matches=IMAGINED_EPISODES, seed=batch.seed + self.imagined)
            metrics["imagined_return"], decisions = imagined_return(source, policy, batch, longest)
            self._measure_at = self.imagined + STEPS_A_MEASURED_DECISION * decisions
            self.judge.note_promise(metrics["imagined_return"])

    def _doubt(self) -> str | None:
        """If the model has failed, PPO is made ready to go on without it, from the best weights."""
        ppo, real = self._ppo, self._real
        rollout = ppo.matches * ppo.segment * real.envs.seats
        if (real.budget or math.inf) - self.done < rollout or not (cause := self.judge.doubt()):
            return None
        self._policy.load_state_dict(self.judge.best.state_dict())
        self._real_trainer = self._new_real_trainer()
        self.judge.begin_again(self.done, ppo.patience or ppo.steps)
        return f"the world model cannot learn this game: {cause}. Training goes on with real steps"

    def _go_on_for_real(self, trainer: Trainer) -> Stage[None]:
        real, before, judge = self._real, self.done, self.judge
        rollout = self._ppo.matches * self._ppo.segment * real.envs.seats

        def rate() -> float:
            if real.budget:
                return self._rate() if self.done + rollout <= real.budget else 0.0
            return judge.rate

        with closing(trainer.train(Round([real.envs], real.opponents), rate=rate)) as stage:
            for progress in stage:
                self.done, rollout = before + progress.done, before + progress.done - self.done
                judge.note(self.done, trainer.returns, progress.metrics.get("episode_length"))
                judge.note_weights()
                yield self._progress(progress.metrics)

    def _new_real_trainer(self) -> Trainer:
        batch = replace(self._real.batch, seed=self._real.batch.seed + self.done)
        return Trainer(self._policy, batch, replace(self._ppo, patience=1), pretrained=False)

    def _rate(self) -> float:
        budget = self._real.budget
        return 1 - 0.9 * min(1.0, self.done / budget) ** 2 if budget else self.judge.rate

    def _progress(
        self, metrics: Mapping[str, float] | None = None, note: str | None = None, end: int = 0
    ) -> Progress:
        end = end or self._real.budget or max(self.judge.end, self.done + 1)
        return Progress(self.done, end, metrics or {}, state=self._state, note=note)

    def _state(self) -> State:
        return {
            "imagining": [self.done, self.imagined, self._measure_at],
            "fitter": self._fitter.state(),
            "trainer": (self._real_trainer or self._trainer).state(),
            "for_real": self._real_trainer is not None,
            "judge": self.judge.state(),
        }

    def _load(self, state: State) -> None:
        done, self.imagined, self._measure_at = state["imagining"]
        self.done = max(self.done, done)
        self._fitter.load(state["fitter"])
        self._real_trainer = self._new_real_trainer() if state["for_real"] else None
        (self._real_trainer or self._trainer).load(state["trainer"])
        self.judge.load(state["judge"])


def _learning_metrics(logged: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Without those that tell of play, which would pass for the real game's."""
    played = "episode_", "reward_", "term_", "win_rate_", "lost_", "shaping"
    return {n: statistics.fmean(each) for n, each in logged.items() if not n.startswith(played)}
