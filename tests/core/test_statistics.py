import pytest

from sparring.core.statistics import mean_interval


@pytest.mark.parametrize(
    ("count", "t"), [(2, 12.706), (3, 4.303), (7, 2.447), (11, 2.228), (121, 1.98)]
)
def test_the_interval_is_students(count, t):
    samples = [count] + [0] * (count - 1)  # a mean of 1, with a standard error of 1
    assert mean_interval(samples) == pytest.approx((1 - t, 1 + t), abs=t / 1000)


def test_one_sample_has_no_interval():
    assert mean_interval([3.0]) is None
