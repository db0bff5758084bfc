import numpy as np
import pytest
import torch

from sparring.agents.encodings import (
    combination_count,
    combinations,
    flat_features,
    flat_observation,
)
from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT, GameObservation
from sparring.games.registry import load_game


@pytest.mark.parametrize("game", ["towerfall", "dogfight"])
def test_a_flat_observation_holds_what_its_names_say(game):
    spec, rng = load_game(game).spec, torch.Generator().manual_seed(0)
    seen = GameObservation.zeros(spec, 2, 4, torch.device("cpu"))
    for part in seen[:3]:
        part.uniform_(1, 2, generator=rng)
    seen.edges[1, 2, 3, EDGE_DISTANCE] = 0.5
    seen.edges[1, 2, 0, [EDGE_PRESENT, EDGE_DISTANCE]] = 0  # nearer, but not there
    flat = dict(zip(flat_features(spec), flat_observation(seen)[1, 2].tolist(), strict=True))
    for part, names, expected in (
        ("own", spec.token_features, seen.tokens[1, 2]),
        ("nearest", spec.token_features, seen.tokens[1, 3]),
        ("to_nearest", spec.edge_features, seen.edges[1, 2, 3]),
        ("to_projectile_1", spec.edge_features, seen.edges[1, 2, 5]),
        ("private", spec.private_features, seen.private[1, 2]),
    ):
        assert [flat[f"{part}.{name}"] for name in names] == expected.tolist()


def test_a_discrete_action_unravels_as_in_numpy():
    spec = load_game("dogfight").spec
    expected = np.unravel_index(np.arange(combination_count(spec)), (3, 7, 2))
    assert combinations(spec).t().tolist() == np.array(expected).tolist()
