import os

import pytest

from sparring.data.layout import data_path
from sparring.data.sources import find_data_sets
from sparring.errors import SparringError


def touch(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text or str(path))
    return path


def test_files_folders_and_globs_are_found_once_without_temporary_files(tmp_path):
    a, b, odd = (touch(tmp_path / name) for name in ("a.h5", "deep/B.HDF5", "run [1].dat"))
    for name in (".a.h5.7.tmp", "._a.h5", ".shards1/c.h5", "notes.txt"):
        touch(tmp_path / name)
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert find_data_sets([str(tmp_path)], tmp_path) == [a, b]
    assert find_data_sets([f"{tmp_path}/*"], tmp_path) == [a, b]
    assert find_data_sets([str(odd), f"{tmp_path}/*.h5", str(a)], tmp_path) == [odd, a]


@pytest.mark.parametrize("linked", [True, False])
def test_latest_is_the_default_and_never_counts_twice(tmp_path, linked):
    old, new = (touch(data_path(tmp_path, run), run) for run in ("20260101", "20260102"))
    assert find_data_sets([], tmp_path) == [new]
    latest = touch(data_path(tmp_path), "20260102")
    if linked:
        latest.unlink()
        os.link(new, latest)
    assert find_data_sets([], tmp_path) == [new]
    assert find_data_sets([str(tmp_path)], tmp_path) == [old, new]
    new.unlink()
    assert find_data_sets([], tmp_path) == [latest]


@pytest.mark.parametrize(
    ("names", "cause"),
    [([], "no data set at"), (["a"], "at a"), (["."], "holds no"), (["*.h5"], "matches")],
)
def test_a_name_that_finds_nothing_is_refused(tmp_path, monkeypatch, names, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SparringError, match=cause):
        find_data_sets(names, tmp_path)
