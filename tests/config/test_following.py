"""The defaults that follow from the game."""

import importlib
from dataclasses import replace
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore

from sparring.config.compose import load_config, load_job
from sparring.errors import SparringError


@pytest.mark.parametrize(
    ("overrides", "stages", "start"),
    [
        ([], (False, False, True), "scratch"),
        (["train.run_rl=true"], (False, False, True), "scratch"),
        (["collect.agent=random"], (True, True, True), None),
        (["world_model.data=a.h5"], (False, True, True), None),
        (["train.run_collect=false"], (False, True, True), None),
    ],
)
def test_with_no_expert_only_the_stages_that_have_data_run(tmp_path, overrides, stages, start):
    pytest.importorskip("pettingzoo")
    config = load_config("config", ["game=GYM:CartPole-v1", f"out={tmp_path}", *overrides])
    assert (config.game, config.stages(), config.train.rl.start) == (
        "gym:CartPole-v1",
        stages,
        start,
    )
    assert config.train.rl.opponents == {"self": 1}


@pytest.mark.parametrize(
    ("scripted", "rival", "mix"),
    [
        (("idle", "keen"), "keen", {"self": 0.3, "idle": 0.225, "keen": 0.225}),
        ((), "random", {"self": 0.3}),
    ],
)
def test_defaults_that_name_the_expert_follow_the_game(monkeypatch, scripted, rival, mix):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "fixtures")
    game = replace(importlib.import_module("recall").RECALL, seats=2, max_seats=2)
    object.__setattr__(game, "spec", replace(game.spec, scripted=scripted))
    config = load_job("config", [], game).config
    assert (config.team2, config.train.evaluation.opponents) == (rival, [rival])
    assert config.train.rl.opponents == mix


def test_a_programs_own_hydra_is_left_as_it_was(tmp_path):
    ConfigStore.instance().store(name="schema", node={"mine": 1})
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert load_config("config", ["seed=2"]).seed == 2
        assert compose("schema") == {"mine": 1}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("seed: 010", "line 1: seed=010 is ambiguous"),
        ("environment: {match_seconds: 1:30}", "line 1: environment.match_seconds=1:30 is not"),
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
    ],
)
def test_a_games_defaults_are_read_as_any_config_is(game, monkeypatch, tmp_path, text, said):
    monkeypatch.setattr(type(game), "folder", lambda _: tmp_path)
    (tmp_path / "defaults.yaml").write_text("group: 1.10\nname: no")
    config = load_job("config", [], game).config
    assert (config.group, config.name) == ("1.10", "no")
    (tmp_path / "defaults.yaml").write_text(text)
    with pytest.raises(SparringError, match=said):
        load_job("config", [], game)
