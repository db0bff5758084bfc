"""Towerfall's sizes and names."""

from sparring.games.interface import GameSpec
from sparring.games.towerfall import observation, state, surroundings, transitions
from sparring.games.towerfall.controller import HEADS
from sparring.games.towerfall.score import REWARD_TERMS
from sparring.games.towerfall.seats import SCRIPTED

SPEC = GameSpec(
    name="towerfall",
    rules_version=state.RULES_VERSION,
    public=True,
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
    player_features=surroundings.PLAYER_FEATURES,
    player_motion=transitions.MOTION,
    player_events=transitions.PLAYER_EVENTS,
    projectile_features=transitions.ARROW_FEATURES,
    projectile_motion=transitions.MOTION,
    projectile_events=transitions.ARROW_EVENTS,
    reward_terms=REWARD_TERMS,
)
