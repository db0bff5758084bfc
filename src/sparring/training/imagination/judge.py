"""What real episodes say: which weights are best, and whether imagination is doing any good."""

import copy
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

from sparring.agents.agent import Agent
from sparring.core.progress import Progress, Stage, State, finish, relayed
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.evaluation.matches import play_episodes, play_sides
from sparring.evaluation.results import Sides, margin
from sparring.model.networks.policy import Policy
from sparring.training.ppo.plateau import Patience, Plateau
from sparring.training.ppo.rollout import ITSELF, Opponent

EPISODES, WINDOWS = 8, 3  # of a window, and windows to a wait, at least
KEPT_RETURNS, LONG_EPISODE = 256, 1000
SURELY = 2.5  # standard errors
FALSE_PROMISE = 0.5  # of the gain so far, by which the imagined return may pass the real one


class Judge:
    def __init__(
        self,
        policy: Policy,
        envs: EnvFactory,
        opponents: Sequence[Opponent],
        batch: SimulatorConfig,
        matches: Callable[[float], int],
        patience: int,
    ) -> None:
        """`matches` says how many of that length two sets of weights play, to be compared."""
        self._policy, self._envs, self._batch, self._matches = policy, envs, batch, matches
        self._rival = next((agent for agent, _ in opponents if agent is not ITSELF), None)
        self._by_duel = envs.has_winner and self._rival is None
        # The weights that play, which are a round behind those that learn.
        self._playing = copy.deepcopy(policy)
        # Every round may have the best weights, but a duel costs real matches.
        waits = Patience(patience, EPISODES, WINDOWS, recovers=True)
        waits = waits if self._by_duel else replace(waits, window_share=0)
        self._plateau = Plateau(self._playing, waits, self._duel if self._by_duel else None)
        self.best, self.episodes, self._length = self._plateau.best, 0, 0.0
        self._first: list[float] = []
        self._last: list[float] = []
        self._promises: list[float] = []

    @property
    def _duels(self) -> SimulatorConfig:
        seed = self._batch.seed + (1 << 40)  # not training's
        return replace(self._batch, matches=self._matches(self._length), seed=seed)

    @property
    def rate(self) -> float:
        return self._plateau.rate

    @property
    def has_stalled(self) -> bool:
        return not self._plateau.rate

    @property
    def end(self) -> int:
        return self._plateau.end

    def longest(self, limit: int) -> int:
        """Decisions, to which an imagined episode is held."""
        return min(limit, max(LONG_EPISODE, round(2 * self._length)))

    def note(
        self, done: int, returns: Sequence[float], length: float | None, under_way: float = 0.0
    ) -> None:
        self.episodes, self._length = self.episodes + len(returns), max(self._length, length or 0)
        window = self._plateau.note(done, returns, under_way)
        self._first, self._last = self._first or window, [*self._last, *window][-KEPT_RETURNS:]

    def note_weights(self) -> None:
        self._playing.load_state_dict(self._policy.state_dict())

    def note_promise(self, imagined_return: float) -> None:
        self._promises = [*self._promises[-2:], imagined_return]

    def doubt(self) -> str | None:
        """Why the model is not to be trusted. While real returns rise, its errors are mended."""
        if not self.has_stalled:
            return None
        if self._by_duel:
            return None if self._plateau.has_improved else "no weights have beaten the first"
        last = self._last[-max(2 * EPISODES, self.episodes // 4) :]
        began, real = statistics.fmean(self._first), statistics.fmean(last)
        promised = statistics.fmean(self._promises or [real])
        if promised - real > max(SURELY * _error(last), FALSE_PROMISE * (real - began)):
            return f"it promises a return of {promised:.4g}, and real episodes give {real:.4g}"
        if real - began <= SURELY * math.hypot(_error(self._first), _error(last)):
            return f"real episodes give a return of {real:.4g}, and gave {began:.4g} at first"
        return None

    def begin_again(self, done: int, patience: int) -> None:
        """For real PPO, whose episodes are many. The best so far keeps its place."""
        self._plateau.begin_again(done, Patience(patience, recovers=True))

    def settle(self, progress: Callable[[], Progress]) -> Stage[str]:
        """The last weights have not played yet, so they meet the best. Returns what was kept."""
        if self._by_duel:
            ahead = margin(
                (yield from relayed(self._sides(self._policy, self.best), lambda _: progress()))
            )[0]
        else:
            ahead = yield from self._score(self._policy, progress)
            ahead -= yield from self._score(self.best, progress)
        if ahead < 0:
            step = self._plateau.best_at
            return f"it keeps the weights of step {step:,}, which did better in the real game"
        self.best.load_state_dict(self._policy.state_dict())
        return "it keeps its last weights, which did best in the real game"

    def state(self) -> State:
        lists = self._first, self._last, self._promises
        own = {"numbers": [self.episodes, self._length, *lists]}
        return own | {"plateau": self._plateau.state()}

    def load(self, state: State) -> None:
        self.episodes, self._length, self._first, self._last, self._promises = state["numbers"]
        self._plateau.load(state["plateau"])
        self.note_weights()

    def _score(self, policy: Policy, progress: Callable[[], Progress]) -> Stage[float]:
        bot = Agent("", EXTERNAL, policy)
        if self._rival:
            stage = play_sides(self._envs, (bot, self._rival), self._duels)
            return margin((yield from relayed(stage, lambda _: progress())))[0]
        returns = yield from relayed(
            play_episodes(self._envs, bot, self._duels), lambda _: progress()
        )
        return statistics.fmean(returns)

    def _sides(self, policy: Policy, other: Policy) -> Stage[Sides]:
        teams = Agent("", EXTERNAL, policy), Agent("", EXTERNAL, other)
        return play_sides(self._envs, teams, self._duels)

    def _duel(self, policy: Policy, best: Policy) -> tuple[float, float]:
        return margin(finish(self._sides(policy, best)))


def _error(returns: Sequence[float]) -> float:
    return statistics.stdev(returns) / math.sqrt(len(returns))
