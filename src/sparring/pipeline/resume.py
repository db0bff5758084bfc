"""Which run `resume` means, and whether a config would give that run's result."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sparring.agents.agent import FINE_TUNED, PRETRAINED, model_path
from sparring.config.schema import Config
from sparring.data.layout import data_path
from sparring.errors import SparringError
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.run_state import find_run, run_folders, saved_config

# Every setting counts towards the result unless it is listed, so that a new one errs on that side.
NEVER_COUNT = (
    *("resume", "out", "report", "name", "group", "smoke_test"),
    *("checkpoints", "logging", "live", "serve"),
    *("human_player", "play", "replay", "collect.render_mode"),
    *("train.validation", "train.evaluation"),
    *("team1", "team2", "agents", "matches", "traces"),
    *("eval_wm", "ablation", "runs", "clean", "models", "dashboard", "export", "bench"),
    *("device", "gpu", "cluster"),  # what they resolved to is compared in their place
    *("train.rl.tuned", "train.rl.recipe"),  # and here, the settings that they gave
)
STAGE_FLAGS = ("train.run_collect", "train.run_world_model", "train.run_rl")
MODEL_SIZE = ("world_model.size", "world_model.width", "world_model.blocks")
JUDGING = ("train.evaluation", "train.validation.opponent", "live.url", "live.rooms")


def run_to_resume(config: Config, out: Path) -> Path | None:
    """The newest run with these settings, or else the newest of this mode and game."""
    if isinstance(config.resume, str):
        return find_run(out, config.resume, "resume")
    newest = None
    for folder in run_folders(out):
        saved = saved_config(folder) if Checkpoints(folder).paths() else {}
        if (saved.get("mode"), saved.get("game")) == (config.mode, config.game):
            if not differences(saved, config):
                return folder
            newest = newest or folder
    return newest


def check_same_result(
    name: str, saved: Mapping[str, Any], config: Config, devices: tuple[str, str]
) -> None:
    """`devices` are the kind that the run was on, and the kind that it would be on now."""
    found = differences(saved, config)
    if devices[0] != devices[1]:
        found.append(f"device was {devices[0]} and is now {devices[1]}")
    if found:
        raise SparringError(
            f"cannot resume {name}, since its result would change: {'; '.join(found)}. "
            "Give it the same settings, or leave out resume to start a new run"
        )


def judging(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What decides a training run's closing results, and may differ when it is resumed."""
    flat = dict(_flattened(settings))
    live = bool(flat.get("train.validation.every_steps"))
    return {key: flat[key] for key in flat if _under(key, *(JUDGING if live else JUDGING[:1]))}


def products_of(out: Path, game: str, run: str, stages: Collection[str]) -> dict[str, Path]:
    """Where the report's paths lead now, since `out` may have moved. The run's result is last."""
    stage = FINE_TUNED if "ppo" in stages else PRETRAINED
    return {
        "path": data_path(out, run),
        "run": out / "runs" / run,
        "weights": model_path(out, game, stage, run),
    }


def differences(saved: Mapping[str, Any], config: Config) -> list[str]:
    then, now = dict(_flattened(saved)), dict(_flattened(asdict(config)))
    keys = [key for key in now | then if then.get(key) != now.get(key) and _counts(key, config)]
    if config.mode == "train" and _stages(then) == _stages(now):
        keys = [key for key in keys if key not in STAGE_FLAGS]
    found = [f"{key} was {_shown(then, key)} and is now {_shown(now, key)}" for key in keys]
    # A mix of opponents is dealt to the matches in the order in which it is written.
    mixes = [[key for key in each if _under(key, "train.rl.opponents")] for each in (then, now)]
    if not found and mixes[0] != mixes[1] and _counts("train.rl.opponents", config):
        before, after = (",".join(key.rpartition(".")[2] for key in mix) for mix in mixes)
        found.append(f"train.rl.opponents was in the order {before} and is now {after}")
    return found


def _counts(key: str, config: Config) -> bool:
    collecting, pretraining, tuning = config.stages()
    small = config.mode == "collect"
    # The first entry that covers the key decides.
    rules = (
        ((*NEVER_COUNT, *config.gpu.sized), False),
        (STAGE_FLAGS, config.mode == "train"),
        (("collect.small",), collecting and small),
        (("collect.massive",), collecting and not small),
        (("collect",), collecting),
        (MODEL_SIZE, pretraining or tuning),
        (("world_model",), pretraining),
        (("environment", "train.rl.gamma"), collecting or tuning),
        (("train", "league"), tuning),
    )
    return next((counts for names, counts in rules if _under(key, *names)), True)


def _under(key: str, *names: str) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def _stages(settings: Mapping[str, Any]) -> list[bool]:
    flags = [settings.get(key) for key in STAGE_FLAGS]
    return [bool(flag) if any(flags) else flag is None for flag in flags]


def _flattened(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", list(value) if isinstance(value, tuple) else value


def _shown(settings: Mapping[str, Any], key: str) -> str:
    if key not in settings:
        return "not set"
    value = settings[key]
    return value if isinstance(value, str) else json.dumps(value, default=str)
