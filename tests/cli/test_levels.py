import json
from pathlib import Path

import pytest

import sparring
from sparring.agents.levels import earlier_folder, earlier_weights
from sparring.cli.main import run
from sparring.core.provenance import Provenance
from sparring.games.registry import load_game
from sparring.model.delay import Delayed
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.weights import read_header, save_policy

pytestmark = pytest.mark.usefixtures("plugins")


def report_of(out, *arguments):
    assert run(["device=cpu", f"out={out}", f"report={out}/report.json", *arguments]) == 0
    return json.loads((out / "report.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mode=levels", "team1=expert"], "team1=expert is scripted"),
        (["mode=levels"], "make one with mode=train"),
        (["mode=evaluate", "team1=easy"], "make them with mode=levels"),
    ],
)
def test_levels_need_a_trained_bot(tmp_path, capsys, arguments, cause):
    assert run([*arguments, f"out={tmp_path}"]) == 1
    assert cause in capsys.readouterr().err and not (tmp_path / "models").exists()


@pytest.mark.slow
def test_a_plain_run_explains_itself_and_gives_levels_that_hold_on_other_matches(tmp_path, capsys):
    plain = "train.rl.policy_type=mlp", "train.run_rl=true", "train.rl.steps=6e5"
    trained = report_of(tmp_path, "game=sumo", *plain, "train.rl.matches=256")
    scores, said = trained["explanation"]["scores"], capsys.readouterr().out
    assert scores["the bot"]["win_rate"] == trained["simulated"]["expert"]["win_rate"]
    assert scores["random"]["points"] < 0.1 < scores["expert"]["points"] and "kill" not in said
    assert 8 < len(earlier_weights(earlier_folder(Path(trained["weights"])))) <= 14

    made = report_of(tmp_path, "game=sumo", "mode=levels")
    easy, medium, hard = made["levels"].values()
    assert easy["rating"]["high"] < medium["rating"]["low"] < medium["rating"]["high"]
    assert medium["rating"]["high"] < hard["rating"]["low"] and hard["delay"] == 0
    assert easy["delay"] >= medium["delay"] and easy["steps"] <= medium["steps"] <= hard["steps"]
    assert read_header(Path(easy["weights"])).get("delay", "0") == str(easy["delay"])
    again = report_of(tmp_path, "game=sumo", "mode=evaluate", "agents=[easy,medium,hard]", "seed=9")
    wins = again["win_matrix"]
    assert 0.7 <= wins["hard"]["medium"] <= 0.9 and 0.7 <= wins["medium"]["easy"] <= 0.9

    assert sparring.load(easy["weights"]).sample
    # Whether a level needs a delay depends on how training went.
    spec, late = load_game("sumo").spec, tmp_path / "late.safetensors"
    provenance = Provenance("sumo", spec.rules_version, 0, "{}")
    save_policy(Delayed(Mlp(spec, ModelConfig(16, 1)), 2), late, provenance, 0)
    assert read_header(late)["delay"] == "2"
    assert run(["game=sumo", f"out={tmp_path}", *plain, f"train.rl.start={late}"]) == 1
    assert "reaction delay" in capsys.readouterr().err
