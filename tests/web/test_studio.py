import json

import pytest

from sparring.agents.agent import FINE_TUNED, champion_path, model_path
from sparring.agents.registry import ROLLED_BACK
from sparring.errors import SparringError
from sparring.live.requests import Refusal
from sparring.model.weights import save_policy
from sparring.replays.replay import Replay
from sparring.replays.storage import save_replay
from sparring.viewer.hud import result_of
from sparring.web import studio as showing
from sparring.web.library import Library
from sparring.web.studio import Shows

MATCH = {"team1": "expert", "team2": "random", "seed": "3"}


@pytest.fixture
def library(tmp_path, environment, maps):  # `maps` sorts these among the tests that simulate
    return Library(tmp_path, "towerfall", environment)


def watch(shows, key, second):
    while not (part := shows.frames({"id": key, "second": str(second)}))["frames"]:
        pass
    return part


def test_two_sides_share_their_map_and_start_and_a_seed_repeats(library):
    shows = Shows(library)
    left, again, right, other = (
        shows.open(MATCH | change) for change in ({}, {}, {"team1": "chaser"}, {"seed": "4"})
    )
    assert left["backdrop"] == right["backdrop"] != other["backdrop"]
    assert [team["name"] for team in right["teams"]] == ["chaser", "random"]
    starts = [watch(shows, each["id"], 0)["frames"][0]["shapes"] for each in (left, right)]
    places = [[shape[1:3] for shape in shapes if shape[0] == "label"] for shapes in starts]
    assert places[0] == places[1] and len(places[0]) >= 2
    middle = watch(shows, left["id"], 2)
    assert len(middle["frames"]) == left["rate"] and middle == watch(shows, again["id"], 2)
    assert middle != watch(shows, right["id"], 2)
    end = watch(shows, left["id"], 4)
    ours, theirs = end["frames"][-1]["scores"]
    winner = "expert" if ours > theirs else "random"
    assert (end["last_frame"], len(end["frames"])) == (100, 1)
    assert end["result"] == ("A draw" if ours == theirs else f"Winner: {winner}")


def test_shows_are_limited_and_the_idlest_gives_way(library, monkeypatch):
    monkeypatch.setattr(showing, "MAX_SHOWS", 2)
    monkeypatch.setattr(showing, "IDLE_SECONDS", 1e6)
    shows = Shows(library)
    first, second = shows.open(MATCH), shows.open(MATCH)
    with pytest.raises(Refusal, match="At most 2 matches") as full:
        shows.open(MATCH)
    shows.close(second)
    second = shows.open(MATCH)
    watch(shows, first["id"], 0)
    monkeypatch.setattr(showing, "IDLE_SECONDS", 0)
    shows.open(MATCH)
    watch(shows, first["id"], 0)
    with pytest.raises(Refusal) as gone:
        watch(shows, second["id"], 0)
    assert (full.value.status, gone.value.status) == (503, 410)


def test_a_name_is_never_a_path(library, game, tmp_path):
    (tmp_path / "runs/a").mkdir(parents=True)
    (tmp_path / "runs/a/config.yaml").write_text("game: towerfall")
    (tmp_path / "replays").mkdir()
    (tmp_path / "b.replay").touch()
    for change, words in (
        ({"team1": str(champion_path(game.spec))}, "no level or generation"),
        ({"run": str(tmp_path / "runs/a")}, "no run called"),
        ({"run": "../runs/a"}, "no run called"),
        ({"run": "a"}, "no weights yet"),
        ({"replay": "../b"}, "no replay called"),
        ({"game": "../chess"}, "is unknown"),
        ({"seed": "nan"}, "whole number"),
        ({"seed": "-1"}, "out of range"),
    ):
        with pytest.raises(SparringError, match=words):
            Shows(library).open(MATCH | change)


def test_a_run_plays_its_newest_weights_in_its_own_kind_of_match(
    library, model, provenance, tmp_path
):
    folder = tmp_path / "runs/a"
    folder.mkdir(parents=True)
    settings = {"game": "towerfall", "environment": {"max_ships": 3, "match_seconds": 2}}
    (folder / "config.yaml").write_text(json.dumps(settings))
    (folder / "metrics.jsonl").write_text('{"stage": "league", "step": 5, "elo": 900}\nnot\n')
    run = library.run({"name": "a"})
    assert not run["has_weights"] and "damaged lines" in run["problems"][-1]
    assert run["curves"] == [{"title": "Elo", "is_share": False, "steps": [5], "values": [900]}]
    for steps in (1000, 2000):
        save_policy(model, model_path(tmp_path, "towerfall", FINE_TUNED, "a"), provenance, steps)
        show = Shows(library).open({"run": "a", "team2": "chaser"})
        names = [team["name"] for team in show["teams"]]
        assert (names, show["last_frame"]) == ([f"PPO step {steps:,}", "chaser", "chaser"], 50)


def write_run(out, config, records):
    (folder := out / "runs/a").mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps({"game": "towerfall", **config}))
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in records))


@pytest.mark.parametrize(
    ("promoted", "step"), [([1, 0], 3000), ([1, 1, 0], 2000), ([0, 0, 0], 0), ([1, 0, 1], 3000)]
)
def test_a_finished_league_plays_under_the_step_of_its_last_promotion(
    library, model, provenance, tmp_path, promoted, step
):
    judged = [
        {"stage": "league", "step": 1000 * number, "promoted": each, "elo": number}
        for number, each in enumerate(promoted, 1)
    ]
    write_run(tmp_path, {"league": {"generations": 3}}, judged)
    save_policy(model, model_path(tmp_path, "towerfall", FINE_TUNED, "a"), provenance, 3000)
    assert library.learner("a")[2].name == f"PPO step {step:,}"
    (elo,) = library.run({"name": "a"})["curves"]
    assert elo.get("result_step", 3000) == step


def test_win_rates_are_smoothed_and_nothing_else_is(library, tmp_path):
    rates = [step % 2 for step in range(40)]
    reports = [
        {"stage": "ppo", "step": step, "win_rate_vs_chaser": rate, "accuracy": rate}
        for step, rate in enumerate(rates)
    ]
    write_run(tmp_path, {}, reports)
    wins, accuracy = library.run({"name": "a"})["curves"]
    assert wins["raw"] == accuracy["values"] == rates
    assert wins["values"] == pytest.approx([0.5] * 40, abs=0.07)


def test_the_best_generation_and_its_run_are_marked(library, add_generation, tmp_path):
    write_run(tmp_path, {}, [])
    assert library.runs({})["runs"][0]["best"] is None
    add_generation("a", 0), add_generation("a", 1, verdict=ROLLED_BACK)
    assert (
        [each["name"] for each in library.agents({})["agents"] if each.get("best")]
        == [library.runs({})["runs"][0]["best"]]
        == ["ppo_gen_000"]
    )


@pytest.mark.parametrize(
    ("names", "winner", "words"),
    [("ab", 1, "b"), ("aa", 1, "a (orange)"), ("abb", 0, "a"), ("aaaaaaa", 6, "a (team 7)")],
)
def test_a_replay_is_listed_with_its_score_and_its_winner_can_be_told(
    library, game, maps, tmp_path, names, winner, words
):
    replay, seats = Replay(game, maps.documents()[0], names), range(len(names))
    players = [[0] * len(game.spec.player_fields) for _ in seats]
    kills = [2 * (seat == winner) for seat in seats]
    replay.add(0, players, [[0] * len(game.spec.projectile_fields)], kills)
    replay.results = replay.standings()
    assert result_of(replay)[0] == f"Winner: {words}"
    save_replay(replay, tmp_path / "replays/a.replay")
    assert library.replays({})["replays"][0]["teams"] == [
        {"name": names[seat], "score": kills[seat], "won": seat == winner} for seat in seats
    ]


def test_runs_are_listed_by_name_with_what_differs_and_their_means(library, tmp_path):
    for number, (seed, rate, wins) in enumerate([(0, 0.1, 0.4), (1, 0.1, 0.6), (0, 0.2, 0.9)]):
        (folder := tmp_path / f"runs/run{number}").mkdir(parents=True)
        config = {"game": "towerfall", "mode": "train", "seed": seed, "group": "rates"}
        config |= {"name": "fast" if rate > 0.1 else None, "train": {"rl": {"learning_rate": rate}}}
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "summary.json").write_text(
            json.dumps({"simulated": {"expert": {"win_rate": wins}}})
        )
    listed = library.runs({})
    assert [(run["id"], run["name"], run["group"], run["seed"]) for run in listed["runs"]] == [
        ("run2", "fast", "rates", 0),
        ("run1", "run1", "rates", 1),
        ("run0", "run0", "rates", 0),
    ]
    assert listed["runs"][0]["settings"] == ["train.rl.learning_rate=0.2"]
    assert listed["runs"][0]["results"] == ["win rate vs expert 90.0%"]
    assert [row[-2:] for row in listed["over_seeds"][1:]] == [
        ["0,1", "50.0% (0.0% to 100.0%)"],
        ["0", "90.0%"],
    ]


def test_a_run_of_an_outside_game_has_curves_and_no_picture(library, tmp_path):
    write_run(tmp_path, {"game": "Quiz"}, [{"stage": "ppo", "step": 8, "episode_return": 0.5}])
    run = library.run({"name": "a"})
    assert not run["can_play"] and [curve["values"] for curve in run["curves"]] == [[0.5]]


@pytest.mark.slow
def test_a_game_with_no_winner_or_no_drawing_is_shown(library, plugins, tmp_path):
    assert not library.agents({"game": "chorus"})["has_winner"] and library.agents({})["has_winner"]
    shows, match = Shows(library), {"team1": "random", "team2": "random"}
    assert watch(shows, shows.open(match | {"game": "chorus"})["id"], 2)["result"].startswith(
        "Score"
    )
    for game, can_play in ("chorus", True), ("recall", True), ("gym:CartPole-v1", False):
        write_run(tmp_path, {"game": game}, [])
        assert library.run({"name": "a"})["can_play"] == can_play
