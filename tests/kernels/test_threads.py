import threading

import numpy as np
import pytest

from sparring.kernels.launch import Kernel
from sparring.kernels.rule import inline_rule
from sparring.kernels.threads import spans, together


@inline_rule
def visit(match, counts):
    counts[match] += 1


VISIT = Kernel(visit)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(("first", "last"), [(0, 0), (3, 4), (7, 41), (1, 99_999)])
def test_every_match_is_played_once(first, last, threads):
    counts = np.zeros(100_000, np.int32)
    loop, shared = VISIT.cpu, spans(first, last, threads)
    together(lambda own: loop(shared, own, (counts,)), threads)
    assert (counts[first:last] == 1).all() and counts.sum() == last - first


def test_one_thread_does_the_share_of_others_that_are_late():
    counts = np.zeros(1000, np.int32)
    VISIT.cpu(spans(0, 1000, 3), 1, (counts,))
    assert (counts == 1).all()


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
