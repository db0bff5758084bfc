"""Turns a config's name and overrides into a checked Config, through Hydra."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sparring.config.changes import Override, Reader, Settings, keys
from sparring.config.following import follow
from sparring.config.kit_defaults import kit_defaults
from sparring.config.schema import LISTING_MODES, Config
from sparring.config.spelling import read_yaml
from sparring.core.files import user_path
from sparring.core.source import Source
from sparring.errors import SparringError
from sparring.games.kit.game import KitGame
from sparring.model.weights import read_header
from sparring.runs.run_state import CONFIG, STATUS
from sparring.runs.settings import OPPONENTS, SCALE_RATE, write_yaml
from sparring.sources.outside import Hosting
from sparring.sources.registry import AnyGame, godot_folder, load_source, source_of
from sparring.sources.stored import StoredSource


class Job(NamedTuple):
    """What one run is to do."""

    config: Config
    source: Source
    command: tuple[str, Sequence[Override]]  # that made it


def config_folder() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "configs"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "configs"


def load_config(name: str, overrides: Sequence[Override]) -> Config:
    return load_job(name, overrides).config


def load_job(name: str, overrides: Sequence[Override], game: AnyGame | None = None) -> Job:
    """`name` is a config that ships with Sparring, or a YAML file of changes to the defaults.

    `game` takes the place of the one that they name.
    """
    shipped, from_file = _shipped(), _is_users_file(name)
    if not from_file and name.removesuffix(".yaml") not in shipped:
        raise SparringError(f"--config-name {name} is no file, and not one of {', '.join(shipped)}")
    changes = _read_changes(Path(name)) if from_file else {}
    read = [reader().override(override) for override in overrides]
    given, typed = [key for named, _ in read for key in named], [change for _, change in read]
    with _hydra() as store:
        primary = "from_file" if from_file else name
        store.store(name="from_file", node=changes)
        top = {key: value for each in (_defaults(), changes, *typed) for key, value in each.items()}
        hosting, said = Hosting(), {*given, *keys(changes)}
        # Only then, since composing takes Hydra's time.
        hosted = tuple(f"environment.{key}" for key in vars(hosting))
        if "${" in top["game"] or any(key.startswith(hosted) for key in said):
            early = _changed(compose(primary), typed)
            found = OmegaConf.to_container(early.environment, resolve=True)
            assert isinstance(found, dict)
            top["game"], hosting = early.game, Hosting(**{key: found[key] for key in vars(hosting)})
            hosting.check()
        if game is None:
            source = _find_source(top["game"], top["mode"], user_path(top["out"]), hosting)
        else:
            source = source_of(game, hosting)
        own = _game_defaults(source)
        if isinstance(source, KitGame):
            leading = {key: top[key] for key in ("mode", "out")}
            own = kit_defaults(source, own, [leading, changes, *typed])
        store.store(name="game_defaults", node=own)
        merged = compose(primary)
        whole_mix_given = (
            bool(OmegaConf.select(merged, OPPONENTS) and changes) or OPPONENTS in given
        )
        merged = _changed(merged, [*typed, {"game": source.name}])
        follow(merged, source, given, [*given, *keys(changes)], list(keys(own)))
        config = _resolved(merged)
    assert isinstance(config, Config)
    config.train.rl.share_changes([key.removeprefix("train.rl.") for key in given], whole_mix_given)
    if config.train.rl.scale_rate is None and _rate_is_chosen(
        given, {*keys(changes)}, {*keys(own)}
    ):
        config.train.rl.scale_rate = False
    written = [] if "sized" in (changes.get("gpu") or ()) else list(keys(changes))
    config.gpu.sized = [key for key in config.gpu.sized if key not in (*given, *written)]
    config.check(source)
    return Job(config, source, (name, overrides))


def given_keys(command: tuple[str, Sequence[Override]]) -> set[str]:
    """Those of the overrides, and of the user's file."""
    name, overrides = command
    typed = (key for override in overrides for key in reader().override(override)[0])
    return {*typed, *keys(_read_changes(Path(name)) if _is_users_file(name) else {})}


@functools.cache
def reader() -> Reader:
    return Reader(_defaults())


def default_game() -> str:
    return str(_defaults()["game"])


def to_yaml(config: Config) -> str:
    return write_yaml(asdict(config))


def _rate_is_chosen(typed: list[str], written: set[str], games_own: set[str]) -> bool:
    """Whether PPO's learning rate was given for this size of model, by the user or by the game."""
    said = [*typed, *(() if SCALE_RATE in written else written)]  # a run's own file has every key
    sizes = {"world_model.size", "world_model.width"}
    if sizes & games_own and not sizes & {*typed, *written}:
        said += games_own
    return any(key.startswith("train.rl.") and key.endswith(".learning_rate") for key in said)


def _shipped() -> list[str]:
    return sorted(path.stem for path in config_folder().glob("*.yaml"))


def _is_users_file(name: str) -> bool:
    return name not in _shipped() and Path(name).is_file()


@contextmanager
def _hydra() -> Iterator[ConfigStore]:
    """Hydra's state is global, and the program that calls Sparring may have its own in it."""
    store, shared = ConfigStore.instance(), GlobalHydra.instance()
    stored, outer, shared.hydra = dict(store.repo), shared.hydra, None
    try:
        store.store(name="schema", node=Config)
        store.store(name="game_defaults", node={})
        with initialize_config_dir(str(config_folder()), version_base="1.3"):
            yield store
    except (HydraException, OmegaConfBaseException) as error:
        raise SparringError(_explain(error)) from error
    finally:
        store.repo, GlobalHydra.instance().hydra = stored, outer


def _find_source(name: str, mode: str, out: Path, hosting: Hosting) -> Source:
    """What was trained on a function or an object can still be listed, under its folder's name."""
    if mode in LISTING_MODES and (folder := godot_folder(name)):  # with no need to start it
        return StoredSource(folder, "", name=name)
    try:
        return load_source(name, hosting)
    except SparringError:
        trained = (out / "models" / name).glob("*/*.safetensors")
        if mode not in LISTING_MODES or not (weights := max(trained, default=None)):
            raise
        return StoredSource(name, "", int(read_header(weights).get("rules_version", 1)))


def _changed(merged: DictConfig, changes: list[Settings]) -> DictConfig:
    OmegaConf.set_struct(merged, False)  # the keys are checked, and some mappings take new ones
    merged.merge_with(*changes)
    return merged


def _resolved(merged: DictConfig) -> object:
    try:
        return OmegaConf.to_object(merged)
    except OmegaConfBaseException:
        for key in reader().known:  # one at a time, so that a failed ${reference} names its key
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


def _game_defaults(game: Source) -> Settings:
    path = game.folder() / "defaults.yaml"
    root = read_yaml(path, str(path)) if path.is_file() else None
    return reader().file(root, {}) if root else {}


def _read_changes(path: Path) -> Settings:
    of_a_run = path.name == CONFIG and path.with_name(STATUS).is_file()
    root = read_yaml(path, str(path), resolved=of_a_run)
    if of_a_run and not root:
        raise SparringError(f"{path} is empty, so it no longer holds its run's settings")
    changes = reader().file(root, {"defaults": list[str]}) if root else {}
    return {"defaults": ["config", "_self_"], **changes}


def _explain(error: BaseException) -> str:
    """Hydra says which override failed, and its cause says why."""
    cause = error.__cause__ or error.__context__
    inner = cause if isinstance(cause, OmegaConfBaseException) else error
    where = getattr(inner, "full_key", None) or getattr(error, "override", None)
    return f"{where or 'the configuration'}: {str(inner).strip().splitlines()[0]}"
