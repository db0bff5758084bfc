import threading
import time

import numpy as np
import pytest

from sparring.kernels.launch import Kernel
from sparring.kernels.rule import inline_rule
from sparring.kernels.shares import Shares


@inline_rule
def visit(match, counts, poisoned):
    if poisoned[match]:
        raise ValueError("poisoned")
    counts[match] += 1


VISIT = Kernel(visit)


def clean(matches):
    return np.zeros(matches, np.int32), np.zeros(matches, bool)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(("first", "last"), [(0, 0), (3, 4), (7, 41), (1, 99_999)])
def test_every_match_is_played_once(first, last, threads):
    counts, poisoned = clean(100_000)
    VISIT.shares((counts, poisoned), first, last, threads).launch()
    assert (counts[first:last] == 1).all() and counts.sum() == last - first


@pytest.mark.parametrize("threads", [2, 3])
def test_a_launch_is_whole_when_it_returns_however_soon_it_follows(threads):
    counts, poisoned = clean(5000)
    shares = VISIT.shares((counts, poisoned), 0, len(counts), threads)
    gaps = np.random.default_rng(0).choice([0, 1e-4, 3e-4], 1500, p=[0.8, 0.1, 0.1])
    for launches, gap in enumerate(gaps, 1):
        shares.launch()
        assert counts.min() == counts.max() == launches
        if gap:
            time.sleep(gap)


def test_one_thread_does_the_share_of_others_that_are_late_and_does_not_wait_for_them():
    arrays, returned, late = clean(1000), threading.Event(), threading.Semaphore(0)

    def loop(table, own):
        if own:
            returned.wait(60)
        VISIT.cpu(table, own, arrays)
        late.release()

    Shares(loop, 0, 1000, 3).launch()
    assert (arrays[0] == 1).all()
    assert late.acquire(blocking=False) and not late.acquire(blocking=False)
    returned.set()
    assert late.acquire(timeout=60) and late.acquire(timeout=60)
    assert (arrays[0] == 1).all()


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_on_either_thread_comes_out_and_the_next_launch_is_whole(failing):
    (counts, poisoned), failed, helped = clean(1000), threading.Event(), threading.Event()

    def loop(table, own):
        if own != failing:
            failed.wait(60)
        try:
            VISIT.cpu(table, own, (counts, poisoned))
        finally:
            failed.set()
            if own:
                helped.set()

    shares = Shares(loop, 0, 1000, 2)
    poisoned[500 * failing] = True
    with pytest.raises(ValueError, match="poisoned"):
        shares.launch()
    assert helped.is_set()
    counts[:] = poisoned[:] = 0
    helped.clear()
    shares.launch()
    assert (counts == 1).all() and helped.wait(60)
