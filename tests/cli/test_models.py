import json
from dataclasses import asdict, replace

import pytest

from sparring.agents.ratings import Tally
from sparring.agents.registry import ROLLED_BACK, Registry
from sparring.agents.standings import ratings_of
from sparring.cli.main import run
from sparring.config.compose import load_config


@pytest.fixture
def models(tmp_path, capsys):
    def models(*settings):
        status = run(["mode=models", f"out={tmp_path}", f"report={tmp_path}/r.json", *settings])
        output = capsys.readouterr()
        report = None if status else json.loads((tmp_path / "r.json").read_text())
        return report, [" ".join(line.split()) for line in (output.out + output.err).splitlines()]

    return models


@pytest.fixture
def league(add_generation):
    add_generation(parent="start\x1b[2J.st", results=[Tally("", "expert", 500, 0, 500)])
    add_generation(
        number=1, parent="ppo_gen_000", results=[Tally("", "ppo_gen_000", 700, 100, 200)]
    )
    add_generation(number=2, parent="ppo_gen_001", verdict=ROLLED_BACK, seats=4)


def test_an_empty_registry_says_so(models):
    report, lines = models()
    assert report == {"generations": [], "best": None, "damaged": {}}
    assert lines[0].startswith("there are no generations in")


def test_the_list_has_ratings_marks_the_best_and_names_damage(league, models, tmp_path):
    (tmp_path / "models/towerfall/registry/ppo_gen_003.json").write_text("{")
    report, lines = models()
    assert (report["best"], list(report["damaged"])) == ("ppo_gen_001", ["ppo_gen_003"])
    assert report["generations"][1]["rating"]["elo"] == pytest.approx(1691, abs=1)
    assert lines[1].endswith(r"start\x1b[2J.st")
    assert (
        lines[2] == "ppo_gen_001 100 promoted, best 1691 (1658 to 1724) 2 players, 60 s ppo_gen_000"
    )
    assert lines[3] == "ppo_gen_002 100 rolled back unrated 4 players, 60 s ppo_gen_001"
    assert sum("ppo_gen_003.json is damaged" in line for line in lines) == 1


def test_show_gives_lineage_and_the_results_of_later_generations_too(league, models):
    report, lines = models("models.show=best")
    assert report["lineage"] == ["ppo_gen_000", "start\x1b[2J.st"]
    assert "ppo_gen_000 700-100-200 70.0% 0-0" in lines
    assert "ppo_gen_001 200-100-700 20.0% 0-0" in models("models.show=PPO_GEN_000")[1]


def test_the_settings_shown_give_the_config_back(add_generation, models):
    given = ["seed=3", "environment.maps=[a b.json]", "train.rl.policy_type=mlp"]
    given += ["train.rl.steps=2000000", "train.rl.opponents.chaser=0.7"]
    config = load_config("config", [*given, "out=elsewhere"])
    add_generation(config=asdict(config))
    overrides = models("models.show=ppo_gen_000")[0]["overrides"]
    again = load_config("config", overrides)
    assert len(overrides) == len(given) + 1  # the recipe
    assert (again.seed, again.environment) == (3, config.environment)
    assert again.train.rl.ppo() == config.train.rl.ppo()


def test_compare_gives_head_to_head_and_the_settings_that_differ(league, models):
    report, lines = models("models.compare=[ppo_gen_000,best,ppo_gen_002]")
    assert report["head_to_head"] == [asdict(Tally("ppo_gen_000", "ppo_gen_001", 200, 100, 700))]
    assert report["differences"] == {"environment.max_ships": [2, 2, 4]}
    assert {"against expert 500-0-500 - -", "environment.max_ships 2 2 4"} < set(lines)


def test_returns_are_listed_by_group_and_over_seeds(add_generation, models, game, tmp_path):
    for number, (clip, seed, mean) in enumerate([(1, 0, 1), (1, 1, 3), (2, 0, 9), (3, 0, 5)]):
        config = {"train": {"rl": {"clip": clip}}, "name": "a\x1b", "group": "gh"[clip == 3]}
        returns = {"episodes": 4, "mean_return": mean, "return_interval": (mean - 1, mean + 1)}
        added = add_generation(str(number), seed=seed, config=config, returns=returns)
    assert Registry(tmp_path, game.spec).generations()[-1] == added
    report, lines = models("group=g")
    assert report["best"] == "ppo_gen_002" and len(report["generations"]) == 3
    assert [each["results"]["mean_return"]["mean"] for each in report["over_seeds"]] == [2, 9]
    assert lines[0] == "id name group seed steps verdict return train.rl.clip parent"
    assert lines[3] == r"ppo_gen_002 a\x1b g 0 100 promoted, best 9 (8 to 10) 2 -"
    assert r"a\x1b g 1 0,1 2 (-10.71 to 14.71)" in lines
    assert "return 9 (8 to 10)" in models("models.show=best")[1]
    assert "return 1 (0 to 2) 9 (8 to 10)" in models("models.compare=[ppo_gen_000,best]")[1]


def test_a_leagues_figures_are_those_of_its_result(add_generation, models):
    add_generation(results=[Tally("", "expert", 75, 0, 25)])
    add_generation(number=1, results=[Tally("", "expert", 5, 0, 95)], verdict=ROLLED_BACK)
    [results] = (each["results"] for each in models()[0]["over_seeds"])
    assert results["win_rate_vs_expert"]["mean"] == 0.75
    assert results["elo"]["mean"] == pytest.approx(1691, abs=1)


@pytest.mark.parametrize(("scripted", "elos"), [((), [1500, 1691]), (("easy",), [1691, 1881])])
def test_a_game_with_no_expert_has_another_anchor(add_generation, game, tmp_path, scripted, elos):
    add_generation(results=[Tally("", name, 750, 0, 250) for name in scripted])
    add_generation(number=1, results=[Tally("", "ppo_gen_000", 750, 0, 250)])
    ratings = ratings_of(Registry(tmp_path, replace(game.spec, scripted=scripted)))
    assert [rating.elo for rating in ratings.values()] == pytest.approx(elos, abs=1)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("models.show=ppo_gen_009", "its newest is ppo_gen_002"),
        ("models.show=expert", "expert is not in the registry"),
        ("models.compare=[best,ppo_gen_001]", "names a generation twice"),
    ],
)
def test_a_bad_name_is_one_line(league, models, setting, cause):
    report, [line] = models(setting)
    assert report is None and cause in line
