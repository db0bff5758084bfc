"""mode=verify over the link: play matches on the real game, and compare each tick with the copy."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from sparring.agents.agent import Agent
from sparring.core.progress import Progress, Stage, rescaled
from sparring.core.source import EnvironmentConfig
from sparring.games.kit.game import KitGame
from sparring.games.traces import DIFFERENCES_SHOWN
from sparring.live.link.comparison import Comparison, Difference
from sparring.live.link.match import Recording
from sparring.live.link.messages import Form
from sparring.live.link.trials import Copy
from sparring.live.link.wire import LinkWire


@dataclass(frozen=True)
class Verdict:
    matches: int  # that were compared, which stops after a few differences
    ticks: int
    ticks_matched: int
    differences: list[Difference]  # the earliest first
    by_chance: dict[str, int]  # by field, the ticks in which the copy left it to chance
    unchanged: list[str]  # the fields that the matches never put to the test


def record(
    game: KitGame,
    url: str,
    environment: EnvironmentConfig,
    strong: Agent,
    weak: Agent,
    matches: int,
    rooms: int,
    seed: int,
) -> Stage[list[Recording]]:
    """Good play reaches the rules of scoring, and bad play those of walls and falls."""
    recordings: list[Recording] = []
    wire, seconds, done = LinkWire(game, recordings), environment.match_seconds, 0
    for first, count in ((strong, matches - matches // 2), (weak, matches // 2)):
        if count:
            series = wire.play(url, environment, (first, strong), count, rooms, seed + done)
            yield from rescaled(series, done * seconds, round(matches * seconds))
            done += count
    return [recording for recording in recordings if recording.states]


def compare(
    game: KitGame, seats: int, recordings: Sequence[Recording], tolerance: float, seed: int
) -> Stage[Verdict]:
    form, done = Form(game, seats), 0
    comparison = Comparison(form.entries, tolerance, seed)
    copy_on = functools.cache(functools.partial(Copy, form))
    found: list[Difference] = []
    for done, recording in enumerate(recordings, 1):
        difference = comparison.add(copy_on(recording.layout), recording.number, recording.states)
        found += [difference] if difference else []
        yield Progress(done, len(recordings))
        if len(found) >= DIFFERENCES_SHOWN or comparison.leanings():
            break
    found += comparison.leanings()
    found.sort(key=lambda each: (each.tick, each.match))
    ticks = comparison.ticks, comparison.ticks_matched
    return Verdict(done, *ticks, found, comparison.by_chance, comparison.unchanged)
