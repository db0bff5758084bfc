"""Which run `resume` means, and whether a config would give that run's result.

A config is nested, as a run saves it.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from sparring.agents.agent import FINE_TUNED, PRETRAINED, model_path
from sparring.data.layout import data_path
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.run_state import find_runs, run_folders, saved_config
from sparring.runs.settings import (
    IMAGINATION,
    OPPONENTS,
    SHARED_PASS,
    SOURCE,
    STAGE_FLAGS,
    Settings,
    counts,
    flattened,
    spelt,
    stages,
    under,
)

IF_SET = ("live.bots", "train.validation.match_seconds")
JUDGING = ("train.evaluation", "train.validation.opponent", "live.url", "live.rooms", *IF_SET)
# What runs did before a key existed. They did as any other new key does when it is off or empty.
BEFORE_THE_KEY = {SHARED_PASS: True, SOURCE: "auto"}


def run_to_resume(config: Mapping[str, Any], out: Path) -> Path | None:
    """Of the runs that may be meant, the newest with these settings, or else the newest.

    `resume=true` takes none that has another name or group, and one that lacks the name only if
    its settings are these.
    """
    asked = isinstance(config["resume"], str)
    folders = find_runs(out, config["resume"], "resume") if asked else run_folders(out)
    newest = nameless = None
    for folder in folders:
        saved = saved_config(folder) if Checkpoints(folder).paths() else {}
        if any(saved.get(key) != config[key] for key in ("mode", "game")):
            continue
        labels = [(config[key], saved.get(key)) for key in ("name", "group")]
        others = [] if asked else [theirs for ours, theirs in labels if ours and ours != theirs]
        same = not differences(saved, config)
        if not others:
            if same:
                return folder
            newest = newest or folder
        elif same and not any(others):
            nameless = nameless or folder
    return newest or nameless or (folders[0] if asked else None)


def judging(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What decides a training run's closing results, and may differ when it is resumed."""
    flat = {key: value for key, value in flattened(settings).items() if value or key not in IF_SET}
    flat.pop("train.evaluation.seconds", None)  # which only lowers `matches`
    live = bool(flat.get("train.validation.every_steps"))
    return {key: flat[key] for key in flat if under(key, *(JUDGING if live else JUDGING[:1]))}


def products_of(out: Path, game: str, run: str, done: Collection[str]) -> dict[str, Path]:
    """Where the report's paths lead now, since `out` may have moved. The run's result is last."""
    stage = FINE_TUNED if "ppo" in done else PRETRAINED
    return {
        "path": data_path(out, run),
        "run": out / "runs" / run,
        "weights": model_path(out, game, stage, run),
    }


def differences(saved: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
    then, now = BEFORE_THE_KEY | flattened(saved), flattened(config)
    exempt = (*now["gpu.sized"], *(STAGE_FLAGS if stages(then) == stages(now) else ()))
    return [
        f"{key} was {spelt(then.get(key, 'not set'))} and is now {spelt(now.get(key, 'not set'))}"
        for key in now | then
        if _changed(key, then, now) and key not in exempt and counts(key, now)
    ]


def _changed(key: str, then: Settings, now: Settings) -> bool:
    if key not in then:
        return bool(now[key]) and not under(key, IMAGINATION)
    if key == SHARED_PASS and now[key] is None:  # which leaves it to the run
        return False
    if key == OPPONENTS:  # they are dealt to the matches in the order in which they are written
        return spelt(then[key]) != spelt(now[key])
    return bool(then[key] != now.get(key))
