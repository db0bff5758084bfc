import shutil

import h5py
import numpy as np
import pytest

from sparring.core.progress import finish
from sparring.data import groups
from sparring.data.corpus import Corpus
from sparring.data.feed import in_order, shuffled, windows
from sparring.errors import SparringError


@pytest.fixture(scope="module")
def pair(write_numbered, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return [write_numbered(folder / f"{n}.h5", n, [[4], [300, 300]][n], [n]) for n in range(2)]


def put(name, index, value):
    return lambda file: file[name].__setitem__(index, value)


def swap(name, value):
    return lambda file: (file.pop(name), file.create_dataset(name, data=value))


def spoil_chunk(file):
    mask, stored = file["returns"].id.read_direct_chunk((512, 0))
    file["returns"].id.write_direct_chunk((512, 0), stored[:-1] + bytes([stored[-1] ^ 1]), mask)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (put("players", (599, 1, 0), np.nan), "`players` holds NaN or infinity at row 599"),
        (put("tokens", (7, 1, 0), np.inf), "`tokens` holds NaN or infinity at row 7"),
        (put("actions", (300, 0, 0), 200), "`actions` is out of range at row 300"),
        (put("map_ids", 4, -1), "`map_ids` is out of range at row 4"),
        (spoil_chunk, "`returns` fails its checksum.* row 512"),
        (put("maps", 0, "[]"), "`maps`: a map is a JSON object"),
        (swap("maps", [1, 2]), "`maps` must list"),
        (put("episode_lengths", 0, 301), "`episode_lengths` adds up to 601 rows, not 600"),
        (swap("episode_lengths", [300.0, 300.0]), "`episode_lengths` must give"),
        (swap("projectiles", np.zeros(600)), r"`projectiles` is \(600,\)"),
        (swap("rewards", 1.0), "`rewards` has no rows"),
        (lambda file: file.pop("tokens"), "`tokens` is missing"),
        (lambda file: file.attrs.update(max_ships=3), "`max_ships` is 3"),
        (lambda file: file.attrs.update(player_fields=1), "`player_fields` does not list"),
    ],
)
def test_damage_is_named_before_training(game, pair, tmp_path, damage, cause):
    paths = [pair[0], shutil.copy(pair[1], tmp_path / "1.h5")]
    with h5py.File(paths[1], "r+") as file:
        damage(file)
    with pytest.raises(SparringError, match=rf"^[^,]*1\.h5: {cause}"), Corpus(paths, game) as both:
        finish(both.verify())


@pytest.mark.parametrize("odd", ["seats", "slots"])
def test_files_of_different_sizes_are_refused_by_both_names(game, write_numbered, tmp_path, odd):
    paths = [
        write_numbered(tmp_path / "a.h5", 0, [3]),
        write_numbered(tmp_path / "b.h5", 1, [3], **{odd: 3}),
    ]
    with pytest.raises(SparringError, match=rf"b\.h5 has 3 {odd}.*a\.h5 has 2"):
        Corpus(paths, game)


def test_one_file_holds_out_its_last_matches(game, write_numbered, tmp_path):
    with Corpus([write_numbered(tmp_path / "a.h5", 0, range(1, 11))], game) as corpus:
        assert [part.rows for part in corpus.split(0.2)] == [36, 19]
        assert [part.rows for part in corpus.split(0.001)] == [45, 10]
        assert list(corpus.verify())[-1].done == corpus.rows == 55


def test_one_match_says_how_many_rows_a_split_needs(game, write_numbered, tmp_path):
    with (
        Corpus([write_numbered(tmp_path / "a.h5", 0, [30])], game) as corpus,
        pytest.raises(SparringError, match=r"collect\.rows=60"),
    ):
        corpus.split(0.1)


def test_maps_are_shared_built_late_and_built_once(game, write_numbered, tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MAX_GROUP_MAPS", 3)
    built, read_maps, rng = [], game.read_maps, np.random.default_rng(0)
    monkeypatch.setattr(
        game,
        "read_maps",
        lambda texts, source: built.append(len(texts)) or read_maps(texts, source),
    )
    names = [[0, 1], [2, 3, 4, 5], [1, 0], [1, 6]]
    paths = [write_numbered(tmp_path / f"{n}.h5", n, [4] * 8, each) for n, each in enumerate(names)]
    with Corpus(paths, game) as corpus:
        training, held_out = corpus.split(0.1)
        assert not built
        with shuffled(training, 2, 4, 1, rng) as feed:
            list(feed)
        assert sorted(built) == [3, 4]
        for _ in range(2):
            with in_order(held_out, 2, 4, 1) as feed:
                list(feed)
            windows(held_out, 2, 4, rng)
        assert len(built) <= 3


def test_large_maps_make_smaller_groups():
    lists = [groups.MapList.of([str(n) * (groups.MAX_GROUP_TEXT // 2)]) for n in range(3)]
    assert [list(group.map_ids) for group in groups.group_files(lists)] == [[0, 1], [2]]
