import json
from dataclasses import replace

import pytest

from sparring.agents.agent import champion_path, load_agent, model_path
from sparring.agents.ratings import Tally
from sparring.agents.registry import KEPT, ROLLED_BACK, Challenge
from sparring.errors import SparringError
from sparring.model.weights import save_policy


@pytest.fixture
def named(tmp_path, game):
    return lambda name: load_agent(name, game.spec, tmp_path, key="team1").name


def wins(count):
    return [Tally("", "expert", count, 0, 100 - count)]


def test_an_id_may_be_in_any_case_or_be_given_as_its_file(add_generation, named, tmp_path):
    add_generation()
    weights = tmp_path / "models/towerfall/registry/ppo_gen_000.safetensors"
    assert named("PPO_Gen_000") == named(str(weights)) == "ppo_gen_000"
    copy = weights.rename(tmp_path / weights.name)
    assert named(str(copy)) == str(copy)
    with pytest.raises(SparringError, match=r"team1=ppo_gen_000: its weights, .* are gone"):
        named("ppo_gen_000")
    with pytest.raises(SparringError, match="team1=ppo_gen_007: ppo_gen_007 is not in"):
        named("ppo_gen_007")


def test_without_challenges_best_is_the_highest_rated_of_each_runs_last_promoted(
    add_generation, named
):
    with pytest.raises(SparringError, match="team1=best: there is no promoted generation"):
        named("best")
    add_generation("unrated")
    assert named("best") == "ppo_gen_000"
    add_generation("a", 0, results=wins(95))
    add_generation("a", 1, results=wins(80))
    add_generation("a", 2, results=wins(99), verdict=KEPT)
    add_generation("b", 0, results=wins(70))
    add_generation("short trial", results=wins(100), seconds=4)
    assert named("Best") == "ppo_gen_002"
    add_generation("c", results=wins(85))
    assert named("best") == "ppo_gen_006"


def test_without_challenges_inherited_steps_do_not_count(add_generation, named):
    add_generation("real", steps=2_000_000, results=wins(87))
    add_generation("trial", steps=2_008_000, parent="ppo_gen_000", seconds=4, results=wins(99))
    assert named("best") == "ppo_gen_000"


def test_best_is_the_last_to_win_its_challenge(add_generation, named):
    def challenge(won):
        return lambda: Challenge(won, "by the matches")

    add_generation("a", results=wins(60))
    add_generation("b", results=wins(99), steps=10**9, challenge=challenge(False))
    assert named("best") == "ppo_gen_000"
    add_generation("c", results=wins(50), challenge=challenge(True))
    add_generation("d", results=wins(99), challenge=challenge(False))
    assert named("best") == "ppo_gen_002"


@pytest.fixture
def save(tmp_path, model, provenance):
    def save(stage, run, finished=True, smoke_test=False):
        stamp = replace(provenance, config=json.dumps({"smoke_test": smoke_test}))
        path = model_path(tmp_path, "towerfall", stage, run)
        save_policy(model, path, stamp, 0, finished)
        return str(path)

    return save


def test_most_recent_rl_is_the_newest_finished_runs_result(add_generation, named, save):
    def league(run, number, of, **facts):
        add_generation(run, number, config={"league": {"generations": of}}, **facts)

    add_generation("1", config={"smoke_test": True})
    assert named("most_recent_rl") == "ppo_gen_000"
    interrupted = save("rl", "2", finished=False)
    assert named("most_recent_rl") == interrupted
    league("3", 0, 3), league("3", 1, 3), league("3", 2, 3, verdict=ROLLED_BACK), save("rl", "3")
    assert named("most_recent_rl") == "ppo_gen_002"

    save("rl", "4", finished=False), save("rl", "5")  # stopped in training, and while judged
    league("6", 0, 2)
    add_generation("7", config={"smoke_test": True})
    add_generation("8", parent="ppo_gen_000", verdict=ROLLED_BACK)
    assert named("most_recent_rl") == "ppo_gen_002"
    league("9", 0, 1, parent="ppo_gen_001", verdict=ROLLED_BACK)
    assert named("most_recent_rl") == "ppo_gen_001"


def test_most_recent_bc_is_the_newest_finished_real_one(named, save):
    for run, facts in enumerate([{"smoke_test": True}, {"finished": False}, {}, {}]):
        newest = save("world_model", str(run), **facts)
        assert named("most_recent_bc") == newest
    save("world_model", "8", finished=False), save("world_model", "9", smoke_test=True)
    assert named("most_recent_bc") == newest


def test_a_champion_is_found_in_its_games_folder(
    named, game, tmp_path, monkeypatch, model, provenance
):
    assert champion_path(game.spec).parts[-3:] == ("games", "towerfall", "champion.safetensors")
    monkeypatch.setattr(type(game), "folder", lambda _: tmp_path)
    with pytest.raises(SparringError, match="team1=champion: towerfall ships no champion"):
        named("champion")
    save_policy(model, tmp_path / "champion.safetensors", provenance, 0)
    assert named("CHAMPION") == "champion"
