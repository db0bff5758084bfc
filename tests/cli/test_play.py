"""mode=play, mode=replay and the saving of replays, from the command line."""

import json
import sys
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from PIL import Image

from sparring.cli.main import run
from sparring.games.view import Label
from sparring.replays.storage import list_replays, load_replay
from sparring.viewer.painter import Canvas
from sparring.viewer.screen import Screen, pygame

SMALL = ("environment.generated_maps=2", "environment.match_seconds=2")


def command(out, *arguments):
    assert run([*SMALL, f"out={out}", f"report={out / 'report.json'}", *arguments]) == 0
    return json.loads((out / "report.json").read_text())


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory, maps):
    out = tmp_path_factory.mktemp("a: b")
    teams = "team1=expert", "team2=random", "environment.match_seconds=12"
    return out, command(out, "mode=evaluate", *teams, "matches=3", "replay.save=true")


@pytest.fixture
def keys(monkeypatch):
    """A window that nobody sees, with a fixed frame time. Each frame gets the next key, if any."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    script, written, wait, paint = [], set(), Screen.wait, Canvas.paint

    def next_frame(screen):
        if script and (name := script.pop(0)):
            for kind in (pygame.KEYDOWN, pygame.KEYUP):
                key = pygame.key.key_code(name)
                pygame.event.post(pygame.event.Event(kind, key=key, unicode=""))
        wait(screen)
        return 0.1

    def reading(canvas, shapes, camera=None):
        shapes = list(shapes)
        written.update(shape.text for shape in shapes if isinstance(shape, Label))
        paint(canvas, shapes, camera)

    monkeypatch.setattr(Screen, "wait", next_frame)
    monkeypatch.setattr(Canvas, "paint", reading)
    return script, written


def test_saved_matches_are_those_that_were_counted(evaluated):
    replays = [load_replay(Path(path)) for path in evaluated[1]["replays"]]
    ours = [(each, each.names.index("expert")) for each in replays]
    assert len(ours) == 3 and {len(each.moments) for each in replays} == {151}
    assert sum(each.moments[-1].scores[seat] for each, seat in ours) == evaluated[1]["kills"] > 0
    assert sum(each.results[seat] == 1 for each, seat in ours) == evaluated[1]["wins"]
    for each in replays:  # as where only the states tell of kills: live, and in the world model
        pairs = zip(each.moments, each.moments[1:], strict=False)
        kills = sum(each.view.kills(a.players, a.projectiles, b.players) for a, b in pairs)
        assert kills.tolist() == each.moments[-1].scores.tolist()


def test_exports_hold_the_asked_seconds(evaluated):
    out, clip = evaluated[0], ("replay.start=2", "replay.seconds=0.4", "replay.height=128")
    both = f"replay.file=[{','.join(evaluated[1]['replays'][:2])}]"
    for name, *more in (("a.GIF",), ("a.mp4", both, "replay.fps=10"), ("a.json",)):
        command(out, "mode=replay", f"replay.export={out / name}", *clip, *more)
    with Image.open(out / "a.GIF") as gif:
        assert (gif.n_frames, gif.height, gif.info["duration"]) == (10, 128, 40)
        picture = np.array(gif.convert("RGB"), float)
    with (out / "a.mp4").open("rb") as file, av.open(file) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(frames) == 4 and frames[0].shape == (128, 2 * gif.width + 4, 3)
    assert np.median(picture, axis=(0, 1)) == pytest.approx(np.median(frames[0], (0, 1)), abs=6)
    moments = json.loads((out / "a.json").read_text())["moments"]
    assert [each["seconds"] for each in moments] == [2, 2.08, 2.16, 2.24, 2.32, 2.4]
    newest = load_replay(list_replays(out)[0])
    assert np.allclose(moments[0]["players"], newest.moments[25].players, atol=1e-3)


def test_the_window_shows_the_champion_and_obeys_its_keys(tmp_path, keys):
    script, written = keys
    script += ["space", ".", ".", ",", "h", "escape", "tab", "=", "r", "escape"]
    report = command(tmp_path, "mode=play")
    assert len(load_replay(Path(*report["replays"])).moments) == 3  # the start, and two steps
    assert {"champion", "value", "this help", "A scripted player has no"} <= written
    assert "0:00 / 0:02    paused    speed 2" in written and report["frames_per_s"] > 0


def test_a_replay_rewinds(evaluated, keys):
    script, written = keys
    script += ["p", "end", "left", "escape"]
    assert run(["mode=replay", f"out={evaluated[0]}"]) == 0
    assert {"0:12 / 0:12    paused", "0:09 / 0:12    paused"} <= written


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("mode=play", "there is no display: record the match instead, by adding replay.export"),
        ("mode=replay", "there is no replay in"),
        ("mode=play replay.export=a.avi", "must end in .gif, .mp4"),
        ("mode=play replay.export=a.gif replay.fps=30", "hundredths"),
        ("mode=evaluate human_player=true", "human_player needs mode=play"),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
def test_refusals(tmp_path, monkeypatch, capsys, arguments, cause):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    assert run([*arguments.split(), f"out={tmp_path}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["towerfall", "dogfight"])
def test_a_person_plays_inside_the_world_model(tmp_path, keys, name):
    settings = "human_player=true", "play.physics=world_model", "team2=scripted", "play.speed=2"
    keys[0].extend(["o", "m"])
    report = command(
        tmp_path, "mode=play", f"game={name}", *settings, "matches=1", "replay.save=true"
    )
    replay = load_replay(Path(*report["replays"]))
    assert (replay.source, replay.names[0], replay.names[-1]) == ("world model", "you", "champion")
    assert replay.end == pytest.approx(2) and report["matches"] == 1


@pytest.mark.slow
def test_a_plugin_is_played_and_exported(tmp_path, keys, plugins):
    settings = "game=sumo", "human_player=true", "play.speed=4", "replay.save=true"
    assert command(tmp_path, "mode=play", *settings, "matches=1")["team2"] == "expert"
    assert any("WASD: push" in text for text in keys[1])
    command(tmp_path, "mode=replay", f"replay.export={tmp_path / 'a.gif'}", "replay.seconds=0.2")
    assert Image.open(tmp_path / "a.gif").n_frames == 5


@pytest.mark.slow
def test_watching_a_collection_does_not_change_it(tmp_path, keys):
    keys[0].extend([""] * 50 + ["n", "", "", "escape"])
    rows = []
    for mode in ("none", "human"):
        settings = "collect.rows=200", "collect.small.matches=2", f"collect.render_mode={mode}"
        with h5py.File(command(tmp_path, "mode=collect", *settings)["path"]) as data:
            rows.append(data["players"][:])
    assert np.array_equal(*rows) and not keys[0]
    assert any(text.startswith("skill ") for text in keys[1])


@pytest.mark.slow
def test_a_live_match_is_saved(tmp_path):
    teams = "team1=expert", "team2=chaser", "environment.match_seconds=4"
    report = command(tmp_path, "mode=validate", *teams, "matches=1", "replay.save=true")
    replay = load_replay(Path(*report["replays"]))
    assert replay.source == report["server"] and replay.draw(replay.end / 2)
    assert replay.moments[-1].scores[replay.names.index("expert")] == report["kills"]
    assert not np.array_equal(replay.moments[0].players, replay.moments[-1].players)
