import pickle
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from sparring.errors import SparringError
from sparring.games.interface import Observation
from sparring.games.transitions import Flights
from sparring.model.mlp import Mlp
from sparring.model.policy import ModelConfig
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


def test_format_1_gives_every_output_that_it_gave_when_it_was_written(game):
    fixtures = Path(__file__).parents[1] / "fixtures"
    model = load_policy(fixtures / "weights-format-1.safetensors", game.spec)
    then = load_file(fixtures / "weights-format-1-outputs.safetensors")
    observation = Observation._make(then[name] for name in Observation._fields)
    latents = model.step(observation, torch.ones(3, dtype=torch.bool), model.initial_memory(3, 2))
    joined, seats = model.dynamics.join(latents, then["actions"]), torch.zeros(3, dtype=torch.long)
    features = torch.rand(3, len(game.spec.projectile_features))
    features[:, :13] = then["flight_features"]
    players = model.dynamics.predict_players(
        joined, torch.rand(3, 2, len(game.spec.player_features))
    )
    flights = model.dynamics.predict_flights(
        joined, Flights(torch.arange(3), seats, seats, None, features)
    )
    now = (*model.heads(latents, observation.private), players[..., :9], flights)
    torch.testing.assert_close(now, [then[n] for n in ("logits", "values", "players", "flights")])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"game": "dogfight"}, "for the game dogfight, not towerfall"),
        ({"format_version": "3"}, "format_version 3.*upgrade"),
        ({"rules_version": "9"}, "rules_version 9"),
        ({"format": "pt"}, "not a Sparring weights file"),
        ({"policy_type": "mlp"}, "do not fit"),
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
