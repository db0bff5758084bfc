"""Results of matches, and their confidence intervals."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparring.agents.ratings import Tally, Z
from sparring.core.spaces import EnvSpec
from sparring.core.statistics import mean_interval

KILL = "kill"  # what reports and files call a point, in any game

# By the team that team1 played: its return and the others', in each match.
Sides = dict[int, list[tuple[float, float]]]


@dataclass(frozen=True)
class MatchResult:
    """From the side of team1."""

    result: int  # 1 a win, 0 a draw, -1 a loss
    kills: int
    other_kills: int

    def reversed(self) -> "MatchResult":
        return MatchResult(-self.result, self.other_kills, self.kills)


class Episode(NamedTuple):
    """All that is known of a simulated match, from the side of team1."""

    result: int
    points: int
    other_points: int
    reward: float  # the return, as the mean of its seats'
    timed_out: bool

    @property
    def match_result(self) -> MatchResult:
        return MatchResult(self.result, self.points, self.other_points)


@dataclass(frozen=True)
class Summary:
    matches: int
    wins: int
    draws: int
    losses: int
    win_rate: float
    win_rate_interval: tuple[float, float]
    kills: int
    other_kills: int
    kill_share: float | None  # None if nobody was killed
    kill_share_interval: tuple[float, float] | None

    def tally(self, first: str, second: str) -> Tally:
        return Tally(
            first, second, self.wins, self.draws, self.losses, self.kills, self.other_kills
        )

    def describe(self, spec: EnvSpec) -> str:
        text, word = str(self), point_word(spec)
        if spec.keeps_points and spec.point_name == KILL:
            return text.replace("kill share", "share of score").replace("no kills", "no score")
        if not word:
            return text.removesuffix("; no kills")
        return text.replace("kill share", f"{word} share").replace("no kills", f"no {plural(word)}")

    def __str__(self) -> str:
        text = (
            f"{self.wins} wins, {self.draws} draws, {self.losses} losses "
            f"in {self.matches} matches; win rate {_percent(self.win_rate, self.win_rate_interval)}"
        )
        if self.kill_share is None or self.kill_share_interval is None:
            return f"{text}; no kills"
        return f"{text}; kill share {_percent(self.kill_share, self.kill_share_interval)}"


@dataclass(frozen=True)
class Returns:
    """Of a game that has no winner."""

    episodes: int
    mean_return: float
    return_interval: tuple[float, float] | None  # None for a single episode

    @classmethod
    def of(cls, returns: Sequence[float]) -> "Returns":
        return cls(len(returns), statistics.fmean(returns), mean_interval(returns))

    def describe(self, spec: EnvSpec) -> str:
        return str(self)

    def __str__(self) -> str:
        spread = self.return_interval and " (95% interval {:.4g} to {:.4g})".format(
            *self.return_interval
        )
        return f"mean return {self.mean_return:.4g}{spread or ''} in {self.episodes} episodes"


def summarize(results: Sequence[MatchResult]) -> Summary:
    """Needs at least one match. A draw is not a win."""
    wins, draws, losses = (sum(r.result == value for r in results) for value in (1, 0, -1))
    kills, other_kills = sum(r.kills for r in results), sum(r.other_kills for r in results)
    share = interval = None
    if total := kills + other_kills:
        share = kills / total
        # Kills in one match are not independent. The spread between matches says how many
        # independent kills they are worth (the design effect of a cluster sample).
        spread = sum((r.kills - share * (r.kills + r.other_kills)) ** 2 for r in results)
        worth = total**2 * share * (1 - share) / spread if spread > 1e-9 else len(results)
        interval = wilson(share, min(worth, total))
    rate = wins / len(results)
    return Summary(
        len(results),
        wins,
        draws,
        losses,
        rate,
        wilson(rate, len(results)),
        kills,
        other_kills,
        share,
        interval,
    )


def figures(episodes: Sequence[Episode]) -> dict[str, float]:
    """Means over the matches."""
    results, points, other_points, rewards, timed_out = zip(*episodes, strict=True)
    return {
        "matches": len(episodes),
        "win_rate": results.count(1) / len(episodes),
        "draw_rate": results.count(0) / len(episodes),
        "points": statistics.fmean(points),
        "other_points": statistics.fmean(other_points),
        "mean_return": statistics.fmean(rewards),
        "timeout_rate": statistics.fmean(timed_out),
    }


def point_word(spec: EnvSpec) -> str:
    """The game's own. Another's game has returns and no points, and so no word."""
    if spec.spaces:
        return ""
    return "point" if spec.keeps_points and spec.point_name == KILL else spec.point_name


def plural(word: str) -> str:
    if re.search(r"[^aeiou]y$", word):
        return f"{word[:-1]}ies"
    return word + ("es" if re.search(r"(s|x|z|ch|sh)$", word) else "s")


def margin(sides: Sides) -> tuple[float, float]:
    """By how much team1 earns more, and the standard error. Each side counts the same."""
    leads = [[ours - theirs for ours, theirs in each] for each in sides.values()]
    variance = sum(statistics.pvariance(each) / len(each) for each in leads)
    return statistics.fmean(map(statistics.fmean, leads)), math.sqrt(variance) / len(leads)


def wilson(share: float, trials: float) -> tuple[float, float]:
    """The Wilson score interval, which stays honest near 0 and 1."""
    centre = share + Z**2 / (2 * trials)
    margin = Z * math.sqrt(share * (1 - share) / trials + Z**2 / (4 * trials**2))
    scale = 1 + Z**2 / trials
    return max(0.0, (centre - margin) / scale), min(1.0, (centre + margin) / scale)


def decided_share(tally: Tally) -> tuple[float, float]:
    """The interval of the first's share of the matches that were not drawn."""
    decided = tally.wins + tally.losses
    return wilson(tally.wins / decided, decided) if decided else (0.0, 1.0)


def _percent(share: float, interval: tuple[float, float]) -> str:
    return f"{share:.1%} (95% interval {interval[0]:.1%} to {interval[1]:.1%})"
