"""A person in kit games: what they see, the window, and what is kept of their play."""

import importlib
import json
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from sparring.agents.agent import load_agent
from sparring.cli.main import run
from sparring.games.controls import Hands
from sparring.games.registry import load_game
from sparring.games.view import AWAY, Box, Label
from sparring.live.requests import Refusal
from sparring.replays import demonstrations
from sparring.viewer.episodes import Fixture, SimulatedEpisode
from sparring.viewer.human.fog import Fog
from sparring.viewer.screen import Screen, pygame
from sparring.web.library import Library
from sparring.web.tables import Tables, read_hands

pytestmark = pytest.mark.usefixtures("parlour")
STILL = {"held": [], "pressed": [], "pointer": [0, 0], "sticks": [0, 0, 0, 0], "elapsed": 0.1}


def episode_of(name, out, team2="random", seat=0):
    game = load_game(name)
    environment, rival = game.default_environment(), load_agent(team2, game.spec, out)
    maps = game.maps(environment, 0, held_out=True)
    return SimulatedEpisode(Fixture(game, environment, maps, (rival,) * 2, True, None, 0, seat), 0)


def table_of(name, out, environment=None, **wish):
    tables = Tables(
        Library(out, name, environment or load_game(name).default_environment()), out, ""
    )
    opened = tables.open({"team1": "random", "team2": "random", **wish})

    def frame(**did):
        return tables.frame({"id": opened["id"], "body": json.dumps(STILL | did)})

    return tables, opened, frame


def stored(folder, *names):
    (path,) = Path(folder).rglob("*.h5")
    with h5py.File(path) as file:
        return [file[name][:] for name in names]


def tap(name):
    key = pygame.key.key_code(name)
    return [(kind, {"key": key, "unicode": ""}) for kind in (pygame.KEYDOWN, pygame.KEYUP)]


@pytest.fixture
def frames(monkeypatch):
    """A window that nobody sees. Give it a generator of each frame's events; then it is closed."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def frames(script):
        def next_frame(_):
            for kind, fields in next(script, [(pygame.QUIT, {})]):
                pygame.event.post(pygame.event.Event(kind, fields))
            return 0.1

        monkeypatch.setattr(Screen, "wait", next_frame)

    return frames


@pytest.mark.parametrize(
    "body",
    ["", "[]", "[" * 4000, *(json.dumps(STILL | wrong) for wrong in (
        {"held": ["f13"]}, {"held": [[]]}, {"pointer": [float("nan"), 0]}, {"pointer": ["0", 0]},
        {"sticks": [0]}, {"elapsed": -1}, {"elapsed": 10**400},
    ))],
    ids=range(10),
)  # fmt: skip
def test_a_frame_that_no_page_would_send_is_refused(body):
    assert read_hands(json.dumps(STILL | {"elapsed": 99})) == (Hands(), 0.25)
    with pytest.raises(Refusal):
        read_hands(body)


def test_play_in_a_shipped_game_is_kept_with_an_aim_that_the_heads_have(
    tmp_path, environment, maps
):
    tables, opened, frame = table_of("towerfall", tmp_path, environment)
    for _ in range(5):
        frame(held=["d", "click"], pointer=[5, 5])
    assert "world_model.state_weight=0" in tables.close(opened)["commands"][0][1]
    (actions,), heads = stored(tmp_path, "actions"), load_game("towerfall").spec.heads
    assert (actions[:, 0, 0] == 2).all() and (actions < [head.size for head in heads]).all()
    assert actions[:, 0, -1].any()


@pytest.mark.slow
def test_an_undeclared_stick_goes_where_the_keys_point(tmp_path):
    episode = episode_of("maze", tmp_path)
    for key, way in (("left", (-1, 0)), ("right", (1, 0)), ("up", (0, -1)), ("s", (0, 1))):
        episode.step(Hands(frozenset([key])))
        old, new = (each.players[0, :2] for each in episode.replay.moments[-2:])
        assert new - old == pytest.approx(12 * np.array(way), abs=0.01)


@pytest.mark.slow
def test_the_page_is_sent_nothing_that_the_seat_does_not_see(tmp_path):
    tables, opened, frame = table_of("maze", tmp_path, seat="1")
    first = frame(elapsed=0)
    labels = {each[3] for each in first["shapes"] if each[0] == "label"}
    assert labels == {"password 7771", "you", "o", "hat", *"0123"}
    sent = json.dumps([opened | {"id": ""}, first])
    assert (
        "7770" not in sent and "4242" not in sent and opened["teams"][0]["colour"] not in str(first)
    )
    table = tables._open[opened["id"]]
    assert table.person.shown.moments[0].players.tolist() == [
        [AWAY, AWAY, 0, 0],
        [500, 200, 0, 7771],
    ]
    assert table.episode.replay.moments[0].players[0].tolist() == [200, 200, 4242]
    assert tables.close(opened) == {} and not list(tmp_path.rglob("*.h5"))  # it was only watched
    with pytest.raises(Refusal, match="was closed"):
        frame()


@pytest.mark.slow
def test_a_rule_of_sight_hides_players_and_shades_the_map():
    game = load_game("dusk")
    fog = Fog(game, game.maps(game.default_environment(), 0, held_out=True), 0, 0)
    snapshot = game.new_snapshot(1, 2)
    for x, shown in ((290, 290), (310, AWAY)):
        snapshot.players[0, :, 0] = torch.tensor([200, x])
        assert fog.seen(snapshot)[0][1, 0] == shown
    boxes = fog.shade((200, 0))
    assert all(isinstance(box, Box) and (box.left, box.width) == (300, 420) for box in boxes)
    assert sum(box.height for box in boxes) == 420


@pytest.mark.slow
def test_a_look_hides_the_projectiles_that_it_does_not_show(tmp_path, plugins):
    episode, others = episode_of("dodgeball", tmp_path, "expert"), 0
    for _ in range(6):
        episode.step(Hands(frozenset(["space"])))
        truth, shown = (each.moments[-1] for each in (episode.replay, episode.person.shown))
        others += truth.projectiles[1:].any()
        assert np.array_equal(shown.projectiles[0], truth.projectiles[0])
        assert not shown.projectiles[1:].any()
    assert others and any(each.projectiles[0].any() for each in episode.person.shown.moments)


@pytest.mark.slow
def test_a_look_with_no_edges_shows_the_fields_that_it_reads():
    game = importlib.import_module("parlour").GLANCE
    snapshot = game.new_snapshot(1, 2)
    snapshot.players[0, :, :2] = torch.tensor([[1, 2], [3, 4]])
    fog = Fog(game, game.maps(game.default_environment(), 0, held_out=True), 0, 0)
    assert fog.seen(snapshot)[0][:, :2].tolist() == [[1, 2], [3, 0]]


@pytest.mark.slow
def test_play_reaches_the_disk_though_the_page_is_never_heard_again(tmp_path, monkeypatch):
    monkeypatch.setattr(demonstrations, "SAVE_SECONDS", 0.01)
    tables, opened, frame = table_of("cards", tmp_path)
    frame(pressed=["2"])
    if timer := tables._open[opened["id"]].episode.demonstration._timer:
        timer.join()
    with tables._open[opened["id"]].episode.demonstration._writing:
        assert stored(tmp_path, "actions")[0][:, 0, 0].tolist() == [2]


@pytest.mark.slow
def test_a_gamepad_plays_in_the_window_and_closing_it_loses_nothing(tmp_path, frames):
    def script():
        yield from [[]] * 32  # the countdown
        yield [(pygame.CONTROLLERAXISMOTION, {"axis": 0, "value": -30000})]
        yield [(pygame.CONTROLLERBUTTONDOWN, {"button": 0}), *tap("3")]
        yield from [[]] * 3

    frames(script())
    assert run(["mode=play", "game=maze", "human_player=true", f"out={tmp_path}"]) == 0
    actions, masks = stored(tmp_path, "expert_actions", "action_masks")
    assert actions[-3:, 0].tolist() == [[4, 1, 3]] * 3
    assert masks[:, 0].all() and not masks[:, 1].any()


@pytest.mark.slow
def test_a_game_of_turns_waits_and_its_command_trains_a_bot_to_play_so(tmp_path, frames, capsys):
    def script():
        yield from [[]] * 100  # longer than the whole match would take
        for card in "2" + "2" + "01" + "201" * 2:  # a card that has gone cannot be laid again
            yield tap(card)
            yield from [[]] * (40 if card == "1" else 8)

    frames(script())
    settings = ["game=cards", "human_player=true", "matches=3", "replay.save=true"]
    assert run(["mode=play", *settings, f"out={tmp_path}"]) == 0
    said = "".join(capsys.readouterr())
    assert "3 matches of yours, with 18 decisions" in said
    (line,) = (each for each in said.splitlines() if each.startswith("to pretrain on it"))
    assert run([*shlex.split(line)[7:], "world_model.size=tiny"]) == 0
    episode = episode_of("cards", tmp_path, "most_recent_bc", seat=1)
    episode.step()
    assert episode.thoughts[0][0].logits_L.argmax() == 2
    assert any(isinstance(each, Label) and "laid 1" in each.text for each in episode.replay.draw(1))
    assert run(["mode=replay", f"out={tmp_path}", f"replay.export={tmp_path / 'a.gif'}"]) == 0
