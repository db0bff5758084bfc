import pytest

from sparring.analysis.ablation import tabulate
from sparring.evaluation.curves import Curve, Point


def curve(*win_rates):
    points = [Point(n * 10**6, 100 + 10 * n, rate) for n, rate in enumerate(win_rates)]
    return Curve("dynamics", 0, 20, 80, points)


def test_a_curve_reaches_a_win_rate_at_its_first_crossing():
    assert curve(0.2, 0.4, 0.8, 0.3, 0.9).reaches(0.5, "steps") == pytest.approx(1_250_000)
    assert curve(0.6, 0.1).reaches(0.5, "seconds") == 100
    assert curve(0.1, 0.49).reaches(0.5, "steps") is None


def test_the_table_hides_no_seed_that_fell_short():
    assert "| 0.75M (0.50M to 1.00M) |" in tabulate([curve(0, 1), curve(0, 0.5)])[-1]
    assert "| not reached by 1 of 2 seeds |" in tabulate([curve(0, 1), curve(0, 0.4)])[-1]
