import pytest

from sparring.agents.agent import champion_path, load_agent, model_path
from sparring.agents.ratings import Tally
from sparring.agents.registry import KEPT, ROLLED_BACK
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


def test_best_is_the_highest_rated_of_each_runs_last_promoted(add_generation, named):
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


def test_the_newest_run_gives_its_best_or_its_file(
    add_generation, named, tmp_path, model, provenance
):
    def save(run):
        save_policy(model, path := model_path(tmp_path, "towerfall", "rl", run), provenance, 0)
        return str(path)

    from_before = save("1")
    assert named("most_recent_rl") == from_before
    (
        save("2"),
        add_generation("2", 0),
        add_generation("2", 1),
        add_generation("2", 2, verdict=ROLLED_BACK),
    )
    assert named("most_recent_rl") == "ppo_gen_001"
    add_generation("3", parent="ppo_gen_000", verdict=ROLLED_BACK)
    assert named("most_recent_rl") == "ppo_gen_000"
    interrupted = save("4")
    add_generation("2", 3)
    assert named("most_recent_rl") == interrupted


def test_a_champion_is_found_in_its_games_folder(
    named, game, tmp_path, monkeypatch, model, provenance
):
    assert champion_path(game.spec).parts[-3:] == ("games", "towerfall", "champion.safetensors")
    monkeypatch.setattr(type(game), "folder", lambda _: tmp_path)
    with pytest.raises(SparringError, match="team1=champion: towerfall ships no champion"):
        named("champion")
    save_policy(model, tmp_path / "champion.safetensors", provenance, 0)
    assert named("CHAMPION") == "champion"
