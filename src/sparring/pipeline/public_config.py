"""What may be published of a run's config: how the bot was trained, not where or by whom."""

import json
from typing import Any

from sparring.agents.agent import CHAMPION
from sparring.agents.registry import ID
from sparring.core.spaces import EnvSpec

# Of these sections, the numbers and booleans are kept. Text may be a path, a host or an account.
SECTIONS = (
    *("environment", "collect", "collect.small", "collect.massive", "collect.skill"),
    *("world_model", "world_model.scheduler", "train.rl", "train.rl.rewards"),
    *("league", "league.shares", "league.exploiters"),
)
# These are kept too. Each is checked against a list of names, of Sparring's or of the game's.
CHOICES = (
    *("mode", "seed", "world_model.size", "world_model.optimizer"),
    *("world_model.scheduler.type", "train.rl.policy_type", "train.rl.optimizer"),
    *("train.rl.rewards.weights", "league.selection", "league.curriculum"),
)


def public_config(saved: str, spec: EnvSpec) -> str:
    """From JSON to JSON."""
    config = json.loads(saved)
    public = _kept(config, "")
    if "game" in config:  # which may have been given as a path
        public["game"] = spec.name
    rl = config.get("train", {}).get("rl", {})
    if "opponents" in rl:
        public["train"]["rl"]["opponents"] = _opponents(rl["opponents"], spec)
    # A preset's name is the user's, so its weights stand for it. An export's config has none left.
    if "preset" in (rewards := rl.get("rewards", {})):
        weights = rewards["presets"][rewards["preset"]] | rewards["weights"]
        public["train"]["rl"]["rewards"]["weights"] = weights
    return json.dumps(public)


def _kept(section: dict[str, Any], path: str) -> dict[str, Any]:
    kept = {}
    for name, value in section.items():
        key = f"{path}.{name}".removeprefix(".")
        if key in CHOICES or (path in SECTIONS and _is_numeric(value)):
            kept[name] = value
        elif isinstance(value, dict) and any(f"{each}.".startswith(f"{key}.") for each in SECTIONS):
            kept[name] = _kept(value, key)
    return kept


def _is_numeric(value: object) -> bool:
    items = value if isinstance(value, list) and value else [value]
    return all(isinstance(item, int | float) for item in items)


def _opponents(shares: dict[str, float], spec: EnvSpec) -> dict[str, float]:
    known = ("self", "scripted", CHAMPION, *spec.scripted)
    return {
        name if name.lower() in known or ID.fullmatch(name) else f"other_{place}": share
        for place, (name, share) in enumerate(shares.items())
    }
