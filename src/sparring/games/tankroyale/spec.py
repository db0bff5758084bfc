"""Tank Royale's sizes and names."""

from sparring.core.spaces import Head
from sparring.games.interface import GameSpec
from sparring.games.tankroyale import state
from sparring.games.tankroyale.bot import controls, senses
from sparring.games.tankroyale.scripted import LEVELS

# A snapshot is for drawing, so its y is down, its speeds are a second's, and a heading is a vector.
TANK_FIELDS = (
    *("x", "y", "vx", "vy", "heading_x", "heading_y", "gun_x", "gun_y", "radar_x", "radar_y"),
    *("sweep", "energy", "alive", "team"),
)
SHELL_FIELDS = ("x", "y", "vx", "vy", "power", "owner")
SHELLS_PER_SEAT = 8  # in a snapshot. The rules keep any number.

# `damage`, `hurt` and `spent` are energy, `score` is points, and the others are counts.
REWARD_TERMS = ("score", "damage", "hurt", "spent", "shot", "hit", "friendly_hit", "wall", "death")

SPEC = GameSpec(
    name="tankroyale",
    rules_version=state.RULES_VERSION,
    sees_players=False,
    keeps_points=True,
    decision_ticks=controls.DECISION_TURNS,
    decision_seconds=controls.DECISION_TURNS / state.TURNS_A_SECOND,
    heads=tuple(map(Head, controls.HEAD_NAMES, controls.HEAD_SIZES)),
    scripted=LEVELS,
    player_fields=TANK_FIELDS,
    projectile_fields=SHELL_FIELDS,
    private_fields=senses.FEATURES,
    token_features=("alive",),
    edge_features=("present", "distance"),
    private_features=senses.FEATURES,
    reward_terms=REWARD_TERMS,
)
