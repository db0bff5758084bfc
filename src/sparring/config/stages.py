"""The settings of the game and of each stage of training, and their checks."""

import copy
import math
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any

from sparring.core.source import EnvironmentConfig, Source
from sparring.core.spaces import EnvSpec
from sparring.errors import Choice, SparringError, check_choice, check_range
from sparring.model.fused.precision import CPU_PRECISIONS, settled_precision
from sparring.model.layers.triton_scan import PRECISIONS
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.training.collect.collection import SkillConfig
from sparring.training.imagination.config import SOURCES, ImaginationConfig
from sparring.training.ppo.config import PpoConfig
from sparring.training.pretrain.trainer import PretrainingConfig
from sparring.viewer.config import RENDER_MODES

SIZES = {
    "tiny": ModelConfig(32, 1),
    "small": ModelConfig(64, 2),
    "large": ModelConfig(256, 6, 64, 8, 64),
}
MAX_ROWS, MAX_MATCHES = 10**10, 10**7
SCRATCH = "scratch"
SIZED_KEYS = COLLECTED, LANES, MATCHES, MINIBATCHES = (
    "collect.massive.matches",
    "world_model.lanes",
    "train.rl.matches",
    "train.rl.minibatches",
)


@dataclass
class EnvironmentSettings:
    """EnvironmentConfig, with null for whatever is left to the game, and then Hosting."""

    max_ships: int | None
    world_size: list[int] | None
    match_seconds: float | None
    maps: list[str]
    generated_maps: int
    max_delay_ticks: int
    options: dict[str, Any]
    copies: int | None
    workers: int | None
    teams: list[int] | None
    timeout_seconds: float

    def resolve(self, game: Source) -> EnvironmentConfig:
        own = {each.name: getattr(self, each.name) for each in fields(EnvironmentConfig)}
        given = {name: value for name, value in own.items() if value is not None}
        usual = (
            game.environment_for(self.max_ships) if self.max_ships else game.default_environment()
        )
        return replace(usual, **given)


@dataclass
class CollectionSize:
    rows: int
    matches: int


@dataclass
class CollectSettings:
    rows: int | None
    small: CollectionSize
    massive: CollectionSize
    agent: str | None
    watch: bool | None
    skill: SkillConfig
    render_mode: str | None

    def check(self) -> None:
        if self.rows is not None:
            check_range("collect.rows", self.rows, 1, MAX_ROWS)
        for name, size in (("small", self.small), ("massive", self.massive)):
            check_range(f"collect.{name}.rows", size.rows, 1, MAX_ROWS)
            check_range(f"collect.{name}.matches", size.matches, 1, 1 << 18)
        self.skill.check()
        self.render_mode = (self.render_mode or "none").strip().lower()
        check_choice("collect.render_mode", self.render_mode, RENDER_MODES)


@dataclass
class WorldModelSettings(PretrainingConfig):
    data: Any  # a name, a list of names, or None
    size: Choice
    width: int | None
    blocks: int | None
    shared_pass: bool | None

    def check(self) -> None:
        super().check()
        if not isinstance(self.data, str | list | None):
            raise SparringError("world_model.data must be a file, a folder or a glob, or a list")
        self.model(on_gpu=False)

    def sources(self) -> list[str]:
        return [self.data] if isinstance(self.data, str) else list(self.data or ())

    def model(self, on_gpu: bool) -> ModelConfig:
        check_choice("world_model.size", self.size, ("auto", *SIZES))
        preset = SIZES[("large" if on_gpu else "small") if self.size == "auto" else self.size]
        given = {key: getattr(self, key) for key in ("width", "blocks", "shared_pass")}
        model = replace(preset, **{key: value for key, value in given.items() if value is not None})
        model.check("world_model")
        return model


@dataclass
class TunedSettings:
    """The defaults that differ with what PPO starts from."""

    steps: int
    minibatches: int
    epochs: int
    optimizer: str
    learning_rate: float
    value_weight: float
    entropy_weight: float
    state_weight: float
    opponents: dict[str, float]


@dataclass
class RlSettings(PpoConfig):
    source: Choice
    on_server: bool | None  # the real game is the server at live.url
    policy_type: Choice
    start: str | None
    seats: list[int] | None  # sizes of match, which share the matches evenly
    mlp_width: int
    mlp_layers: int
    scale_rate: bool | None  # only false keeps the learning rate as it is, at any size
    recipe: Choice  # a key of `tuned`
    tuned: dict[str, TunedSettings]

    def following(self, recipe: str) -> "RlSettings":
        return replace(self, recipe=recipe, **vars(self.tuned[recipe]))

    def share_changes(self, given: Collection[str], whole_mix: bool) -> None:
        """Write into every recipe the settings that were `given`, or that differ from its own."""
        own = replace(self.tuned[self.recipe])
        for recipe in self.tuned.values():
            for name, default in vars(own).items():
                value = getattr(self, name)
                if name == "opponents" and not whole_mix:
                    recipe.opponents = recipe.opponents | value
                elif name in given or value != default:
                    setattr(recipe, name, copy.copy(value))
        self.opponents = dict(self.tuned[self.recipe].opponents)

    def for_size(self, size: ModelConfig) -> "RlSettings":
        """Each weight moves about as far in an update, so more of them move the policy further."""
        tuned = SIZES["small"]
        share = tuned.width / size.width * math.sqrt(tuned.blocks / max(size.blocks, tuned.blocks))
        if share >= 1 or self.scale_rate is False or self.policy_type != WorldModel.kind:
            return self
        return replace(self, learning_rate=float(f"{self.learning_rate * share:.3g}"))

    def ppo(self) -> PpoConfig:
        return PpoConfig(**{field.name: getattr(self, field.name) for field in fields(PpoConfig)})

    @property
    def from_scratch(self) -> bool:
        return self.start == SCRATCH or (not self.start and self.policy_type == Mlp.kind)

    @property
    def pretrained_type(self) -> str:
        """The network that pretraining makes. The MLP is the baseline, and is never pretrained."""
        return WorldModel.kind if self.policy_type == Mlp.kind else self.policy_type

    def ppo_as_started(self) -> PpoConfig:
        """From scratch, there is no pretrained policy to keep near."""
        return replace(self.ppo(), anchor_weight=0) if self.from_scratch else self.ppo()


@dataclass
class EvaluationSettings:
    opponents: list[str]
    matches: int
    seconds: float | None  # in a slow game, fewer are played, to take about so long


@dataclass
class ValidationSettings:
    opponent: str
    every_steps: int
    rooms: int
    match_seconds: float | None


@dataclass
class TrainSettings:
    run_collect: bool | None
    run_world_model: bool | None
    run_rl: bool | None
    real_steps: int | None
    rl: RlSettings
    imagination: ImaginationConfig
    evaluation: EvaluationSettings
    validation: ValidationSettings

    def check(self, spec: EnvSpec) -> None:
        if self.run_collect is self.run_world_model is self.run_rl is False:
            raise SparringError("train.run_collect, .run_world_model and .run_rl are all false")
        self.rl.ppo().check(spec)
        check_choice("train.rl.source", self.rl.source, SOURCES)
        self.imagination.check()
        if self.evaluation.seconds is not None:
            check_range("train.evaluation.seconds", self.evaluation.seconds, 1, 10**6)
        if self.real_steps is not None:
            check_range("train.real_steps", self.real_steps, 1, 10**12)
        check_range("train.rl.mlp_width", self.rl.mlp_width, 16, 2048)
        check_range("train.rl.mlp_layers", self.rl.mlp_layers, 1, 24)
        if self.rl.mlp_width % 16:
            raise SparringError(f"train.rl.mlp_width={self.rl.mlp_width} must be a multiple of 16")
        check_range("train.evaluation.matches", self.evaluation.matches, 1, MAX_MATCHES)
        check_range("train.validation.every_steps", self.validation.every_steps, 0, 10**12)
        check_range("train.validation.rooms", self.validation.rooms, 1, 64)
        if self.validation.match_seconds is not None:
            check_range("train.validation.match_seconds", self.validation.match_seconds, 1, 3600)


@dataclass
class CpuSettings:
    precision: Choice

    def check(self) -> None:
        check_choice("cpu.precision", self.precision, CPU_PRECISIONS)
        settled_precision(self.precision)


@dataclass
class GpuSettings:
    precision: Choice
    sized: list[str]
    memory_share: float

    def check(self) -> None:
        check_choice("gpu.precision", self.precision, ("auto", *PRECISIONS))
        for key in self.sized:
            check_choice("gpu.sized", str(key), SIZED_KEYS)
        check_range("gpu.memory_share", self.memory_share, 0.01, 0.9)
