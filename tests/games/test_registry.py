"""Plug-ins that are wrong in some way, each registered as an installer would."""

import sys
from pathlib import Path

import pytest

from sparring.cli.main import run
from sparring.games import registry

SOUND = (Path(__file__).parents[1] / "fixtures" / "dodgeball.py").read_text()
FAULTS = {
    "import no_such_module": "ModuleNotFoundError: No module named 'no_such_module' ({}, line 1)",
    "def play(:": "SyntaxError: invalid syntax (chess.py, line 1)",
    "import sys\nsys.exit(3)": "SystemExit: 3 ({}, line 2)",
    "raise ValueError('one\\ntwo')": "ValueError: one two",
    "": "has no attribute 'GAME'",
    "class GAME: ...": "chess:GAME is not a Game",
    "from sparring.games.interface import Game as GAME": "abstract",
}
CHANGES = {
    "name='draughts'": "it calls itself draughts, unlike its entry point",
    "name='../chess'": "may hold only",
    "heads=()": "one Head or more",
    "heads=(Head('a', 2), Head('a', 3))": "heads has a twice",
    "heads=(Head('a', 257),)": "the size of the head a is 257",
    "heads=(Head('a', 2, (0, 2)),)": "only_when of the head a",
    "token_features='vx'": "token_features must be a tuple",
    "token_features=()": "token_features must name one",
    "edge_features=('distance',)": "edge_features must begin with present, distance",
    "player_fields={'y': 1, 'x': 1, 'vx': 1, 'vy': 1}": "must begin with x, y, vx, vy",
    "player_fields=('x',)": "its usual size",
    "player_flags=('out',)": "player_flags must be among",
    "projectile_slots=0": "projectile_fields and projectile_slots",
    "levels={'self': 0.5}": "no scripted level may be called self",
    "levels={'expert': 0.5}": "levels.expert=0.5",
    "tick_seconds=0": "decision_seconds=0",
    "team_count=0": "team_count=0",
    "seats=5": "seats=5",
    "world_size=(5, 5)": "world_size=5",
    "play=play.py_func": "play must be a function that is marked @rule",
    "play=start": "must take (match, actions, score, key)",
}


def changed(change):
    return f"{SOUND}\nGAME = replace(replace(DODGEBALL, name='chess'), {change})"


@pytest.fixture
def install(tmp_path, monkeypatch, register):
    def install(source, name="chess", package="chess-game"):
        (tmp_path / "chess.py").write_text(source)
        register(tmp_path, package, {name: "chess:GAME"})
        monkeypatch.syspath_prepend(tmp_path)
        registry._load.cache_clear()

    yield install
    sys.modules.pop("chess", None)
    registry._load.cache_clear()


def refusal(capsys, *arguments):
    assert run([*arguments, "--cfg", "job"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    return line


def test_an_unknown_game_lists_the_known_ones(install, capsys):
    install("raise SystemExit")
    said, _, known = refusal(capsys, "game=go").partition(": use one of ")
    assert said == "error: game=go is unknown"
    assert {"chess", "dogfight", "towerfall"} <= set(known.split(", "))


def test_names_match_in_any_letter_case(install):
    install(changed(""), name="Chess")
    assert registry.load_game("CHESS") is registry.load_game("chess")
    assert registry.load_game("Chess").spec.name == "chess"


@pytest.mark.parametrize("fault", [*FAULTS, *CHANGES])
def test_a_plug_in_that_fails_to_load_is_named_and_breaks_no_other(
    install, tmp_path, capsys, fault
):
    install(fault if fault in FAULTS else changed(fault))
    with pytest.raises(registry.SparringError) as caught:
        registry.load_game("chess")
    line = str(caught.value)
    assert line.startswith("game=chess, of the package chess-game, failed to load: ")
    assert (FAULTS | CHANGES)[fault].format(tmp_path / "chess.py") in line and "\n" not in line
    assert registry.load_game("towerfall").spec.name == "towerfall"


def test_the_command_line_survives_a_plug_in_that_exits(install, capsys):
    install("raise SystemExit(0)")
    assert "chess-game, failed to load: SystemExit" in refusal(capsys, "game=chess")


def test_a_name_that_two_packages_claim_is_refused(install, capsys):
    install(changed(""))
    install(changed(""), name="CHESS", package="other")
    assert "registered by the packages chess-game and other" in refusal(capsys, "game=chess")


def test_no_plug_in_displaces_a_game_of_sparrings_own(install, caplog):
    install("raise SystemExit", name="towerfall")
    assert type(registry.load_game("towerfall")).__name__ == "Towerfall"
    [warning] = caplog.messages
    assert "chess-game and sparring: Sparring's own is used" in warning


def test_defaults_that_are_not_settings_are_refused(install, tmp_path, capsys):
    install(changed(""))
    (tmp_path / "defaults.yaml").write_text("[1, 2]")
    assert "defaults.yaml, line 1: the file must hold settings" in refusal(capsys, "game=chess")
