import functools
import getpass
import json
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from sparring.agents.agent import champion_path
from sparring.cli.main import run
from sparring.config.compose import load_config
from sparring.core.provenance import Provenance
from sparring.games.registry import load_game
from sparring.model.export import onnx_graph
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.weights import load_policy, read_header, save_policy
from sparring.pipeline.public_config import public_config

TINY = ("--config-name", "config_test", "environment.generated_maps=2", "device=cpu")
EXAMPLES = Path(__file__).parents[2] / "examples/onnx_bot"
WITHOUT_SPARRING = """
import runpy, sys
sys.modules.update(dict.fromkeys(["sparring", "torch", "onnx"]))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def sparring(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def sparring(*arguments):
        assert run([*TINY, "report=report.json", *arguments]) == 0
        return json.loads(Path("report.json").read_text())

    return sparring


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def save_mlp(name, path, config="{}"):
    spec = load_game(name).spec
    torch.manual_seed(0)
    save_policy(
        Mlp(spec, ModelConfig(16, 2)), path, Provenance(name, spec.rules_version, 0, config), 0
    )


def check_export(report):
    """The card states what was measured, and the example gets torch's logits without torch."""
    folder = Path(report["path"])
    assert 0 <= report["max_difference"] < 1e-4
    _, front, card = (folder / "README.md").read_text().split("---\n", 2)
    [result] = yaml.safe_load(front)["model-index"][0]["results"]
    assert result["metrics"][0] == {"type": "win_rate", "value": round(report["win_rate"], 4)}
    assert f"{report['wins']} wins, {report['draws']} draws" in card
    assert int(re.search(r"over 1,000 decisions with (\d+) resets", card)[1]) >= 6
    config = json.loads((folder / "config.json").read_text())
    for name in (*config["inputs"], *config["outputs"]):
        assert f"\n| `{name}` | `" in card
    assert b"site-packages" not in (folder / "model.onnx").read_bytes()
    *actions, last = python("-c", WITHOUT_SPARRING, EXAMPLES / "bot.py", folder).splitlines()
    assert len(actions) == 200
    assert float(last.removeprefix("largest difference from torch: ")) < 1e-4
    return card


@pytest.mark.slow
@pytest.mark.parametrize("name", ["towerfall", "dogfight"])
def test_a_champion_is_exported_and_plays_as_itself(sparring, capsys, name):
    settings = f"game={name}", "matches=6", "environment.match_seconds=12"
    report = sparring("mode=export", *settings)
    assert f"exporting the champion that ships with {name}" in capsys.readouterr().out
    folder = Path(report["path"])
    assert folder.parent == Path.cwd() / "models" / name / "export"
    champion = champion_path(load_game(name).spec)
    weights, spec = folder / "model.safetensors", load_game(name).spec
    torch.testing.assert_close(
        *(load_policy(path, spec).state_dict() for path in (weights, champion)), rtol=0, atol=0
    )
    assert read_header(weights)["steps"] == read_header(champion)["steps"]
    assert f"What they mean in {name}" in check_export(report)
    first = np.load(folder / "sample.npz")["first"]
    assert first[0] and first[1:].any()
    again = sparring("mode=evaluate", f"team1={folder}", *settings)
    assert again["kills"] == report["kills"] > 0
    if name == "towerfall":
        assert python(EXAMPLES / "match.py", folder).startswith("the bot won")


@pytest.mark.slow
def test_an_mlp_replaces_only_an_export_and_is_an_opponent(sparring, capsys, monkeypatch):
    save_mlp("towerfall", weights := Path("a|b`<i>.safetensors"))
    export = "mode=export", f"team1={weights}", "export.folder=my bot", "matches=4"
    card = check_export(sparring(*export, "environment.max_ships=3"))
    assert card.lstrip().startswith("# `a_b_<i>.safetensors`: a bot for towerfall")
    before = {path: path.read_bytes() for path in Path("my bot").iterdir()}

    other = Mlp(load_game("towerfall").spec, ModelConfig(16, 2))
    other.actor.bias.data.fill_(1)
    wrong = onnx_graph.to_onnx(other)
    monkeypatch.setattr(onnx_graph, "to_onnx", lambda _: wrong)
    assert run([*TINY, *export]) == 1
    assert "was not exported: as ONNX, its output logits" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path("my bot").iterdir()} == before

    Path("my bot").rename("bot")
    sparring(
        *("train.run_rl=true", "train.rl.policy_type=mlp", "train.rl.opponents={bot:1}"),
        *("train.rl.steps=2000", "train.validation.every_steps=0", "train.evaluation.matches=2"),
    )
    [metrics] = Path("runs").glob("*/metrics.jsonl")
    assert "reward_vs_bot" in metrics.read_text()


@pytest.mark.slow
def test_nothing_private_is_exported_and_a_second_export_keeps_edits(sparring, capsys, tmp_path):
    private = ["live.url", "cluster.address", "logging.wandb_entity", "logging.wandb_project"]
    private += ["world_model.data", "train.rl.start", "train.validation.opponent", "serve.host"]
    config = asdict(load_config("config", [f"out={tmp_path}", "train.rl.gamma=0.75"]))
    for *sections, name in (key.split(".") for key in private):
        functools.reduce(dict.get, sections, config)[name] = "hush"
    config["environment"]["maps"] = ["hush.json"]
    rl = config["train"]["rl"]
    rl |= {"opponents": {"self": 1, "/hush/bot": 2}, "added_later": "hush"}
    rl["rewards"] |= {"preset": "hush", "presets": {"hush": {"kill": 3}}}
    save_mlp("towerfall", weights := tmp_path / "hush/bot.safetensors", json.dumps(config))
    export = "mode=export", f"export.folder={tmp_path / 'bot'}", "matches=2"
    sparring(*export, f"team1={weights}", f"team2={weights}")
    for path in Path("bot").iterdir():
        for secret in ("hush", str(tmp_path), sys.prefix, f"/{getpass.getuser()}/"):
            assert secret.encode() not in path.read_bytes()
    kept = json.loads(read_header(Path("bot/model.safetensors"))["config"])["train"]["rl"]
    assert (kept["gamma"], kept["opponents"]) == (0.75, {"self": 1, "other_1": 2})
    assert kept["rewards"]["weights"] == {"kill": 3}

    card = Path("bot/README.md")
    card.write_text(card.read_text().replace("tags:", "license: mit\ntags:") + "\nBy me.\n")
    Path("bot/LICENSE").write_text("mine")
    assert "keeps your edits" not in capsys.readouterr().out
    check_export(sparring(*export, "team1=champion"))
    assert "keeps your edits" in capsys.readouterr().out
    assert "\nlicense: mit\n" in card.read_text() and card.read_text().endswith("\nBy me.\n")
    assert "an MLP" not in card.read_text() and Path("bot/LICENSE").read_text() == "mine"


@pytest.mark.parametrize(
    ("file", "named", "team1"),
    [
        ("towerfall/export/run/model.safetensors", [], "champion"),
        ("dogfight/rl/run.safetensors", [], "champion"),
        ("dogfight/rl/run.safetensors", ["team1=most_recent_rl"], "most_recent_rl"),
        ("towerfall/rl/run.safetensors", [], "most_recent_rl"),
    ],
)
def test_the_champion_stands_in_only_until_a_bot_is_trained_or_named(tmp_path, file, named, team1):
    (path := tmp_path / "models" / file).parent.mkdir(parents=True)
    path.touch()
    assert load_config("config", ["mode=export", f"out={tmp_path}", *named]).team1 == team1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("mode=export team1=expert", "team1=expert is scripted"),
        ("mode=export team1=champion export.folder=bot", "has a README.md that no export wrote"),
        ("mode=export team1=champion export.folder=bot/README.md", "is a file"),
        ("mode=export team1=bot", "can only play"),
        ("mode=eval_wm eval_wm.model=bot", "can only play"),
        ("train.run_rl=true train.rl.start=bot/model.onnx", "can only play"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(sparring, capsys, arguments, cause):
    Path("bot").mkdir()
    for name in ("README.md", "model.onnx"):
        Path("bot", name).write_text("mine")
    assert run([*TINY, *arguments.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.read_text() for path in Path("bot").iterdir()] == ["mine", "mine"]


@pytest.mark.parametrize("name", ["towerfall", "dogfight"])
def test_a_games_notes_speak_of_every_feature_and_head(name):
    game = load_game(name)
    spec, notes = game.spec, (game.folder() / "model_card.md").read_text()
    words = "|".join(word.replace("*", ".+") for word in re.findall(r"`([a-z_*]+)`", notes))
    names = (*spec.token_features, *spec.edge_features, *spec.private_features)
    for each in (*names, *(head.name for head in spec.heads)):
        assert re.fullmatch(words, each)


def test_an_exported_config_can_be_exported_again(game):
    saved = json.dumps(asdict(load_config("config", ["train.rl.rewards.preset=dense"])))
    once = public_config(saved, game.spec)
    assert public_config(once, game.spec) == once and "pressure" in once
