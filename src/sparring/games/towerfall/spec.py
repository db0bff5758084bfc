"""Towerfall's sizes and names."""

from sparring.games.interface import GameSpec
from sparring.games.towerfall import changes, observation, state
from sparring.games.towerfall.controller import HEADS
from sparring.games.towerfall.seats import SCRIPTED

SPEC = GameSpec(
    name="towerfall",
    rules_version=state.RULES_VERSION,
    decision_ticks=state.TICKS_PER_DECISION,
    decision_seconds=state.DECISION_SECONDS,
    heads=HEADS,
    scripted=SCRIPTED,
    player_fields=state.PLAYER_FIELDS,
    projectile_fields=state.ARROW_FIELDS,
    private_fields=state.PRIVATE_FIELDS,
    token_features=observation.TOKEN_FEATURES,
    edge_features=observation.EDGE_FEATURES,
    private_features=observation.PRIVATE_FEATURES,
    seen_projectiles=observation.SEEN_ARROWS,
    player_motion=changes.MOTION,
    player_events=changes.PLAYER_EVENTS,
    projectile_features=changes.ARROW_FEATURES,
    projectile_motion=changes.MOTION,
    projectile_events=changes.ARROW_EVENTS,
)
