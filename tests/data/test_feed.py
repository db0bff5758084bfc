import json
import threading
from itertools import pairwise

import h5py
import numpy as np
import psutil
import pytest
import torch

from sparring.data import cache, groups
from sparring.data.corpus import Corpus
from sparring.data.feed import in_order, shuffled, windows
from sparring.data.lanes import BLOCK_ROWS
from sparring.errors import SparringError


def origins(segment):
    """(B, T, 3): file, row, and the match's first row. Checks each row's map on the way."""
    names = np.array([int(json.loads(text)["name"]) for text in segment.maps.documents()])
    columns = segment.rows["players"][:, :, 0, :4].long().numpy()
    assert np.array_equal(names[segment.rows["map_ids"].numpy()], columns[..., 3])
    return columns[..., :3]


def rows_of(feed, length, whole):
    """The (file, row) of every real row, having checked all that a pass promises."""
    with feed:
        batches = list(feed)
    assert len(batches) == feed.count
    seen = []
    for share, lanes in enumerate(feed.lanes):
        segments = [batch[share] for batch in batches]
        assert {s.rows["real"].shape for s in segments} == {(lanes, length + 1)}
        for before, after in pairwise(segments):
            goes_on = before.rows["real"][:, -1]
            assert after.rows["first"][~goes_on, 0].all()
            for name, values in before.rows.items():
                assert torch.equal(values[goes_on, -1], after.rows[name][goes_on, 0])
        places = np.hstack([origins(s)[:, :-1] for s in segments])
        first, real = (np.hstack([s.rows[k][:, :-1] for s in segments]) for k in ("first", "real"))
        assert first[:, 0].all() and first[~real].all()
        assert (np.diff(places, axis=1)[~first[:, 1:]] == (0, 1, 0)).all()
        if whole:
            assert np.array_equal(first[real], (places[..., 1] == places[..., 2])[real])
        seen += map(tuple, places[real][:, :2].tolist())
    return seen


def batches_after(skipped, *arguments):
    with shuffled(*arguments, np.random.default_rng(0), skipped) as feed:
        return [[segment.rows for segment in batch] for batch in feed]


@pytest.mark.parametrize("seed", range(6))
def test_any_files_arrive_once_each_on_their_own_maps(
    game, write_numbered, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(groups, "MAX_GROUP_MAPS", 3)
    monkeypatch.setattr(cache, "MAX_OPEN_FILES", 2)
    rng = np.random.default_rng(seed)
    lengths = [
        rng.choice([1, 2, 9, 40, BLOCK_ROWS + 7], rng.integers(2, 6), p=[0.2, 0.2, 0.3, 0.2, 0.1])
        for _ in range(rng.integers(1, 5))
    ]
    paths = [
        write_numbered(tmp_path / f"{n}.h5", n, each, rng.integers(6, size=rng.integers(1, 5)))
        for n, each in enumerate(lengths)
    ]
    lanes, length, shares = (int(rng.choice(c)) for c in ([1, 3, 8, 13], [16, 39, 64], [1, 2, 5]))
    with Corpus(paths, game) as corpus:
        training, held_out = corpus.split(rng.uniform(0.01, 0.5))
        trained = rows_of(shuffled(training, lanes, length, shares, rng), length, whole=False)
        scored = rows_of(in_order(held_out, lanes, length, shares), length, whole=True)
        whole = batches_after(0, training, lanes, length, shares)
        for skipped in {1, len(whole) // 2, len(whole) - 1, len(whole)}:
            rest = batches_after(skipped, training, lanes, length, shares)
            torch.testing.assert_close(rest, whole[skipped:], atol=0, rtol=0)
    assert (len(trained), len(scored)) == (training.rows, held_out.rows)
    everything = [(n, row) for n, each in enumerate(lengths) for row in range(sum(each))]
    assert sorted(trained + scored) == everything


@pytest.fixture(scope="module")
def corpus(game, write_numbered, tmp_path_factory):
    folder = tmp_path_factory.mktemp("feed")
    paths = [write_numbered(folder / f"{n}.h5", n, [5, 20, 30] * 4, [n, 7]) for n in range(3)]
    with Corpus(paths, game) as corpus:
        yield corpus


def test_a_seed_fixes_the_batches_and_files_are_mixed(corpus):
    first, again, other = (
        rows_of(shuffled(corpus.whole(), 2, 32, 2, np.random.default_rng(seed)), 32, whole=False)
        for seed in (0, 0, 1)
    )
    assert first == again != other
    assert {file for file, _ in first[:200]} == {0, 1, 2}


def test_there_are_never_more_shares_than_lanes(corpus):
    assert shuffled(corpus.whole(), 5, 8, 2, np.random.default_rng(0)).lanes == [3, 2]
    assert in_order(corpus.split(0.001)[1], 64, 8, 2).lanes == [1]


def test_windows_lie_inside_matches_and_differ(corpus):
    rng = np.random.default_rng(0)
    segment = windows(corpus.whole(), 1000, 29, rng)
    places = origins(segment)
    assert places.shape == (24, 29, 3)  # two in each of the twelve longest matches
    assert (np.diff(places, axis=1) == (0, 1, 0)).all()
    assert len(np.unique(places[:, 0], axis=0)) == 24
    assert segment.rows["first"].sum(dim=0).tolist() == [24] + [0] * 28
    assert len(windows(corpus.whole(), 5, 6, rng).rows["real"]) == 5
    assert windows(corpus.whole(), 5, 31, rng) is None


def test_leaving_early_stops_the_thread(corpus):
    with in_order(corpus.whole(), 1, 2, 1) as feed:
        next(feed)
    assert feed.waited > 0 and not list(feed)
    assert "feed" not in [thread.name for thread in threading.enumerate()]


def test_the_threads_error_reaches_the_consumer(game, write_numbered, tmp_path):
    path = write_numbered(tmp_path / "a.h5", 0, [50] * 4)
    with h5py.File(path, "r+") as file:
        file["returns"][170, 1] = np.inf
    with (
        Corpus([path], game) as corpus,
        in_order(corpus.whole(), 1, 8, 1) as feed,
        pytest.raises(SparringError, match=r"a\.h5: `returns` holds NaN or infinity at row 170"),
    ):
        list(feed)


def test_few_files_are_open_and_a_replaced_one_is_noticed(
    game, write_numbered, tmp_path, monkeypatch
):
    monkeypatch.setattr(cache, "MAX_OPEN_FILES", 2)
    paths = [write_numbered(tmp_path / f"{n}.h5", n, [4]) for n in range(4)]

    def open_files():
        return sum(file.path.startswith(str(tmp_path)) for file in psutil.Process().open_files())

    with Corpus(paths, game) as corpus:
        assert open_files() == 2
        write_numbered(paths[1], 1, [900])
        with pytest.raises(SparringError, match=r"1\.h5 was changed"):
            windows(corpus.whole(), 4, 4, np.random.default_rng(0))
    assert open_files() == 0
