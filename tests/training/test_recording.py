from dataclasses import replace

from sparring.core.vec_env import SimulatorConfig
from sparring.games.registry import load_game
from sparring.training.collect.collection import SkillConfig
from sparring.training.collect.recording import record_windows


def test_windows_avoid_the_ends_of_matches_that_end_early():
    game = load_game("dogfight")
    small = replace(game.default_environment(), max_ships=2, world_size=[300, 300])
    maps = game.maps(small, 0, held_out=True)
    rows = record_windows(game, small, maps, SimulatorConfig(100, 1), SkillConfig(1, 1), 40)
    whole_M = ~rows["first"][:, 1:].any(dim=1)
    assert whole_M.sum() >= 90
    health_MRS = rows["players"][whole_M][..., game.spec.player_fields.index("health")]
    assert (health_MRS > 0).all() and (health_MRS.diff(dim=1) <= 0).all()
