import shutil

import h5py
import numpy as np
import pytest

from sparring.analysis.inspection import describe
from sparring.data.reader import DataSet
from sparring.errors import SparringError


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


def test_a_game_may_have_no_projectile_slots(game, write_numbered, tmp_path):
    path = write_numbered(tmp_path / "bare.h5", 0, [200, 100], slots=0)
    with DataSet(path, game) as data:
        assert data.read(10, 290)["projectiles"].shape == (280, 0, len(game.spec.projectile_fields))
    assert list(describe(path))[-1] == "  none"
