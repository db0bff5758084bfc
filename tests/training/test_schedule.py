import pytest

from sparring.config.compose import load_config
from sparring.errors import SparringError
from sparring.training.pretrain.schedule import RANGE_TESTS, SchedulerConfig


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("warmup_constant", [0.25, 0.5, 0.5]),
        ("linear_range_test", [0.01, 0.505, 1]),
        ("exponential_range_test", [0.01, 0.1, 1]),
    ],
)
def test_the_rate_of_each_update(kind, expected):
    schedule = SchedulerConfig(kind, 0.01, 1)
    assert [schedule.rate(update, 3, 0.5, 2) for update in (1, 2, 3)] == pytest.approx(expected)
    assert schedule.is_range_test == (kind != "warmup_constant")
    assert schedule.rate(1, 1, 0.01, 0) == 0.01


def test_a_range_test_is_named_in_any_case_and_spans_the_default_rate():
    settings = load_config("config", ["world_model.scheduler.type=LINEAR_Range_Test"]).world_model
    assert settings.scheduler.type in RANGE_TESTS
    first, last = (settings.scheduler.rate(update, 9, 0, 0) for update in (1, 9))
    assert first * 100 < settings.learning_rate < last / 50


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        (("cosine", 1e-6, None), "type"),
        (("linear_range_test", 0, None), "start_lr"),
        (("linear_range_test", 1e-6, float("nan")), "end_lr"),
        (("exponential_range_test", 0.1, 0.01), "start_lr"),
    ],
)
def test_a_bad_schedule_names_its_key(fields, key):
    with pytest.raises(SparringError, match=f"^world_model.scheduler.{key}="):
        SchedulerConfig(*fields).check()
