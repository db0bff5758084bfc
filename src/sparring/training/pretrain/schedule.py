"""The learning rate of each pretraining update: a warm-up, or a sweep to find a good rate."""

from dataclasses import dataclass

from sparring.errors import Choice, SparringError, check_choice, check_range

WARMUP_CONSTANT = "warmup_constant"
LINEAR_RANGE_TEST, EXPONENTIAL_RANGE_TEST = "linear_range_test", "exponential_range_test"
# Where each sweep ends by default: past divergence. The linear one ends sooner, since it spends
# so few of its updates on low rates.
RANGE_TESTS = {LINEAR_RANGE_TEST: 0.5, EXPONENTIAL_RANGE_TEST: 1.0}


@dataclass
class SchedulerConfig:
    type: Choice
    start_lr: float  # of a range test
    end_lr: float | None

    @property
    def is_range_test(self) -> bool:
        return self.type in RANGE_TESTS

    def check(self) -> None:
        key = "world_model.scheduler"
        check_choice(f"{key}.type", self.type, (WARMUP_CONSTANT, *RANGE_TESTS))
        check_range(f"{key}.start_lr", self.start_lr, 1e-12, 1e9)
        if self.end_lr is not None:
            check_range(f"{key}.end_lr", self.end_lr, 1e-12, 1e9)
        if self.is_range_test and self.start_lr >= self._end:
            raise SparringError(
                f"{key}.start_lr={self.start_lr} must be below {key}.end_lr={self._end}"
            )

    def rate(self, update: int, updates: int, learning_rate: float, warmup_updates: int) -> float:
        """`update` counts from 1 to `updates`. A range test ignores the last two arguments."""
        if not self.is_range_test:
            return learning_rate * min(1.0, update / max(warmup_updates, 1))
        share = (update - 1) / max(updates - 1, 1)
        if self.type == LINEAR_RANGE_TEST:
            return self.start_lr + (self._end - self.start_lr) * share
        return float(self.start_lr * (self._end / self.start_lr) ** share)

    @property
    def _end(self) -> float:
        return self.end_lr or RANGE_TESTS[self.type]
