import pickle
import random
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from sparring.agents.agent import champion_path
from sparring.errors import SparringError
from sparring.games.registry import load_game
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.weights import load_policy, save_policy


@pytest.fixture
def path(tmp_path, model, provenance):
    save_policy(model, tmp_path / "bot.safetensors", provenance, steps=5)
    return tmp_path / "bot.safetensors"


def header(path):
    with safe_open(path, framework="pt") as file:
        return file.metadata()


def test_both_kinds_of_policy_come_back_whole(game, model, path, provenance):
    for policy in (model, Mlp(game.spec, ModelConfig(48, 3))):
        save_policy(policy, path, provenance, steps=5)
        loaded = load_policy(path, game.spec)
        assert (type(loaded), loaded.config) == (type(policy), policy.config)
        torch.testing.assert_close(loaded.state_dict(), policy.state_dict(), atol=0, rtol=0)
    assert {"format_version": "2", "game": "towerfall", "seed": "7"}.items() <= header(path).items()


def test_a_header_tells_how_its_seats_are_run(game, path, provenance):
    """The release reads version 2 alone, and knows only a shared pass."""
    assert "shared_pass" not in header(path)["model"]
    fog = replace(game.spec, public=False)
    assert load_policy(path, fog).config.shared_pass
    save_policy(Mlp(fog, ModelConfig(16, 1)), path, provenance, steps=5)
    assert header(path)["format_version"] == "3"
    assert not load_policy(path, game.spec).config.shared_pass


def test_any_change_to_a_file_is_refused(game, path):
    whole, rng = path.read_bytes(), random.Random(0)
    tensors_start = 8 + int.from_bytes(whole[:8], "little")
    for at in (whole.index(b'"steps":"5"') + 9, *rng.sample(range(tensors_start, len(whole)), 20)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(SparringError, match=r"bot\.safetensors is damaged"):
            load_policy(path, game.spec)


@pytest.mark.parametrize("name", ["towerfall", "dogfight"])
def test_zeroed_blocks_are_refused_in_a_file_with_no_checksum(name, tmp_path):
    spec, path, rng = load_game(name).spec, tmp_path / "bot.safetensors", random.Random(0)
    unchecked = {key: text for key, text in header(champion_path(spec)).items() if key != "sha256"}
    save_file(load_file(champion_path(spec)), path, unchecked)
    whole = path.read_bytes()
    for at in rng.sample(range(1 << 15, len(whole) - (1 << 14), 4096), 10):
        path.write_bytes(whole[:at] + bytes(1 << 14) + whole[at + (1 << 14) :])
        with pytest.raises(SparringError, match="has been zeroed"):
            load_policy(path, spec)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"game": "dogfight"}, "for the game dogfight, not towerfall"),
        ({"format_version": "4"}, "format_version 4.*upgrade"),
        ({"format_version": "1"}, "format_version 1.*no release wrote"),
        ({"rules_version": "9"}, "rules_version 9"),
        ({"format": "pt"}, "not a Sparring weights file"),
        ({"policy_type": "mlp"}, "do not fit"),
        ({"policy_type": "lstm"}, "needs the network lstm: install"),
        ({"model": "{"}, "do not fit"),
        ({"model": '{"width": 1000000, "blocks": 2}'}, "width=1000000 is out of range"),
        ({"inputs_and_outputs": "{}"}, "other features"),
    ],
)
def test_weights_for_something_else_are_refused(game, path, change, cause):
    other = path.with_name("other.safetensors")
    save_file(load_file(path), other, header(path) | change)
    with pytest.raises(SparringError, match=rf"other\.safetensors.*{cause}"):
        load_policy(other, game.spec)


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b"", pickle.dumps])
def test_a_broken_file_is_refused(game, path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SparringError, match=r"bot\.safetensors is not a whole safetensors file"):
        load_policy(path, game.spec)


def test_nan_is_neither_written_nor_read(game, model, path, provenance):
    good = path.read_bytes()
    model.norm.bias.data[0] = torch.nan
    with pytest.raises(SparringError, match="NaN"):
        save_policy(model, path, provenance, steps=6)
    assert path.read_bytes() == good
    save_file(model.state_dict(), path, header(path))
    with pytest.raises(SparringError, match=r"norm\.bias holds NaN"):
        load_policy(path, game.spec)
