"""Every game as a Gymnasium and a PettingZoo environment. See docs/environments.md.

Importing this registers them with Gymnasium, and loads no game.
"""

import re
from typing import TYPE_CHECKING, Any

from sparring.core.extras import require_extra
from sparring.games.registry import game_names
from sparring.games.spec_check import NAME

if TYPE_CHECKING:
    from sparring.envs.parallel import ParallelMatch

__all__ = ["parallel_env"]


def parallel_env(game: str, **settings: Any) -> "ParallelMatch":
    """One match of a game, as a PettingZoo parallel environment."""
    from sparring.envs.parallel import ParallelMatch

    return ParallelMatch(game, **settings)


def _register() -> None:
    require_extra("envs", "sparring.envs")
    import gymnasium

    for name in game_names():
        if re.fullmatch(NAME, name):  # no other can load, and Gymnasium would refuse it here
            gymnasium.register(
                f"sparring/{name.capitalize()}-v0",
                entry_point="sparring.envs.single:SingleMatch",
                vector_entry_point="sparring.envs.vector:VectorMatches",
                kwargs={"game": name},
            )
    gymnasium.register(
        "sparring/Bot2-v0",
        entry_point="sparring.envs.bot2:TowerfallEnv",
        vector_entry_point="sparring.envs.bot2:VectorizedTowerfallEnv",
    )


_register()
