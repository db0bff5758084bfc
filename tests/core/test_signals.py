import signal
import time

import pytest

from sparring.core import signals


@pytest.fixture(autouse=True)
def interruptible():
    """As in the command line's process."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGTERM, before) is signal.default_int_handler


def steps_reached(patient, second_after=None, work_seconds=0.0):
    catcher, reached = signals.Signals(), 0
    with pytest.raises(KeyboardInterrupt), catcher.caught():
        catcher.patient = patient
        signal.raise_signal(signal.SIGTERM)
        reached += 1
        if second_after is not None:
            time.sleep(second_after)
            signal.raise_signal(signal.SIGTERM)
        for _ in range(round(100 * work_seconds)):
            time.sleep(0.01)
        reached += 1
    return reached


def test_a_signal_waits_only_for_a_stage_that_has_states_to_give():
    assert (steps_reached(patient=False), steps_reached(patient=True)) == (0, 2)


def test_a_second_signal_interrupts_unless_it_is_an_echo():
    assert steps_reached(True, second_after=0) == 2
    assert steps_reached(True, second_after=signals.ECHO_SECONDS + 0.05) == 1


def test_patience_runs_out(monkeypatch):
    monkeypatch.setattr(signals, "PATIENCE_SECONDS", signals.ECHO_SECONDS + 0.05)
    assert steps_reached(True, work_seconds=10) == 1
