"""What a kit game changes in the default settings, beneath its own defaults.yaml."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sparring.agents.agent import PRETRAINED, has_trained
from sparring.config.changes import Settings
from sparring.core.files import user_path
from sparring.games.kit.game import KitGame

FROM_NOTHING = Path(__file__).with_name("from_nothing.yaml")
RECIPES = ("world_model", "scratch", "mlp")
# Whoever gives one of these has demonstrations to start from, and the MLP is never pretrained.
PRETRAINING = ("world_model.data", "collect.agent", "train.run_collect", "train.run_world_model")
NOT_IN_A_LEAGUE = ("train.rl.opponents", "train.rl.seats", "train.rl.patience")


def kit_defaults(game: KitGame, own: Settings, said: Sequence[Settings]) -> Any:
    """`own` are the game's changes. `said` are the user's, and have the mode and `out`."""
    found, chosen = OmegaConf.create(), OmegaConf.merge(own, *said)

    def given(key: str) -> Any:
        return OmegaConf.select(chosen, key, throw_on_resolution_failure=False)

    if not game.expert and not game.look:
        found = OmegaConf.create(FROM_NOTHING.read_text(encoding="utf-8"))
        tunes_only = given("train.run_rl") and has_trained(
            game.spec, user_path(given("out") or "."), PRETRAINED
        )
        if (
            any(map(given, PRETRAINING))
            or tunes_only
            or given("train.rl.start") == "most_recent_bc"
        ):
            del found.train.rl.policy_type
        seats = given("environment.max_ships")
        competes = game.has_winner(max(seats, 1) if isinstance(seats, int) else game.seats)
        if not competes or any(map(given, NOT_IN_A_LEAGUE)) or given("mode") != "train":
            del found.league.generations
    if game.rivals:
        OmegaConf.update(found, "train.evaluation.opponents", list(game.rivals))
        levels = [name for name in game.spec.scripted if name not in game.rivals]
        OmegaConf.update(found, "league.curriculum", levels)
    if not game.expert and (game.rivals or not game.look):
        for recipe in RECIPES:
            OmegaConf.update(found, f"train.rl.tuned.{recipe}.opponents", {"self": 1.0})
    return OmegaConf.to_container(OmegaConf.merge(found, own))
