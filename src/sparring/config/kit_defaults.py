"""What a kit game changes in the default settings, beneath its own defaults.yaml."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from sparring.agents.agent import PRETRAINED, has_trained
from sparring.config.changes import Settings
from sparring.core.files import user_path
from sparring.games.kit.game import KitGame

FROM_NOTHING = Path(__file__).with_name("from_nothing.yaml")
RECIPES = ("world_model", "scratch", "mlp")
# Whoever gives one of these has demonstrations to start from, and the MLP is never pretrained.
PRETRAINING = ("world_model.data", "collect.agent", "train.run_collect", "train.run_world_model")
NOT_IN_A_LEAGUE = ("train.rl.opponents", "train.rl.seats", "train.rl.patience")
# A board's moves must stay varied for self-play to meet them, and noise on a stick only blurs it.
BOARD_ENTROPY, STICK_ENTROPY, BUTTON_ENTROPY = 0.12, 0.004, 0.02
BOARD_LAYERS = 4
# The decisions in which a league judges a pairing, and the fewest and most matches that they make.
JUDGING, FEWEST, MOST = 60_000, 200, 1000


def kit_defaults(game: KitGame, own: Settings, said: Sequence[Settings]) -> Any:
    """`own` are the game's changes. `said` are the user's, and have the mode and `out`."""
    found, chosen = OmegaConf.create(), OmegaConf.merge(own, *said)
    if not (game.expert or game.look):
        found = _from_nothing(
            game, lambda key: OmegaConf.select(chosen, key, throw_on_resolution_failure=False)
        )
    if game.rivals:
        levels = [name for name in game.spec.scripted if name not in game.rivals]
        OmegaConf.update(found, "league.curriculum", levels)
        OmegaConf.update(found, "train.evaluation.opponents", list(game.rivals))
    if not game.expert and (game.rivals or not game.look):
        for recipe in RECIPES:
            OmegaConf.update(found, f"train.rl.tuned.{recipe}.opponents", {"self": 1.0})
    return OmegaConf.to_container(OmegaConf.merge(found, own))


def _from_nothing(game: KitGame, given: Callable[[str], Any]) -> DictConfig:
    found, spec = OmegaConf.create(FROM_NOTHING.read_text(encoding="utf-8")), game.spec
    assert isinstance(found, DictConfig)
    unhindered = STICK_ENTROPY if spec.action_dtype.is_floating_point else BUTTON_ENTROPY
    found.train.rl.tuned.mlp.entropy_weight = BOARD_ENTROPY if spec.has_legal else unhindered
    if spec.has_legal:
        found.train.rl.mlp_layers = BOARD_LAYERS
    decisions = max(1, game.match_decisions(game.default_environment()))
    found.league.matches = min(max(JUDGING // decisions, FEWEST), MOST)

    out, start = user_path(given("out") or "."), given("train.rl.start")
    carries_on = given("train.run_rl") and not start and has_trained(spec, out, PRETRAINED)
    if any(map(given, PRETRAINING)) or carries_on or start == "most_recent_bc":
        del found.train.rl.policy_type

    seats = given("environment.max_ships")
    competes = game.has_winner(max(seats, 1) if isinstance(seats, int) else game.seats)
    imagines = given("train.rl.source") not in (None, "real")
    if given("mode") != "train" or not competes or imagines or any(map(given, NOT_IN_A_LEAGUE)):
        del found.league.generations
    return found
