import math

from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.core.progress import finish
from sparring.evaluation.handicaps import LEAST, MOST, MOST_TRIALS, Handicap, next_below


def search(above, limit, by_age, by_delay):
    """Where each step back costs a bot so many logits."""
    tried = {}

    def wins_against(lower):
        assert lower not in tried and lower != above
        assert above.age <= lower.age <= limit.age and above.delay <= lower.delay <= limit.delay
        lead = by_age * (lower.age - above.age) + by_delay * (lower.delay - above.delay)
        tried[lower] = 1 / (1 + math.exp(-lead))
        yield from ()
        return tried[lower]

    return finish(next_below(above, limit, wins_against)), tried


@settings(derandomize=True, deadline=None)
@given(st.floats(0.15, 1), st.floats(0, 6), st.integers(0, 3), st.sampled_from([0, 4, 12]))
def test_it_finds_a_level_in_range_however_much_a_delay_costs(by_age, by_delay, age, delays):
    found, tried = search(Handicap(age, 0), Handicap(14, delays), by_age, by_delay)
    assert LEAST <= tried[found] <= MOST and len(tried) <= MOST_TRIALS


def test_a_delay_comes_before_earlier_weights():
    assert search(Handicap(0, 0), Handicap(14, 12), 0.35, 0.35)[0] == Handicap(0, 4)


def test_there_is_nothing_below_the_weakest():
    assert search(Handicap(2, 3), Handicap(2, 3), 1, 1) == (None, {})
