import itertools
import math
import random

import pytest

from sparring.agents.ratings import Rating, Tally, head_to_head, rate


def test_three_wins_in_four_are_191_points():
    ratings = rate([Tally("a", "expert", 7000, 1000, 2000)])
    assert ratings["expert"] == Rating(1500, 1500, 1500)
    assert ratings["a"].elo == pytest.approx(1500 + 400 * math.log10(3), abs=0.01)
    margin = 1.96 * 400 / math.log(10) / math.sqrt(10_000 * 0.75 * 0.25)
    assert ratings["a"].high - ratings["a"].elo == pytest.approx(margin, abs=0.01)


def test_neither_order_nor_side_nor_splitting_matters():
    tallies = [Tally("a", "expert", 6, 1, 3), Tally("b", "a", 9, 0, 1), Tally("b", "a", 2, 2, 0)]
    assert rate(tallies) == rate([Tally("a", "b", 1, 2, 11), tallies[0].reversed()])
    assert head_to_head(tallies)["a", "b"] == Tally("a", "b", 1, 2, 11)


@pytest.mark.parametrize("matches", [1, 100, 10**9])
def test_a_chain_of_shut_outs_is_finite_and_in_order(matches):
    names = ["random", "chaser", "expert", "a", "b", "c"]
    ratings = rate(Tally(a, b, 0, 0, matches) for a, b in itertools.pairwise(names))
    assert sorted(ratings, key=lambda name: ratings[name].elo) == names
    assert all(math.isfinite(r.low) and math.isfinite(r.high) for r in ratings.values())
    assert ratings["c"].high - ratings["c"].low > 500


def test_players_with_no_path_to_the_anchor_get_no_rating():
    tallies = [Tally("a", "b", 5, 0, 5), Tally("a", "expert", 0, 0, 0), Tally("a", "a", 1, 0, 0)]
    assert list(rate(tallies)) == list(rate([])) == ["expert"]
    assert rate(tallies, "b", 0)["a"].elo == 0


def test_the_intervals_hold_the_truth_19_times_in_20():
    truth, rng, held = {"expert": 1500, "a": 1650, "b": 1850}, random.Random(0), 0
    for _ in range(400):
        tallies = []
        for a, b in itertools.pairwise(truth):
            wins = sum(
                rng.random() < 1 / (1 + 10 ** ((truth[b] - truth[a]) / 400)) for _ in range(100)
            )
            tallies.append(Tally(a, b, wins, 0, 100 - wins))
        rating = rate(tallies)["b"]
        held += rating.low < truth["b"] < rating.high
    assert 368 <= held <= 392
