"""An agent by name: a scripted player, the newest model of a kind, or a weights file."""

from dataclasses import dataclass
from pathlib import Path

import torch

from sparring.errors import SparringError
from sparring.files import user_path
from sparring.games.interface import EXTERNAL, GameSpec
from sparring.model.policy import Policy
from sparring.model.weights import load_policy

PRETRAINED, FINE_TUNED = "world_model", "rl"
NEWEST = {
    "most_recent_bc": PRETRAINED,
    "most_recent_world_model": PRETRAINED,
    "most_recent_rl": FINE_TUNED,
}
MADE_BY = {PRETRAINED: "mode=train_wm", FINE_TUNED: "mode=train"}


@dataclass(frozen=True)
class Agent:
    name: str
    driver: int  # EXTERNAL for a neural agent
    policy: Policy | None = None


def model_path(out: Path, game: str, stage: str, run: str) -> Path:
    return out / "models" / game / stage / f"{run}.safetensors"


def load_agent(
    name: str, spec: GameSpec, out: Path, device: torch.device | str = "cpu", key: str = "agent"
) -> Agent:
    """`key` is the setting that gave the name, for error messages."""
    scripted = "expert" if name.lower() == "scripted" else name.lower()
    if scripted in spec.scripted:
        return Agent(scripted, spec.scripted.index(scripted))
    path = find_weights(name, spec, out, key)
    return Agent(str(path), EXTERNAL, load_policy(path, spec, device))


def find_weights(name: str, spec: GameSpec, out: Path, key: str) -> Path:
    if stage := NEWEST.get(name.lower()):
        pattern = model_path(out, spec.name, stage, "*")
        if found := list(pattern.parent.glob(pattern.name)):
            return max(found)  # a run's name begins with its time
        raise SparringError(
            f"{key}={name}: there is no model in {pattern.parent}; make one with {MADE_BY[stage]}"
        )
    if (path := user_path(name)).is_file():
        return path
    known = ", ".join((*spec.scripted, "scripted", *NEWEST))
    raise SparringError(
        f"{key}={name} is no agent and no file: use a weights file or one of {known}"
    )
