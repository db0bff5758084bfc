"""What a bot's closing matches show to have gone wrong, and what to try."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparring.core.spaces import EnvSpec
from sparring.core.statistics import mean_interval
from sparring.evaluation.results import Episode, plural, point_word

FEWEST = 20  # matches, of which to say anything
OFTEN_DRAWN, RARE = 1 / 3, 0.05  # shares of the matches
LITTLE_LEAD = 0.2  # wins less losses, in a match with earlier weights
LITTLE_GAIN = 0.1  # of all that the bot earns beyond the weakest player

IMPROVING, LEVELLED_OFF, DECLINED = "improving", "levelled_off", "declined"

Episodes = Sequence[Episode]


class Setting(NamedTuple):
    spec: EnvSpec
    has_winner: bool
    match_seconds: float
    is_kit: bool


def timeouts(setting: Setting, own: Episodes, others: Episodes = (), rival: str = "") -> str | None:
    """`others` are other players' in the same place. Many a game is meant to last to its limit."""
    stopped = [each for each in own if each.timed_out]
    if len(own) < FEWEST or len(stopped) <= len(own) / 2:
        return None
    ended = [each for each in (*own, *others) if not each.timed_out]
    drawn = sum(each.result == 0 for each in stopped) / len(own)
    longer = f"environment.match_seconds={min(2 * setting.match_seconds, 3600):g}"
    if setting.has_winner and (drawn >= OFTEN_DRAWN or len(ended) >= RARE * len((*own, *others))):
        goal = plural(point_word(setting.spec) or "win")
        return (
            f"{len(stopped) / len(own):.0%} of the matches against {rival} ran out of time, and "
            f"{drawn:.0%} ended level that way. Draws hide progress: try {longer}, or make {goal} "
            "easier to come by, as with a smaller world"
        )
    if not setting.has_winner and ended and _pays(stopped, ended):
        return (
            f"{len(stopped) / len(own):.0%} of the episodes ran out of time, and one that ends "
            f"sooner can earn more: try {longer}, or {_reward_progress(setting)}"
        )
    return None


def _pays(stopped: Episodes, ended: Episodes) -> bool:
    """Whether an ending can be a success, and not only a fall on the way to the limit."""
    return max(each.reward for each in ended) > max(each.reward for each in stopped)


def no_rewards(setting: Setting, own: Episodes, others: Mapping[str, Episodes]) -> str | None:
    """`others` are the baselines', by name."""
    if len(own) < FEWEST:
        return None
    every = [*own, *(each for its in others.values() for each in its)]
    word, shaping = point_word(setting.spec), _reward_progress(setting)
    if setting.is_kit and any(e.points for e in every) and not any(e.reward for e in every):
        return (
            f"{plural(word)} earn no reward, and PPO learns from nothing else: add to score.rewards"
        )
    way_out = f"PPO learns little from that: {shaping}, or pretrain on demonstrations"
    if setting.has_winner:
        share = statistics.fmean(e.points > 0 or e.result > 0 or e.reward > 0 for e in own)
        if share >= RARE:
            return None
        return (
            f"rewards hardly ever come: the bot got a {word or 'reward'} or a win in {share:.0%} "
            f"of its matches. {way_out}, or give it weaker train.rl.opponents"
        )
    [(usual, count)] = Counter(each.reward for each in own).most_common(1)
    floor = min((statistics.median(e.reward for e in its) for its in others.values()), default=0)
    if count < (1 - 2 * RARE) * len(own) or (usual > floor if others else usual != floor):
        return None
    return (
        f"rewards hardly ever come: {count / len(own):.0%} of the episodes had the very same "
        f"return, {usual:.4g}. {way_out}"
    )


def _reward_progress(setting: Setting) -> str:
    if terms := setting.spec.reward_terms:
        return f"reward progress by train.rl.rewards.weights, which takes {', '.join(terms)}"
    if setting.is_kit:
        return "add a little to score.rewards for progress, as for nearing the goal"
    return "have the game give a little reward for progress"


class Trend(NamedTuple):
    kind: str
    evidence: str


def trend_in_duel(duel: Episodes, earlier: str) -> Trend | None:
    """From the bot's matches against the earlier weights so named. None if they do not tell."""
    results = [each.result for each in duel]
    score = "-".join(str(results.count(result)) for result in (1, 0, -1))
    return _trend(results, LITTLE_LEAD, f"{score} against {earlier}")


def trend_in_returns(own: Episodes, its: Episodes, weakest: float, earlier: str) -> Trend | None:
    """From the same episodes, as the bot and its earlier weights played them."""
    now, then = (statistics.fmean(each.reward for each in played) for played in (own, its))
    gains = [ours.reward - theirs.reward for ours, theirs in zip(own, its, strict=True)]
    evidence = f"a mean return of {now:.4g} to the {then:.4g} of {earlier}"
    return _trend(gains, LITTLE_GAIN * abs(now - weakest), evidence)


def _trend(gains: Sequence[float], little: float, evidence: str) -> Trend | None:
    """A little gain is none, however sure."""
    low, high = mean_interval(gains) or (-math.inf, math.inf)
    if low > 0 and high > little:
        return Trend(IMPROVING, evidence)
    if high < 0 and low < -little:
        return Trend(DECLINED, evidence)
    return Trend(LEVELLED_OFF, evidence) if high <= little else None


def on_learning(setting: Setting, trend: Trend, steps: int) -> str:
    if trend.kind == IMPROVING:
        more = float(f"{2 * steps:.2g}")
        return f"it was still learning, with {trend.evidence}: try train.rl.steps={more:.0f}"
    if trend.kind == DECLINED:
        return f"it got worse, with {trend.evidence}: try a lower train.rl.learning_rate"
    rivals = "more varied opponents, as a league gives, " * setting.has_winner
    return (
        f"learning has levelled off, with {trend.evidence}. If the game allows better play, try "
        f"{rivals}a larger network, a higher train.rl.entropy_weight, or richer observations"
    )
