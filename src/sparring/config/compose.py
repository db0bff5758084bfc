"""Turns a config's name and key=value overrides into a checked Config, through Hydra."""

import functools
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import sparring
from sparring.agents.agent import CHAMPION, champion_path, has_trained
from sparring.config.changes import Reader, Settings, keys
from sparring.config.schema import SCRATCH, Config
from sparring.config.spelling import read_yaml, write_yaml
from sparring.core.files import user_path
from sparring.errors import SparringError, check_choice
from sparring.games.interface import Game
from sparring.games.registry import load_game
from sparring.model.networks.world_model import WorldModel
from sparring.model.weights import POLICIES
from sparring.runs.run_state import CONFIG, STATUS
from sparring.viewer.config import WORLD_MODEL

NAME_KEYS = (  # in any case
    "mode",
    "game",
    "device",
    "world_model.size",
    "world_model.scheduler.type",
    "world_model.optimizer",
    "train.rl.policy_type",
    "train.rl.recipe",
    "train.rl.rewards.preset",
    "league.selection",
    "play.physics",
    "gpu.precision",
    "cluster.engine",
    "logging.wandb_mode",
)
MIX_KEY = "train.rl.opponents"


def config_folder() -> Path:
    package = Path(sparring.__file__).parent
    in_wheel = package / "configs"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "configs"


def load_config(name: str, overrides: Sequence[str]) -> Config:
    """`name` is a config that ships with Sparring, or a YAML file of changes to the defaults."""
    store, folder = ConfigStore.instance(), config_folder()
    store.store(name="schema", node=Config)
    store.store(name="game_defaults", node={})
    shipped = sorted(path.stem for path in folder.glob("*.yaml"))
    reader, changes = Reader(_defaults()), {}
    try:
        if name not in shipped and Path(name).is_file():
            changes = _read_changes(Path(name), reader)
            store.store(name="from_file", node=changes)
            name = "from_file"
        elif name.removesuffix(".yaml") not in shipped:
            raise SparringError(
                f"--config-name {name} is no file, and not one of {', '.join(shipped)}"
            )
        read = [reader.override(override) for override in overrides]
        given, typed = [key for named, _ in read for key in named], [change for _, change in read]
        with initialize_config_dir(str(folder), version_base="1.3"):
            *_, game_name = (
                each["game"] for each in (_defaults(), changes, *typed) if "game" in each
            )
            if "${" in game_name:  # only then, since composing takes Hydra's time
                game_name = _changed(compose(name), typed).game
            game = load_game(game_name.strip())
            store.store(name="game_defaults", node=_game_defaults(game, reader))
            merged = compose(name)
        whole_mix_given = bool(OmegaConf.select(merged, MIX_KEY) and changes) or MIX_KEY in given
        merged = _changed(merged, typed)
        for key in NAME_KEYS:
            OmegaConf.update(merged, key, OmegaConf.select(merged, key).strip().lower())
        if merged.mode == "play":
            _seat_the_champion(merged, game, [*given, *changes])
        elif merged.mode == "export":
            _export_the_champion(merged, game, [*given, *changes])
        # Other defaults are looked up under this one.
        check_choice("train.rl.policy_type", merged.train.rl.policy_type, POLICIES)
        if merged.train.rl.recipe == "auto":
            merged.train.rl.recipe = _recipe(merged.train.rl, given)
        check_choice("train.rl.recipe", merged.train.rl.recipe, ("auto", *merged.train.rl.tuned))
        config = _resolved(merged, reader.known)
    except (HydraException, OmegaConfBaseException) as error:
        raise SparringError(_explain(error)) from error
    assert isinstance(config, Config)
    config.train.rl.share_changes([key.removeprefix("train.rl.") for key in given], whole_mix_given)
    written = [] if "sized" in (changes.get("gpu") or ()) else list(keys(changes))
    config.gpu.sized = [key for key in config.gpu.sized if key not in (*given, *written)]
    config.check(game)
    return config


def default_game() -> str:
    return str(_defaults()["game"])


def to_yaml(config: Config) -> str:
    return write_yaml(asdict(config))


def _changed(merged: DictConfig, changes: list[Settings]) -> DictConfig:
    OmegaConf.set_struct(merged, False)  # the keys are checked, and some mappings take new ones
    merged.merge_with(*changes)
    return merged


def _seat_the_champion(merged: DictConfig, game: Game, given: list[str]) -> None:
    """mode=play needs no training: a team that is not named is what the game ships."""
    shipped = CHAMPION if champion_path(game.spec).is_file() else "expert"
    if "team1" not in given:
        merged.team1 = shipped
    if "team2" not in given and (merged.human_player or merged.play.physics == WORLD_MODEL):
        merged.team2 = shipped


def _export_the_champion(merged: DictConfig, game: Game, given: list[str]) -> None:
    """Unless the user has named a bot, or trained one."""
    has_own = "team1" in given or has_trained(game.spec, user_path(merged.out))
    if not has_own and champion_path(game.spec).is_file():
        merged.team1 = CHAMPION


def _recipe(rl: DictConfig, given: list[str]) -> str:
    """Whoever tunes the recipe named for the policy's type means to use it, from any start."""
    tuned = any(key.startswith(f"train.rl.tuned.{rl.policy_type}.") for key in given)
    from_scratch = (rl.policy_type, rl.start) == (WorldModel.kind, SCRATCH)
    return SCRATCH if from_scratch and not tuned else str(rl.policy_type)


def _resolved(merged: DictConfig, known: list[str]) -> object:
    try:
        return OmegaConf.to_object(merged)
    except OmegaConfBaseException:
        for key in known:  # one at a time, so that a failed ${reference} names its key
            try:
                OmegaConf.select(merged, key)
            except OmegaConfBaseException as error:
                raise SparringError(f"{key}: {str(error).splitlines()[0]}") from error
        raise


@functools.cache
def _defaults() -> dict[str, Any]:
    """config.yaml has every setting, and Hydra would take far longer to list them."""
    written: dict[str, Any] = yaml.safe_load((config_folder() / "config.yaml").read_bytes())
    del written["defaults"]
    return written


def _game_defaults(game: Game, reader: Reader) -> Settings:
    path, source = game.folder() / "defaults.yaml", f"the defaults of game={game.spec.name}"
    root = read_yaml(path, source) if path.is_file() else None
    if root and not root.is_mapping() and not root.is_null():
        raise SparringError(f"{source} must hold settings, as key: value")
    return reader.file(root, {}) if root else {}


def _read_changes(path: Path, reader: Reader) -> Settings:
    of_a_run = path.name == CONFIG and path.with_name(STATUS).is_file()
    root = read_yaml(path, str(path), resolved=of_a_run)
    if of_a_run and not root:
        raise SparringError(f"{path} is empty, so it no longer holds its run's settings")
    changes = reader.file(root, {"defaults": list[str]}) if root else {}
    return {"defaults": ["config", "_self_"], **changes}


def _explain(error: BaseException) -> str:
    """Hydra says which override failed, and its cause says why."""
    cause = error.__cause__ or error.__context__
    inner = cause if isinstance(cause, OmegaConfBaseException) else error
    where = getattr(inner, "full_key", None) or getattr(error, "override", None)
    return f"{where or 'the configuration'}: {str(inner).strip().splitlines()[0]}"
