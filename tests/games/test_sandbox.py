import re
from pathlib import Path

import pytest

from sparring.contract.trial import Trial, require_equal, visible
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.games.registry import load_game
from sparring.kernels.debugging import as_python
from sparring.testing import Sandbox

pytestmark = pytest.mark.usefixtures("plugins")
ROOT = Path(__file__).parents[2]


def test_the_manuals_test_passes():
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/debugging.md").read_text(), re.S)
    exec(code, found := {})
    found["test_whoever_leaves_the_ring_loses"]()


def test_a_view_follows_the_match_and_actions_must_fit():
    box = Sandbox(load_game("sumo"), seats=3)
    box.match.players[:, :2] = [[0, 0], [300, 400], [0, 100]]
    assert box.view(0).edges[:, 1].tolist() == [0, 2.5, 0.5]
    with pytest.raises(SparringError, match="give 3 rows of 2"):
        box.tick([[0, 0], [0]])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sumo", "dodgeball"])
def test_python_plays_the_kernels_matches_bit_for_bit(name):
    trial, few = Trial(game := load_game(name), game.default_environment()), SimulatorConfig(6, 1)
    with as_python():
        plain = visible(trial.play(few))
    require_equal(plain, visible(trial.play(few)), "in Python")
