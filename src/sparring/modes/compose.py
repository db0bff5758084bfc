"""Turns a config's name and key=value overrides into a checked Config, through Hydra."""

import difflib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import sparring
from sparring.agents.agent import CHAMPION, champion_path, has_trained
from sparring.errors import SparringError, check_choice
from sparring.files import read_text, user_path
from sparring.games.interface import Game
from sparring.games.registry import load_game
from sparring.model.weights import POLICIES
from sparring.model.world_model import WorldModel
from sparring.modes.schema import SCRATCH, Config
from sparring.viewer.config import WORLD_MODEL

MAX_CONFIG_BYTES = 1 << 20
# Hydra's grammar would split these at a comma or a bracket, and refuses most of Unicode.
TEXT_KEYS = (
    "out",
    "report",
    "resume",
    "runs.stop",
    "traces",
    "team1",
    "team2",
    "play.model",
    "replay.export",
    "live.url",
    "live.save_maps",
    "serve.host",
    "serve.secret",
    "world_model.data",
    "eval_wm.model",
    "eval_wm.page",
    "train.rl.start",
    "ablation.opponent",
    "cluster.address",
    "models.show",
    "dashboard.page",
    "export.folder",
    "logging.wandb_project",
    "logging.wandb_entity",
)
TEXT_LIST_KEYS = (
    "environment.maps",
    "agents",
    "replay.file",
    "models.compare",
    "dashboard.runs",
    "serve.origins",
    *("bench.games", "bench.parts", "bench.matches", "bench.lanes", "bench.threads"),
)
LIST_ITEM = r"""\s*('[^']*'|"[^"]*"|[^,]*?)\s*(?:,|$)"""  # in quotes, it may hold a comma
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
# These take new keys.
OPEN_KEYS = r"train\.rl\.((tuned\.\w+\.)?opponents|rewards\.(presets|weights))"


def config_folder() -> Path:
    package = Path(sparring.__file__).parent
    in_wheel = package / "configs"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "configs"


def load_config(name: str, overrides: Sequence[str]) -> Config:
    """`name` is a config that ships with Sparring, or a YAML file of changes to the defaults."""
    store, folder = ConfigStore.instance(), config_folder()
    store.store(name="schema", node=Config)
    store.store(name="game_defaults", node={})
    given = [override.lstrip("+").partition("=")[0] for override in overrides]
    shipped = sorted(path.stem for path in folder.glob("*.yaml"))
    try:
        with initialize_config_dir(str(folder), version_base="1.3"):
            known, changes = list(_keys(_defaults())), {}
            if name not in shipped and Path(name).is_file():
                changes = _read_changes(Path(name), known)
                store.store(name="from_file", node=changes)
                name = "from_file"
            elif name.removesuffix(".yaml") not in shipped:
                raise SparringError(
                    f"--config-name {name} is no file, and not one of {', '.join(shipped)}"
                )
            prepared = [_prepare(override, known) for override in overrides]
            named = dict(override.lstrip("+").split("=", 1) for override in overrides)
            game_name = str(named.get("game", changes.get("game", default_game())))
            if not game_name.isalnum():  # quotes or a reference, which take Hydra's time to read
                game_name = compose(name, prepared).game.strip()
            game = load_game(game_name)
            store.store(name="game_defaults", node=_game_defaults(game, known))
            merged = compose(name, prepared)
            in_file = name == "from_file" and bool(compose(name).train.rl.opponents)
            whole_mix_given = in_file or MIX_KEY in given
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
        config = _resolved(merged, known)
    except (HydraException, OmegaConfBaseException) as error:
        raise SparringError(_explain(error)) from error
    assert isinstance(config, Config)
    config.train.rl.share_changes([key.removeprefix("train.rl.") for key in given], whole_mix_given)
    written = [] if "sized" in (changes.get("gpu") or ()) else list(_keys(changes))
    config.gpu.sized = [key for key in config.gpu.sized if key not in (*given, *written)]
    config.check(game)
    return config


def default_game() -> str:
    return str(_defaults()["game"])


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)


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


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else ():
        yield f"{prefix}{key}"
        yield from _keys(value, f"{prefix}{key}.")


def _check_key(key: str, known: list[str], source: str = "") -> None:
    if key not in known and not re.match(rf"({OPEN_KEYS})\.", key):
        close = difflib.get_close_matches(key, known, n=1)
        close += [each for each in known if each.endswith(f".{key}")]
        hint = f"did you mean {close[-1]}?" if close else "--cfg job lists them"
        raise SparringError(f"{source}{key} is not a setting: {hint}")


def _game_defaults(game: Game, known: list[str]) -> dict[str, Any]:
    source = f"the defaults of game={game.spec.name}"
    try:
        changes = game.defaults()
    except yaml.YAMLError as error:
        raise SparringError(f"{source} are not YAML: {error}") from error
    if not isinstance(changes, dict):
        raise SparringError(f"{source} must hold settings, as key: value")
    for key in _keys(changes):
        _check_key(key, known, f"{source}: ")
    return changes


def _read_changes(path: Path, known: list[str]) -> dict[str, Any]:
    try:
        changes = yaml.safe_load(read_text(path, MAX_CONFIG_BYTES)) or {}
    except yaml.YAMLError as error:
        raise SparringError(f"{path} is not YAML: {error}") from error
    if not isinstance(changes, dict):
        raise SparringError(f"{path} must hold settings, as key: value")
    defaults = changes.pop("defaults", ["config", "_self_"])
    if not isinstance(defaults, list) or not all(isinstance(item, str) for item in defaults):
        raise SparringError(f"{path}: defaults must list config names, as in [config_test, _self_]")
    if isinstance(changes.get("cluster"), str):
        changes["cluster"] = {"engine": changes["cluster"]}
    keys = list(_keys(changes))
    for key in keys:
        _check_key(key, known, f"{path}: ")
    if {"live.rooms", "world_model.warmup_updates", "train.rl.tuned.mlp.steps"} <= set(keys):
        _keep_as_it_ran(changes)
    return {"defaults": defaults, **changes}


def _keep_as_it_ran(saved: dict[str, Any]) -> None:
    """A run's saved config that predates a setting gets the value that then went without saying."""
    saved.setdefault("gpu", {"precision": "float32"})
    world_model, rl = saved["world_model"], saved["train"]["rl"]
    if "optimizer" not in world_model and "optimizer" not in rl:
        then = {"optimizer": "adam", "averaged_updates": 1, "threat_weight": 1, "two_step": False}
        saved["world_model"], rl["optimizer"] = then | world_model, "adam"


def _prepare(override: str, known: list[str]) -> str:
    key, equals, value = override.lstrip("+").partition("=")
    if not equals:
        raise SparringError(f"{override!r} is not key=value, as in mode=evaluate")
    _check_key(key, known)
    key = "cluster.engine" if key == "cluster" else key
    bracketed = value.strip().startswith("[") and value.strip().endswith("]")
    if (key in TEXT_LIST_KEYS and value != "null") or (key == "world_model.data" and bracketed):
        items = re.findall(LIST_ITEM, value.strip()[1:-1] if bracketed else value)
        value = f"[{','.join(_quoted(item) for item in items if item)}]"
    elif key in TEXT_KEYS and value != "null":
        value = _quoted(value)
    return f"{'++' if re.match(OPEN_KEYS, key) else ''}{key}={value}"


def _quoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def _explain(error: BaseException) -> str:
    """Hydra says which override failed, and its cause says why."""
    cause = error.__cause__ or error.__context__
    inner = cause if isinstance(cause, OmegaConfBaseException) else error
    where = getattr(inner, "full_key", None) or getattr(error, "override", None)
    return f"{where or 'the configuration'}: {str(inner).strip().splitlines()[0]}"
