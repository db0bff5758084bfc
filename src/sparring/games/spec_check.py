"""Refuses a spec that networks and files could not be built from."""

import re

from sparring.core.spaces import Continuous, Head
from sparring.errors import SparringError, check_range
from sparring.games.spec import MOTION, GameSpec

NAME = r"[a-z0-9][a-z0-9_-]*"  # such names become folders and settings
MAX_CHOICES = 256  # a data set holds an action in a byte
MAX_BOUND = 10**6


def check_spec(spec: GameSpec) -> None:
    if not isinstance(spec, GameSpec):
        raise SparringError("its spec is not a GameSpec")
    heads = spec.heads
    check_heads(heads)
    for key, names in (vars(spec) | {"heads": tuple(head.name for head in heads)}).items():
        if key.endswith(("heads", "scripted", "fields", "features", "motion", "events", "terms")):
            _check_names(key, names)
    for name in (spec.name, *spec.scripted, *spec.reward_terms):
        if not re.fullmatch(NAME, name):
            raise SparringError(f"the name {name!r} may hold only a-z, 0-9, _ and -")
    if {"self", "scripted"} & set(spec.scripted):
        raise SparringError("no scripted level may be called self or scripted")
    if not spec.token_features:
        raise SparringError("token_features must name one or more")
    if spec.edge_features[:2] != ("present", "distance"):
        raise SparringError("edge_features must begin with present, distance")
    if spec.has_transitions and not spec.has_positions:
        raise SparringError(f"with transitions, player_fields must begin with {', '.join(MOTION)}")
    check_range("decision_seconds", spec.decision_seconds, 0.001, 60)
    check_count("decision_ticks", spec.decision_ticks, 1, 1000)
    check_count("rules_version", spec.rules_version, 1, 10**6)
    check_count("seen_projectiles", spec.seen_projectiles, 0, 1000)


def check_heads(heads: tuple[Head | Continuous, ...]) -> None:
    if not (heads and isinstance(heads, tuple)) or {*map(type, heads)} - {Head, Continuous}:
        raise SparringError("heads must be a tuple of one Head or more")
    for head in heads:
        check_count(f"the size of the head {head.name}", head.size, 1, MAX_CHOICES)
        if isinstance(head, Continuous) and not -MAX_BOUND <= head.low < head.high <= MAX_BOUND:
            raise SparringError(f"the head {head.name} needs low below high, within {MAX_BOUND:,}")
        if head.only_when is not None:
            other, value = head.only_when
            known = other in range(len(heads)) and isinstance(heads[other], Head)
            if not known or value not in range(heads[other].size):
                raise SparringError(f"only_when of the head {head.name} names no head's choice")


def _check_names(key: str, names: object) -> None:
    if not isinstance(names, tuple) or not all(isinstance(name, str) for name in names):
        raise SparringError(f"{key} must be a tuple of names")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SparringError(f"{key} has {repeated[0]} twice")


def check_count(key: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or not low <= value <= high:
        raise SparringError(f"{key} is {value!r}: use a whole number from {low} to {high:,}")
