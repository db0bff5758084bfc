"""Ends a run that has no budget, once it no longer improves, and keeps its best weights.

The run is judged in windows. When it has not improved for a while, the learning rate falls to
the next of RATES, and after the last the run ends.
"""

import copy
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace

from sparring.core.progress import State
from sparring.model.networks.policy import Policy

RATES = (1.0, 0.3, 0.1)  # of the learning rate
WINDOWS = 8  # to a wait
EPISODES = 32  # of a window, at least
LONGER_WAIT = 1 / 3  # of the steps so far, if that is more than the patience
GAIN = 0.01  # of all that was gained so far: less is no improvement

# The margin by which one policy outplays another, and its standard error.
Duel = Callable[[Policy, Policy], tuple[float, float]]


@dataclass(frozen=True)
class Patience:
    steps: int  # without improvement, before the rate falls
    episodes: int = EPISODES
    windows: int = 1  # and so many of these
    window_share: float = 1 / WINDOWS  # of a wait, that a window lasts at least
    recovers: bool = False  # an improvement brings the whole rate back


@dataclass
class _Standing:
    level: int = 0  # among RATES
    waiting_since: int = 0  # a step, as are the next two
    window_since: int = 0
    best_at: int = 0
    idle_windows: int = 0
    improved: bool = False  # ever
    first: float | None = None  # mean returns of a window
    record: float = 0.0
    mark: float = 0.0  # at the last improvement
    under_way: float = 0.0  # at the start of this window
    returns: list[float] = field(default_factory=list)  # of this window


class Plateau:
    """It goes by the returns of training's own episodes or, where seats compete, by `duel`."""

    def __init__(self, policy: Policy, patience: Patience, duel: Duel | None) -> None:
        self._policy, self._patience, self._duel = policy, patience, duel
        self._now, self.best = _Standing(), copy.deepcopy(policy)
        # A window's weights are those of its start: a collapse at its end would not show yet.
        self._candidate = copy.deepcopy(policy)

    @property
    def rate(self) -> float:
        """0 once the run is over."""
        return (*RATES, 0.0)[self._now.level]

    @property
    def end(self) -> int:
        """About the step at which the run ends, unless it improves."""
        now = self._now
        return now.waiting_since + self._wait() + (len(RATES) - 1 - now.level) * self._wait(1)

    @property
    def has_improved(self) -> bool:
        return self._now.improved

    @property
    def best_at(self) -> int:
        return self._now.best_at

    def begin_again(self, done: int, patience: Patience) -> None:
        self._patience = patience
        self._now = replace(self._now, level=0, idle_windows=0, waiting_since=done, under_way=0)

    def conclusion(self) -> str:
        now = self._now
        if not now.improved:
            return "training never bettered its start: try a budget, as in train.rl.steps=5e6"
        return f"it no longer improves, and keeps the weights of step {now.best_at:,}"

    def note(self, done: int, returns: Sequence[float], under_way: float = 0.0) -> list[float]:
        """After an update, with the returns of the episodes that ended in its rollout.

        `under_way` is what all unfinished episodes have earned. Where steps are few, only the
        failures may end, so its growth is shared among them. Returns those of a window that ends.
        """
        now, least = self._now, self._patience.windows
        now.returns += returns
        shortest = self._wait(0) * self._patience.window_share * (2 if self._duel else 1)
        if done - now.window_since < shortest or len(now.returns) < self._patience.episodes:
            return []
        more, now.under_way = (under_way - now.under_way) / len(now.returns), under_way
        window = now.returns = [each + more for each in now.returns]
        if self._outplays_best(done, self._duel) if self._duel else self._earns_more():
            now.waiting_since, now.idle_windows, now.improved = done, 0, True
            now.level = 0 if self._patience.recovers else now.level
        else:
            now.idle_windows += 1
            if done - now.waiting_since >= self._wait() and now.idle_windows >= least:
                now.level, now.waiting_since = min(now.level + 1, len(RATES)), done
        now.window_since, now.returns = done, []
        self._candidate.load_state_dict(self._policy.state_dict())
        return window

    def state(self) -> State:
        weights = [each.state_dict() for each in (self.best, self._candidate)]
        return {
            "standing": asdict(self._now),
            "weights": weights,
            "patience": asdict(self._patience),
        }

    def load(self, state: State) -> None:
        self._now = _Standing(**copy.deepcopy(state["standing"]) | {"under_way": 0.0})
        self._patience = replace(self._patience, **state.get("patience", {}))
        for policy, weights in zip((self.best, self._candidate), state["weights"], strict=True):
            policy.load_state_dict(weights)

    def _wait(self, level: int | None = None) -> int:
        """Steps without improvement, before the rate falls. A lower rate shows its gain sooner."""
        whole = max(self._patience.steps, int(LONGER_WAIT * self._now.waiting_since))
        return whole // 2 if (self._now.level if level is None else level) else whole

    def _earns_more(self) -> bool:
        """Later weights have learnt more, so they take the place of any not surely better."""
        now, mean = self._now, statistics.fmean(self._now.returns)
        if now.first is None:
            now.first = now.record = now.mark = mean
        error = statistics.stdev(now.returns) / math.sqrt(len(now.returns))
        if mean >= now.record - 2 * error:
            self.best.load_state_dict(self._candidate.state_dict())
            now.best_at, now.record = now.window_since, max(now.record, mean)
        improved = mean > now.mark + GAIN * (now.mark - now.first)
        now.mark = mean if improved else now.mark
        return improved

    def _outplays_best(self, done: int, duel: Duel) -> bool:
        margin, error = duel(self._policy, self.best)
        if margin > error:
            self.best.load_state_dict(self._policy.state_dict())
            self._now.best_at = done
        return margin > error
