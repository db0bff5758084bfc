"""What a second export does to a folder that its user has worked in."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from sparring.analysis.card_revision import NOTICE
from sparring.analysis.model_card import Measured, model_card, model_config
from sparring.errors import SparringError
from sparring.evaluation.parity import Parity
from sparring.evaluation.results import MatchResult, summarize
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.pipeline.export_folder import ExportFolder

RELEASED = Path(__file__).parents[1] / "fixtures/released-card"


@pytest.fixture
def export(tmp_path, game, environment):
    def export(wins, weights=None):
        """Writes an export with this score, and returns its card as a new folder would have it."""
        policy, weights = Mlp(game.spec, ModelConfig(16 * wins, 1)), str(weights or wins)
        summary = summarize([MatchResult(1, 1, 0)] * wins + [MatchResult(-1, 0, 1)])
        parity = Parity(steps=9, resets=1, differences={"logits": 1e-6 * wins}, sample={})
        measured = Measured("expert", environment, "maps", 0, summary, parity, wins, weights)
        card = model_card(f"bot{weights}", policy, game, measured)
        files = dict.fromkeys(("model.onnx", "model.safetensors", "sample.npz"), weights.encode())
        files |= ExportFolder(tmp_path, "towerfall").describe(model_config(policy), card, files)
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        return card.text

    return export


@pytest.fixture(params=["released", "current"])
def card(request, tmp_path, export):
    """Of 4 wins."""
    if request.param == "released":
        shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    else:
        export(4)
    return tmp_path / "README.md"


def edit(card, change):
    card.write_text(change(card.read_text()))


def test_a_card_that_nobody_edited_is_replaced(card, export):
    assert export(2) == card.read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_edits_stay_where_they_were_and_the_figures_are_the_new_ones(card, export, encoding):
    def change(text):
        text = text.replace("\n---\n", "\nlicense: mit\n---\n").replace(
            "80 ms.", "80 ms. Très bon."
        )
        return text.replace("## Results\n", "## How it did\n\nMine.\n") + "\n## Thanks\n"

    card.write_text(change(card.read_text()), encoding, newline="\r\n")
    for wins in (2, 3):
        assert change(export(wins)).replace("\n", "\r\n").encode() == card.read_bytes()


def test_figures_that_were_written_by_hand_are_kept_and_flagged(card, export):
    edit(card, lambda text: text + "\nIt beat me in 90% of our games.\n")
    fresh = export(2)
    assert (
        card.read_text().replace(f"{NOTICE}\n\n", "")
        == fresh + "\nIt beat me in 90% of our games.\n"
    )
    assert card.read_text().count(NOTICE) == 1


def test_an_edited_result_stays_under_a_note_and_the_new_one_is_added(card, export):
    edit(card, lambda text: text.replace("| 4 wins,", "| four wins,"))
    export(2), export(3)
    text = card.read_text()
    assert text.count(NOTICE) == 1 and "| four wins," in text and "| 2 wins," not in text
    assert "| 3 wins," in text.partition("## The current weights")[2]


def test_the_same_weights_need_no_note(tmp_path, export):
    export(4)
    (tmp_path / "README.md").write_text("All mine: 80% wins.")
    export(2, weights=4)
    assert (tmp_path / "README.md").read_text() == "All mine: 80% wins."


def test_the_index_may_be_laid_out_anew_but_one_that_was_changed_is_refused(card, export):
    export(1)
    _, front, body = card.read_text().split("---\n", 2)
    card.write_text(f"---\n{yaml.safe_dump(yaml.safe_load(front), indent=4)}---\n{body}")
    fresh = export(2)
    assert next(yaml.safe_load_all(card.read_text())) == next(yaml.safe_load_all(fresh))
    edit(card, lambda text: text.replace("type: kill_share", "type: my_own"))
    with pytest.raises(SparringError, match="its model-index was changed"):
        export(3)


def test_an_edited_card_of_another_game_is_refused(card, tmp_path):
    edit(card, lambda text: text + "Mine.")
    with pytest.raises(SparringError, match="another game's bot"):
        ExportFolder(tmp_path, "dogfight")


@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors", "sample.npz", "config.json"])
def test_any_other_file_that_was_changed_is_refused(tmp_path, export, name):
    export(4)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config))  # its layout does not count
    export(3)
    (tmp_path / name).write_text(json.dumps(config | {"mine": 1}))
    with pytest.raises(SparringError, match=f"{name} that was changed"):
        export(2)
