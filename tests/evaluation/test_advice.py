from dataclasses import replace

import pytest

from sparring.core.spaces import EnvSpec
from sparring.evaluation import advice
from sparring.evaluation.results import Episode, MatchResult, plural, summarize

SPEC = EnvSpec(name="soccer", parts={}, heads=(), point_name="goal")
DUEL = advice.Setting(SPEC, has_winner=True, match_seconds=60, is_kit=True)
ALONE = advice.Setting(replace(SPEC, spaces="{}"), False, match_seconds=200, is_kit=False)
WON, LOST, STALLED = (
    Episode(1, 1, 0, 1, False),
    Episode(-1, 0, 1, -1, False),
    Episode(0, 0, 0, 0, True),
)


def episodes(*returns, timed_out=False):
    return [Episode(0, 0, 0, each, timed_out) for each in returns]


def test_a_summary_has_the_games_own_word():
    scored, blank = (summarize([MatchResult(1, points, 0)]) for points in (2, 0))
    assert "goal share 100.0%" in scored.describe(SPEC) and "kill" not in scored.describe(SPEC)
    assert blank.describe(SPEC).endswith("no goals") and blank.describe(ALONE.spec).endswith("%)")
    assert list(map(plural, ("catch", "try", "key"))) == ["catches", "tries", "keys"]


def test_matches_that_time_out_are_noted_unless_the_game_always_lasts_so_long():
    note = advice.timeouts(DUEL, [STALLED] * 70 + [WON] * 30, rival="coach")
    assert note.startswith("70% of the matches against coach") and "match_seconds=120" in note
    assert advice.timeouts(DUEL, [STALLED] * 100)
    assert not advice.timeouts(DUEL, [STALLED] * 50 + [WON] * 50)
    assert not advice.timeouts(DUEL, [WON._replace(timed_out=True)] * 90 + [STALLED] * 10)
    assert not advice.timeouts(DUEL, [STALLED] * 10)


def test_lasting_to_the_limit_is_a_fault_only_where_ending_pays():
    balanced, stuck = (episodes(*[each] * 40, timed_out=True) for each in (500, -200))
    assert not advice.timeouts(ALONE, balanced, episodes(20, 30))
    assert "98% of the episodes" in advice.timeouts(ALONE, stuck + episodes(-150))


def test_rewards_that_never_come_are_told_from_a_perfect_score():
    stuck, solved = episodes(*[-200] * 40), episodes(*[500] * 40)
    assert "very same return, -200" in advice.no_rewards(ALONE, stuck, {"random": stuck})
    assert not advice.no_rewards(ALONE, solved, {"random": episodes(20, 30)})
    assert not advice.no_rewards(ALONE, episodes(*range(40)), {"random": solved})
    assert "a goal or a win in 2%" in advice.no_rewards(DUEL, [LOST] * 49 + [WON], {})
    assert not advice.no_rewards(DUEL, [LOST] * 40 + [WON] * 10, {})
    assert "goals earn no reward" in advice.no_rewards(DUEL, [WON._replace(reward=0)] * 50, {})


@pytest.mark.parametrize(
    ("wins", "losses", "kind"),
    [(260, 140, "improving"), (204, 196, "levelled_off"), (140, 260, "declined"), (16, 14, None)],
)
def test_a_duel_with_earlier_weights_gives_the_trend(wins, losses, kind):
    trend = advice.trend_in_duel([WON] * wins + [LOST] * losses, "step 5")
    assert (trend and trend.kind) == kind


@pytest.mark.parametrize(
    ("gain", "kind"),
    [(30, "improving"), (1, "levelled_off"), (0, "levelled_off"), (-30, "declined")],
)
def test_a_gain_in_return_is_weighed_against_all_that_was_learnt(gain, kind):
    earlier, own = (episodes(*range(first, first + 40)) for first in (100, 100 + gain))
    assert advice.trend_in_returns(own, earlier, 0, "step 5").kind == kind
