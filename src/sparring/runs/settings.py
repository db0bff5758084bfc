"""A saved config, as YAML and as dotted keys, and which of them have a say in a run's result."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

Settings = dict[str, Any]  # by dotted key

TRAINING_MODES = ("train", "train_wm")
COLLECTING_MODES = ("collect", "collect_massive")
STAGE_FLAGS = ("train.run_collect", "train.run_world_model", "train.run_rl")
POLICY_TYPE, SHARED_PASS = "train.rl.policy_type", "world_model.shared_pass"
NETWORK = (POLICY_TYPE, SHARED_PASS, "world_model.size", "world_model.width", "world_model.blocks")
OPPONENTS, RECIPE, RECIPES = "train.rl.opponents", "train.rl.recipe", "train.rl.tuned"
PRESETS, SOURCE, IMAGINATION = "train.rl.rewards.presets", "train.rl.source", "train.imagination"
RATE, SCALE_RATE = "train.rl.learning_rate", "train.rl.scale_rate"
# Their keys are the user's own, so one that is missing is a choice. Each is one setting.
OPEN_MAPPING = re.compile(
    r".*\.(opponents|rewards\.(weights|presets\.[^.]+))|environment\.options|sweep\.space"
)
# Every setting counts towards the result unless it is listed, so that a new one errs on that side.
NEVER_COUNT = (
    *("resume", "out", "report", "name", "group", "smoke_test", "python_rules"),
    *("checkpoints", "logging", "live", "serve"),
    *("human_player", "play", "replay", "collect.render_mode", "environment.timeout_seconds"),
    *("train.validation", "train.evaluation"),
    *("team1", "team2", "agents", "matches", "traces"),
    *("eval_wm", "ablation", "runs", "clean", "models", "dashboard", "export", "bench", "sweep"),
    *("device", "cpu", "gpu", "cluster"),  # what they resolved to is compared in their place
    *(RECIPES, RECIPE),  # and here, the settings that they gave
)
PLAYERS = ("team1", "team2", "agents", "matches")
UNTAGGED = "?"  # YAML's tag of a node that has none


class Stages(NamedTuple):
    collecting: bool
    pretraining: bool
    tuning: bool  # by PPO


def flattened(node: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in node.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and not OPEN_MAPPING.fullmatch(key):
            flat |= flattened(value, f"{key}.")
        else:
            flat[key] = list(value) if isinstance(value, tuple) else value
    return flat


def under(key: str, *names: str) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def stages(settings: Settings) -> Stages:
    mode, flags = settings.get("mode", "train"), [settings.get(key) for key in STAGE_FLAGS]
    if mode == "train":
        return Stages(*(bool(flag) if any(flags) else flag is None for flag in flags))
    every = mode == "ablation"
    return Stages(every or mode in COLLECTING_MODES, every or mode == "train_wm", every)


def counts(key: str, settings: Settings) -> bool:
    """Whether `key` can change the result of a run with these settings."""
    mode = settings.get("mode", "train")
    collecting, pretraining, tuning = stages(settings)
    plays = mode not in (*TRAINING_MODES, *COLLECTING_MODES)
    # The first entry that covers the key decides.
    rules = (
        ((str(mode), *PLAYERS) if plays else (), True),
        (NEVER_COUNT, False),
        (STAGE_FLAGS, mode == "train"),
        (("collect.small",), collecting and mode == "collect"),
        (("collect.massive",), collecting and mode != "collect"),
        (("collect",), collecting),
        (NETWORK, pretraining or tuning),
        (("world_model",), pretraining),
        (("environment",), collecting or tuning or plays),
        (("train.rl.gamma",), collecting or tuning),
        ((f"{PRESETS}.{settings.get('train.rl.rewards.preset')}",), tuning),
        ((PRESETS,), False),
        ((SCALE_RATE,), tuning and settings.get(POLICY_TYPE) == "world_model"),
        ((IMAGINATION,), tuning and settings.get(SOURCE) != "real"),
        (("train", "league.generations"), tuning),
        (("league.exploiters.step_share",), tuning),
        (("league.exploiters",), tuning and bool(settings.get("league.exploiters.step_share"))),
        (("league",), tuning and settings.get("league.generations") != 0),
    )
    return next((verdict for names, verdict in rules if under(key, *names)), True)


def spelt(value: Any) -> str:
    """As on the command line."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{spelt(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{','.join(map(spelt, value))}]"
    # A game's default of 60 and a given 60.0 are one value.
    return value if isinstance(value, str) else json.dumps(value, default=str).removesuffix(".0")


class _Dumper(yaml.SafeDumper):
    """Tags as !!str the text that a config's reader would take for a reference or a slip."""

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and ("${" in value or not value.isprintable()):
            return UNTAGGED
        return super().resolve(kind, value, implicit)

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def write_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
