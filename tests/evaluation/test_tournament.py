import json
import shutil
from dataclasses import replace

import pytest

from sparring.agents.agent import load_agent
from sparring.cli.main import run
from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.evaluation.tournament import round_robin


@pytest.mark.parametrize("seats", [2, 4])
def test_a_player_is_exactly_level_with_its_twin_even_one_against_three(
    game, environment, maps, tmp_path, seats
):
    expert = load_agent("expert", game.spec, tmp_path)
    twins, environment = (
        [expert, replace(expert, name="twin")],
        replace(environment, max_ships=seats),
    )
    summary = finish(
        round_robin(EnvFactory(game, environment, maps), twins, SimulatorConfig(200, 0))
    )["twin", "expert"]
    assert summary.matches == 200 and summary.wins == summary.losses > 10
    assert summary.kill_share == 0.5


@pytest.mark.parametrize("matches", [1, 7])
def test_progress_counts_every_match_of_an_odd_number(game, environment, maps, tmp_path, matches):
    agents = [load_agent(name, game.spec, tmp_path) for name in game.spec.scripted[:3]]
    reports = list(
        round_robin(EnvFactory(game, environment, maps), agents, SimulatorConfig(matches, 0))
    )
    assert [each.done for each in reports] == sorted(each.done for each in reports)
    assert reports[-1].done == reports[-1].total == 3 * matches


def test_a_tournament_ranks_its_agents_and_takes_any_path(add_generation, tmp_path, capsys, maps):
    add_generation()
    odd = tmp_path / "a [b], c.st"
    shutil.copy(tmp_path / "models/towerfall/registry/ppo_gen_000.safetensors", odd)
    line = ["-cn", "config_test", "mode=evaluate", "device=cpu", f"out={tmp_path}", "matches=40"]
    line += [f"report={tmp_path}/r.json"]
    assert run([*line, f"agents=['{odd}', Scripted,beginner]"]) == 0
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["agents"] == [str(odd), "expert", "beginner"]
    first, *others = report["ratings"]
    assert first == "expert" and len(others) == 2
    assert report["ratings"]["expert"] == {"elo": 1500, "low": 1500, "high": 1500}
    for pair in report["pairs"]:
        assert pair["wins"] + pair["draws"] + pair["losses"] == 40
        assert report["win_matrix"][pair["team1"]][pair["team2"]] == pair["wins"] / 40
        assert report["win_matrix"][pair["team2"]][pair["team1"]] == pair["losses"] / 40
    [row] = [each for each in capsys.readouterr().out.splitlines() if each.startswith("1 ")]
    rates = [f"{report['win_matrix']['expert'][name]:.1%}" for name in others]
    assert row.split() == ["1", "expert", "1500", "(fixed)", "-", *rates]

    odd = odd.rename(tmp_path / "[d] e")
    assert run([*line, f"agents=[chaser,{odd}]"]) == 0
    assert "Elo is relative to the first agent" in capsys.readouterr().out
    assert json.loads((tmp_path / "r.json").read_text())["ratings"]["chaser"]["elo"] == 0


@pytest.mark.parametrize(
    ("agents", "cause"),
    [
        ("[expert]", "agents lists 1: give 2 to 32"),
        (f"[{','.join(map(str, range(33)))}]", "agents lists 33"),
        ("[expert,scripted]", "expert and scripted are both expert"),
        ("[best,chaser,ppo_gen_000]", "best and ppo_gen_000 are both ppo_gen_000"),
        ("[expert,nobody]", "agents=nobody is no agent"),
    ],
)
def test_a_bad_list_is_refused_before_any_play(add_generation, tmp_path, capsys, agents, cause):
    add_generation()
    assert run(["mode=evaluate", "device=cpu", f"out={tmp_path}", f"agents={agents}"]) == 1
    output = capsys.readouterr()
    assert cause in output.err and not output.out
