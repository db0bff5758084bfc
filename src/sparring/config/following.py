"""The defaults that follow from the game, and from other settings."""

from collections.abc import Collection

from omegaconf import DictConfig, OmegaConf

from sparring.agents.agent import (
    CHAMPION,
    FINE_TUNED,
    PRETRAINED,
    RANDOM,
    has_champion,
    has_trained,
)
from sparring.config.stages import SCRATCH
from sparring.core.files import user_path
from sparring.core.source import Source
from sparring.core.spaces import EnvSpec
from sparring.core.vec_env import EXPERT
from sparring.errors import SparringError, check_choice
from sparring.live.interface import SERVER_BOT, has_wire, load_wire
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.registry import find_network
from sparring.model.networks.world_model import WorldModel
from sparring.runs.settings import COLLECTING_MODES, STAGE_FLAGS, stages
from sparring.sources.outside import OutsideSource
from sparring.sources.registry import has_name
from sparring.sources.stored import StoredSource
from sparring.training.imagination.config import AUTO
from sparring.training.ppo.config import GAME, SELF
from sparring.viewer.config import WORLD_MODEL

# Recordings of one player are few, so they are read often, and more of them is held out.
CLONING = {"world_model.epochs": 20, "world_model.validation_share": 0.15, "world_model.lanes": 16}
ON_A_SERVER = {
    "device": "cpu",
    "train.real_steps": 450_000,
    "train.rl.epochs": 3,
    "train.rl.learning_rate": 0.002,
    "train.rl.target_kl": 0.04,
    "train.validation.opponent": SERVER_BOT,
    "train.validation.every_steps": 10**12,  # training is live play already
}
LEAST_GAMMA, HORIZONS_AN_EPISODE = 0.9, 2


def follow(
    merged: DictConfig,
    source: Source,
    typed: Collection[str],
    given: Collection[str],
    games_own: Collection[str],
) -> None:
    """`typed` are the keys of the overrides, and `given` those and the keys of the user's file."""
    if bots := merged.live.bots:
        _meet_guests(merged, len(bots), given)
    spec, rl, seats = source.spec, merged.train.rl, merged.environment.max_ships
    _train_on_server(merged, source, given)
    if "train.evaluation.matches" in typed and "train.evaluation.seconds" not in given:
        merged.train.evaluation.seconds = None
    rival = EXPERT if EXPERT in spec.scripted else (RANDOM, *spec.scripted)[-1]
    if rival != EXPERT:
        _replace_the_expert(merged, spec, rival, {*given, *games_own})
        if merged.mode == "train" and not merged.collect.agent:
            _skip_demonstrations(merged, spec)
    if not source.has_winner(max(1, seats or source.default_environment().max_ships)):
        _play_alone(merged, source.name, typed, given)
    if merged.mode == "play":  # which needs no training: a team is what the game ships
        shipped = CHAMPION if has_champion(spec) else rival
        if "team1" not in given and not (
            source.is_outside and has_trained(spec, user_path(merged.out), FINE_TUNED)
        ):
            merged.team1 = shipped
        if "team2" not in given and (merged.human_player or merged.play.physics == WORLD_MODEL):
            merged.team2 = shipped
    elif merged.mode == "export" and has_champion(spec):
        has_own = "team1" in given or has_trained(spec, user_path(merged.out))
        merged.team1 = merged.team1 if has_own else CHAMPION
    if "world_model.size" in given:
        for key in {"world_model.width", "world_model.blocks"}.intersection(games_own) - {*given}:
            OmegaConf.update(merged, key, None)
    _watch(merged, source)
    if merged.world_model.clone:
        for key, value in CLONING.items():
            if key not in given:
                OmegaConf.update(merged, key, value)
    _host(merged, source, given)
    # A run's own config.yaml has every key, and its patience says whether `steps` is a budget.
    budgets = typed if "train.rl.patience" in given and rl.patience else given
    if merged.league.generations or merged.train.real_steps or _has_steps(budgets):
        if "train.rl.patience" in typed and rl.patience:
            raise SparringError(
                "train.rl.patience is for a run with no budget: leave it out, or else "
                "train.rl.steps, train.real_steps and league.generations"
            )
        rl.patience = 0
    find_network(rl.policy_type)
    if rl.recipe == "auto":
        rl.recipe = _recipe(rl, typed)
    check_choice("train.rl.recipe", rl.recipe, ("auto", *rl.tuned))


def _train_on_server(merged: DictConfig, source: Source, given: Collection[str]) -> None:
    """With neither the simulator nor its expert. It is a setting, since it changes the result."""
    train, rl = merged.train, merged.train.rl
    if rl.on_server is None:
        asked = rl.source.lower() != AUTO and merged.mode == "train" and not source.is_outside
        rl.on_server = True if asked and merged.live.url else None
    if not rl.on_server or merged.mode != "train":
        return
    if not merged.live.url:
        raise SparringError("train.rl.on_server needs live.url")
    if merged.league.generations or rl.seats or train.run_collect:
        raise SparringError(
            "training on a server is plain PPO, with no league, train.rl.seats or collection"
        )
    if "train.rl.rewards.preset" not in given:
        rl.rewards.preset = "sparse"
    if rl.rewards.preset != "sparse" or rl.rewards.weights.keys() - {GAME}:
        raise SparringError("a server tells no reward terms: leave out train.rl.rewards")
    train.run_collect = False
    if not merged.world_model.data:
        train.run_world_model, rl.start = train.run_world_model or False, rl.start or SCRATCH
    defaults = ON_A_SERVER | {"train.rl.matches": merged.live.rooms}
    if _has_steps(given) or "train.rl.patience" in given:
        del defaults["train.real_steps"]
    for key, value in defaults.items():
        if key not in given:
            OmegaConf.update(merged, key, value, merge=False)
    for recipe in rl.tuned.values():
        recipe.opponents = {SERVER_BOT: 1.0}
        recipe.minibatches = min(recipe.minibatches, rl.matches)


def _watch(merged: DictConfig, source: Source) -> None:
    """It is a setting so that a recording and a simulation never resume one another."""
    name, asked = source.name, merged.collect.watch
    if not (asked or (asked is None and merged.mode in COLLECTING_MODES)):
        return
    if merged.live.url and has_name(source) and has_wire(name) and load_wire(name).can_watch:
        merged.collect.watch = True
    elif asked:
        raise SparringError("collect.watch needs live.url, and a game whose server has observers")


def _meet_guests(merged: DictConfig, count: int, given: Collection[str]) -> None:
    """`live.bots` are the server's own bots, and a series against them has a seat for each."""
    key = "team2" if merged.mode == "validate" else "train.validation.opponent"
    if key in given and OmegaConf.select(merged, key) != SERVER_BOT:
        raise SparringError(f"live.bots takes the place of {key}: give one of them")
    OmegaConf.update(merged, key, SERVER_BOT)
    if merged.mode == "validate":
        merged.environment.max_ships = merged.environment.max_ships or 1 + count


def _has_steps(given: Collection[str]) -> bool:
    return any(key.startswith("train.rl.") and key.endswith(".steps") for key in given)


def _host(merged: DictConfig, source: Source, given: Collection[str]) -> None:
    """`environment.copies` is PPO's number of matches, in any game."""
    environment, rl, own = merged.environment, merged.train.rl, "train.rl.matches" in given
    if own and environment.copies not in (None, rl.matches):
        raise SparringError("environment.copies and train.rl.matches are the same thing: give one")
    if not isinstance(source, OutsideSource):
        for key in ("options", "workers", "teams"):
            if environment[key] not in (None, {}) and not isinstance(source, StoredSource):
                raise SparringError(f"game={source.name} has no environment.{key} to set")
        rl.matches = environment.copies or rl.matches
        return
    rl.matches = rl.matches if own else source.copies
    if rl.matches % source.copy_unit:
        raise SparringError(
            f"each process of game={source.name} has {source.copy_unit} agents, so "
            f"{rl.matches} copies cannot be played: give a multiple of that"
        )
    if "train.rl.gamma" not in given:
        # Values that reach far past the time limit are guesses on guesses, which drown the rewards.
        limit = environment.match_seconds or source.default_environment().match_seconds
        rl.gamma = min(rl.gamma, max(LEAST_GAMMA, 1 - HORIZONS_AN_EPISODE / max(1, limit)))
    if "train.rl.minibatches" not in given:
        for recipe in rl.tuned.values():
            recipe.minibatches = min(recipe.minibatches, rl.matches)


def _replace_the_expert(
    merged: DictConfig, spec: EnvSpec, rival: str, said: Collection[str]
) -> None:
    """Wherever only Sparring's own defaults name it. PPO meets every scripted level instead."""
    for key in ("team2", "train.validation.opponent", "ablation.opponent"):
        if key not in said:
            OmegaConf.update(merged, key, rival)
    if "train.evaluation.opponents" not in said:
        merged.train.evaluation.opponents = [rival]
    for name, recipe in merged.train.rl.tuned.items():
        if f"train.rl.tuned.{name}.opponents.{EXPERT}" not in said:
            share = recipe.opponents.pop(EXPERT)
            levels = {level: share / len(spec.scripted) for level in spec.scripted}
            if f"train.rl.tuned.{name}.opponents" not in said:
                recipe.opponents.update(levels)


def _skip_demonstrations(merged: DictConfig, spec: EnvSpec) -> None:
    """With nobody to give any, no stage that needs them runs unless it is asked for."""
    train, flags = merged.train, {key: OmegaConf.select(merged, key) for key in STAGE_FLAGS}
    collecting, pretraining, tuning = stages(flags)
    pretrained = pretraining or has_trained(spec, user_path(merged.out), PRETRAINED)
    if collecting and tuning and train.run_collect is None:
        train.run_collect, pretrained = False, pretraining and bool(merged.world_model.data)
        train.run_world_model = None if pretrained else False
    if not (pretrained or train.rl.start):
        train.rl.start = SCRATCH


def _play_alone(
    merged: DictConfig, game: str, typed: Collection[str], given: Collection[str]
) -> None:
    if merged.mode == "evaluate" and "team2" in typed:
        raise SparringError(
            f"team2={merged.team2} has no seat, since nobody competes in game={game}: "
            "leave it out, or compare bots with agents=[A,B]"
        )
    for name, recipe in merged.train.rl.tuned.items():
        if f"train.rl.tuned.{name}.opponents" not in given:
            recipe.opponents = {SELF: 1.0}


def _recipe(rl: DictConfig, typed: Collection[str]) -> str:
    """Whoever tunes the world model's recipe means to use it, from any start."""
    if rl.policy_type == Mlp.kind:
        return Mlp.kind
    tuned = any(key.startswith(f"train.rl.tuned.{WorldModel.kind}.") for key in typed)
    return SCRATCH if rl.start == SCRATCH and not tuned else WorldModel.kind
