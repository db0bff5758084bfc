import threading

import pytest

from sparring.kernels.threads import together


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_comes_out_once_the_other_thread_has_ended(failing):
    failed, ended = threading.Event(), []

    def work(number):
        if number == failing:
            failed.set()
            raise KeyError(number)
        ended.append(failed.wait(60))

    with pytest.raises(KeyError):
        together(work, 2)
    assert ended == [True]
