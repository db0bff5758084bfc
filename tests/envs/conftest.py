import pytest


@pytest.fixture
def small(maps):
    """Settings for towerfall matches of 50 decisions. `maps` orders such tests after compiling."""
    return {"match_seconds": 4, "generated_maps": 2}


@pytest.fixture
def duel():
    """Settings for dogfights that the game itself ends, and soon."""
    return {"max_ships": 2, "world_size": (256, 256), "opponent": "expert", "match_seconds": 30}
