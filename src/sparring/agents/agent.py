"""An agent by name: a scripted player, a generation, a level, the newest of a kind, or a file."""

from dataclasses import dataclass
from pathlib import Path

import torch

from sparring.agents.levels import LEVELS, level_path, levels_folder, newest_levels
from sparring.agents.most_recent import most_recent
from sparring.agents.onnx_agent import load_onnx
from sparring.agents.random_actor import RandomActor
from sparring.agents.registry import ID, Registry
from sparring.agents.standings import best_of
from sparring.core.files import user_path
from sparring.core.spaces import EnvSpec
from sparring.core.vec_env import EXPERT, EXTERNAL
from sparring.errors import SparringError
from sparring.games.registry import game_names, load_game
from sparring.model.networks.policy import Actor
from sparring.model.weights import ONNX_FILE, is_onnx, load_actor

PRETRAINED, FINE_TUNED = "world_model", "rl"
NEWEST = {
    "most_recent_bc": PRETRAINED,
    "most_recent_world_model": PRETRAINED,
    "most_recent_rl": FINE_TUNED,
}
MADE_BY = {PRETRAINED: "mode=train_wm", FINE_TUNED: "mode=train"}
BEST, CHAMPION, RANDOM = "best", "champion", "random"
NAMES = (RANDOM, *NEWEST, BEST, CHAMPION, *LEVELS)  # that every game has


@dataclass(frozen=True)
class Agent:
    name: str
    driver: int  # EXTERNAL for a neural agent
    policy: Actor | None = None
    weights: Path | None = None  # the file that it came from

    @property
    def label(self) -> str:
        """Short enough to stand over a player's head."""
        return Path(self.name).stem

    @property
    def source(self) -> str:
        """For a report, whose reader may open it: the weights file, or else the name."""
        return str(self.weights or self.name)


def scripted_agents(spec: EnvSpec) -> dict[str, Agent]:
    return {name: Agent(name, driver) for driver, name in enumerate(spec.scripted)}


def model_path(out: Path, game: str, stage: str, run: str) -> Path:
    return out / "models" / game / stage / f"{run}.safetensors"


def champion_path(spec: EnvSpec) -> Path:
    """In the game's own folder, so that a game in another package can ship one."""
    return load_game(spec.name).folder() / f"{CHAMPION}.safetensors"


def has_champion(spec: EnvSpec) -> bool:
    return spec.name in game_names() and champion_path(spec).is_file()


def has_trained(spec: EnvSpec, out: Path, stage: str = "*") -> bool:
    """Whether a stage or a league has left weights. An export's copy lies a folder deeper."""
    return any((out / "models" / spec.name).glob(f"{stage}/*.safetensors"))


def is_agent(name: str, spec: EnvSpec) -> bool:
    """Whether it is one of the names of agents, or a path. It may still fail to load."""
    known = (*spec.scripted, "scripted", *NAMES)
    is_path = user_path(name).exists() or Path(name).name != name
    return name.lower() in known or bool(ID.fullmatch(name.lower())) or is_path


def load_agent(
    name: str, spec: EnvSpec, out: Path, device: torch.device | str = "cpu", key: str = "agent"
) -> Agent:
    """`key` is the setting that gave the name, for error messages."""
    if scripted := scripted_agents(spec).get(
        EXPERT if name.lower() == "scripted" else name.lower()
    ):
        return scripted
    if name.lower() == RANDOM:
        return Agent(RANDOM, EXTERNAL, RandomActor(spec).to(device))
    path = find_weights(name, spec, out, key)
    policy = (load_onnx if is_onnx(path) else load_actor)(path, spec, device)
    return Agent(name_of(path, spec, out), EXTERNAL, policy, path)


def name_of(path: Path, spec: EnvSpec, out: Path) -> str:
    """What results call these weights: an id, a level, `champion`, or else the path."""
    if ID.fullmatch(path.stem) and path.resolve().parent == Registry(out, spec).folder.resolve():
        return path.stem
    if (
        path.stem == CHAMPION
        and has_champion(spec)
        and path.resolve() == champion_path(spec).resolve()
    ):
        return CHAMPION
    if path.stem in LEVELS and path.stem not in spec.scripted:
        folder = newest_levels(out, spec.name)
        if folder and path.resolve() == level_path(folder, path.stem).resolve():
            return path.stem
    return str(path)


def find_weights(name: str, spec: EnvSpec, out: Path, key: str) -> Path:
    try:
        found = _by_name(name.lower(), spec, out)
    except SparringError as error:
        raise SparringError(f"{key}={name}: {error}") from error
    if (path := found or user_path(name)).is_file():
        return path
    if found:
        raise SparringError(f"{key}={name}: its weights, {found}, are gone")
    if (path / ONNX_FILE).is_file():
        return path / ONNX_FILE
    aliases = ["scripted"] * (EXPERT in spec.scripted)
    known = ", ".join(dict.fromkeys((*spec.scripted, *aliases, *NAMES)))
    raise SparringError(
        f"{key}={name} is no agent and no file: use a weights file, an ONNX file, a folder with "
        f"{ONNX_FILE} in it, an id from mode=models, or one of {known}"
    )


def _by_name(name: str, spec: EnvSpec, out: Path) -> Path | None:
    registry = Registry(out, spec)
    if name in NEWEST:
        stage = NEWEST[name]
        folder = model_path(out, spec.name, stage, "").parent
        if newest := most_recent(folder, registry if stage == FINE_TUNED else None):
            return newest
        raise SparringError(f"there is no model in {folder}; make one with {MADE_BY[stage]}")
    if ID.fullmatch(name):
        return registry.path(name)
    if name == BEST:
        if best := best_of(registry):
            return registry.path(best.id)
        raise SparringError(
            f"there is no promoted generation in {registry.folder}; make one with mode=train"
        )
    if name in LEVELS:
        if made := newest_levels(out, spec.name):
            return level_path(made, name)
        if not user_path(name).exists():
            folder = levels_folder(out, spec.name)
            raise SparringError(f"there are no levels in {folder}; make them with mode=levels")
    if name == CHAMPION:
        if has_champion(spec):
            return champion_path(spec)
        place = f", which would be {champion_path(spec)}" if spec.name in game_names() else ""
        raise SparringError(f"{spec.name} ships no champion{place}; train a bot with mode=train")
    return None
