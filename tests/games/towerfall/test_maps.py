import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.errors import SparringError
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.generator import generate_maps
from sparring.games.towerfall.maps import files_of_maps, parse_map, read_map_files
from sparring.games.towerfall.ticker import Ticker

GOOD = {"name": "m", "size": [200, 200], "rows": ["..B", "BBB"], "spawns": [[10, 10]]}


@pytest.mark.parametrize(("size", "count"), [((800, 600), 120), ((400, 400), 24), ((2000, 900), 4)])
def test_a_player_left_at_any_spawn_point_lands_below_it(size, count):
    maps = generate_maps(count, size, seed=3, held_out=False)
    points = [(index, *point) for index, each in enumerate(maps) for point in each.spawns]
    ticker = Ticker(Atlas(maps, routes=False), len(points), 1, 1)
    starts = torch.tensor(points)
    ticker.world.map_ids.copy_(starts[:, 0])
    players = ticker.world.players[:, 0]
    players[:, :2], players[:, s.JUMPS] = starts[:, 1:], 1
    ticker.timing.dt.fill_(0.02)
    for _ in range(150):
        ticker.tick()
        assert (players[:, s.Y] >= starts[:, 2]).all()  # never through the floor and round
    assert (players[:, s.JUMPS] == 0).all() and (players[:, s.VY] <= 16).all()
    assert all(len(set(each.spawns)) == len(each.spawns) >= 2 for each in maps)


def test_styles_run_from_open_to_cramped():
    cover = [each.solid().sum() for each in generate_maps(80, (800, 600), 0, held_out=False)]
    by_style = np.reshape(cover, (-1, 4)).mean(axis=0)
    assert (np.diff(by_style) > 0).all() and by_style[-1] > 2.5 * by_style[0]


@pytest.mark.slow
def test_a_seed_repeats_and_held_out_maps_are_never_training_maps():
    training, again, held_out = (
        [each.rows for each in generate_maps(256, (800, 600), 0, flag)]
        for flag in (False, False, True)
    )
    assert training == again
    assert not set(training) & set(held_out)
    # The Go server's default map is a bare floor, and must stay unseen too.
    assert all("B" in "".join(rows[:-2]) for rows in training)


def test_a_map_file_reads_the_same_as_people_save_it(tmp_path):
    messy = {"Name": "m", "SIZE": [200.0, 200], "rows": ["..b ", "bBB"], "spawns": [[10.0, 10]]}
    text = "\n" + json.dumps(messy, indent=1) + "\n\n"
    (tmp_path / "map.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_map_files([tmp_path / "map.json"]) == [parse_map(GOOD, "")]


def test_maps_come_from_lists_and_recordings_too(tmp_path, traces):
    (tmp_path / "maps.json").write_text(json.dumps([GOOD, GOOD, GOOD | {"name": "n"}]))
    assert len(read_map_files([tmp_path / "maps.json", traces])) == 2 + 8


SERVERS = {
    "map_name": "The Ledge",
    "layout_file": "ledge_layout.txt",
    "origin_index": {"x": 1, "y": 2},
    "spawn_indices": [{"x": 2, "y": 2}, {"X": 9, "Y": 5}],
    "view_size": {"x": 10, "y": 12},
}


@pytest.fixture
def servers_map(tmp_path):
    (tmp_path / "ledge_layout.txt").write_bytes(b"\r\n..b.B\r\n\r\n BBB \r\n")
    (tmp_path / "ledge.json").write_text(json.dumps(SERVERS, indent=2))
    return tmp_path / "ledge.json"


def test_the_go_servers_maps_are_read_by_file_or_by_folder(tmp_path, servers_map):
    [ledge] = read_map_files([servers_map])
    assert (ledge.name, ledge.size, ledge.rows) == ("ledge", (200, 240), ("....B", "BBB.."))
    assert ledge.spawns == ((20, 0), (160, 60))
    (tmp_path / "own.JSON").write_text(json.dumps(GOOD))
    (tmp_path / "._own.json").write_bytes(b"\0\5\26\7")  # as macOS leaves on other disks
    assert read_map_files([tmp_path]) == [ledge, parse_map(GOOD, "")]
    names = [path.name for path in files_of_maps([tmp_path])]
    assert names == ["ledge.json", "ledge_layout.txt", "own.JSON"]
    with pytest.raises(SparringError, match=r"give the \.json that names it"):
        read_map_files([tmp_path / "ledge_layout.txt"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layout_file": "gone.txt"}, "cannot read .*gone.txt"),
        ({"view_size": [10, 12]}, "`view_size` needs cells"),
        ({"origin_index": {"x": "1", "y": 2}}, "`origin_index` needs cells"),
        ({"spawn_indices": []}, "needs `spawn_indices`"),
        ({"spawn_indices": [{"x": 1, "y": 3}]}, "inside a solid cell"),
    ],
)
def test_a_broken_map_of_the_servers_is_refused_with_its_cause(servers_map, change, cause):
    servers_map.write_text(json.dumps(SERVERS | change))
    with pytest.raises(SparringError, match=cause):
        read_map_files([servers_map])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rows": ["..", "B"]}, "row 2 has 1 cells, but row 1 has 2"),
        ({"rows": [".#"]}, "row 1 holds '#'"),
        ({"rows": ["." * 300]}, "1 to 210 cells"),
        ({"size": [800]}, "size must be"),
        ({"size": [800, float("inf")]}, "size must be"),
        ({"spawns": []}, "needs `spawns`"),
        ({"spawns": [[900, 0]]}, "within the size"),
        ({"spawns": [[50, 10]]}, "inside a solid cell"),
    ],
)
def test_a_broken_map_is_refused_with_its_cause(change, cause):
    with pytest.raises(SparringError, match=f"here: .*{cause}"):
        parse_map(GOOD | change, "here")


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-9, 900) | st.text(".Bbx", max_size=4),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(list(GOOD)), ANY_JSON)
def test_any_value_is_either_refused_or_survives_a_round_trip(key, value):
    try:
        parsed = parse_map(GOOD | {key: value}, "here")
    except SparringError as error:
        assert str(error).startswith("here: ")
    else:
        assert parse_map(json.loads(parsed.to_json()), "again") == parsed
