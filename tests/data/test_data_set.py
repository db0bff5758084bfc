import shutil
from itertools import pairwise

import h5py
import numpy as np
import pytest
import torch

from sparring.data.reader import DataSet
from sparring.data.stream import segment_count, segments, shuffled_lanes, whole_lanes
from sparring.errors import SparringError


@pytest.mark.parametrize(("lanes", "length"), [(1, 16), (7, 9), (30, 64)])
def test_a_stream_holds_each_row_once_and_marks_every_break(game, data_file, lanes, length):
    with DataSet(data_file, game) as data:
        stored = data.read(0, 20 * 50)["players"]
        packed = shuffled_lanes(data, range(20), lanes, np.random.default_rng(0))
        batches = list(segments(data, packed, length, segment_count(packed, length)))
    seen = []
    for lane, spans in enumerate(packed):
        joined = {
            k: torch.cat([b[k][lane, :-1] for b in batches]) for k in ("players", "first", "real")
        }
        rows = np.concatenate([np.arange(*span) for span in spans])
        assert np.array_equal(joined["players"][joined["real"]], stored[rows])
        breaks = (rows % 50 == 0) | (np.arange(len(rows)) == 0)
        assert np.array_equal(joined["first"][: len(rows)], breaks)
        assert joined["first"][len(rows) :].all()
        seen += rows.tolist()
    assert sorted(seen) == list(range(1000)) != seen
    assert all(
        torch.equal(before["players"][:, -1], after["players"][:, 0])
        for before, after in pairwise(batches)
    )


def test_validation_lanes_hold_whole_matches(game, data_file):
    with DataSet(data_file, game) as data:
        assert whole_lanes(data, range(4, 7), 2) == [[(200, 250), (300, 350)], [(250, 300)]]


def put(name, index, value):
    return lambda file: file[name].__setitem__(index, value)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.pop("returns"), "`returns` is missing"),
        (lambda file: file["actions"].resize(9000, axis=0), r"`actions` is uint8 \(9000, 2, 5\)"),
        (lambda file: file.attrs.update(game="dogfight"), "for the game dogfight, not towerfall"),
        (lambda file: file.attrs.update(format_version=2), "upgrade"),
        (lambda file: file.attrs.pop("max_ships"), "`max_ships` is missing"),
        (put("players", (70, 0, 0), np.nan), "`players` holds NaN"),
        (put("map_ids", 70, 16), "`map_ids` is out of range"),
        (put("expert_actions", (70, 1, 2), 2), "`expert_actions` is out of range"),
        (put("maps", 0, "{"), "a map is not JSON"),
    ],
)
def test_a_damaged_data_set_is_refused_by_field(game, data_file, tmp_path, damage, cause):
    path = shutil.copy(data_file, tmp_path / "copy.h5")
    with h5py.File(path, "r+") as file:
        damage(file)
    with pytest.raises(SparringError, match=rf"copy\.h5.*{cause}"), DataSet(path, game) as data:
        data.read(0, 100), data.maps


def test_a_truncated_file_is_refused(game, data_file, tmp_path):
    (tmp_path / "cut.h5").write_bytes(data_file.read_bytes()[:100_000])
    with pytest.raises(SparringError, match=r"cut\.h5 is not a whole HDF5 file"):
        DataSet(tmp_path / "cut.h5", game)
