"""Dogfight's sizes and names."""

from sparring.games.dogfight import observation, state, transitions
from sparring.games.dogfight.expert import SKILLS
from sparring.games.interface import GameSpec

SPEC = GameSpec(
    name="dogfight",
    rules_version=state.RULES_VERSION,
    public=True,
    decision_ticks=state.TICKS_PER_DECISION,
    decision_seconds=state.DECISION_SECONDS,
    heads=state.HEADS,
    scripted=tuple(SKILLS),
    player_fields=state.SHIP_FIELDS,
    projectile_fields=state.BULLET_FIELDS,
    token_features=observation.TOKEN_FEATURES,
    edge_features=observation.EDGE_FEATURES,
    seen_projectiles=observation.SEEN_BULLETS,
    player_features=transitions.SHIP_FEATURES,
    player_motion=transitions.SHIP_MOTION,
    player_events=transitions.SHIP_EVENTS,
    projectile_features=transitions.BULLET_FEATURES,
    projectile_motion=transitions.MOTION,
    projectile_events=transitions.BULLET_EVENTS,
    reward_terms=state.REWARD_TERMS,
)
