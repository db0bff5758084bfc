import pytest

from sparring.agents.agent import champion_path, load_agent
from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.evaluation.matches import play_matches
from sparring.games.registry import load_game


@pytest.mark.parametrize(
    "name", ["towerfall", "dogfight", pytest.param("tankroyale", marks=pytest.mark.slow)]
)
def test_the_shipped_champion_is_small_and_beats_the_expert(name, maps, tmp_path):
    """It would not, if the observations came to mean something else."""
    game = load_game(name)
    assert champion_path(game.spec).stat().st_size < 2_000_000
    environment = game.default_environment()
    maps = maps if name == "towerfall" else game.maps(environment, 0, True)
    teams = tuple(load_agent(agent, game.spec, tmp_path) for agent in ("champion", "expert"))
    results = finish(
        play_matches(EnvFactory(game, environment, maps), teams, SimulatorConfig(16, 0))
    )
    assert sum(result.result > 0 for result in results) >= 12
