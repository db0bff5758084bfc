"""The typed shape of the configuration, and its checks. Defaults are in configs/config.yaml."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any

from sparring.core.source import EnvironmentConfig
from sparring.errors import SparringError, check_choice, check_range
from sparring.games.interface import Game
from sparring.games.registry import game_names
from sparring.live.interface import LiveConfig, ServeConfig
from sparring.model.layers.triton_scan import PRECISIONS
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.runs.checkpoints import CheckpointConfig
from sparring.runs.storage import CleanConfig
from sparring.runs.trackers import LoggingConfig
from sparring.training.collect.collection import SkillConfig
from sparring.training.distributed.config import ClusterConfig
from sparring.training.league.pool import LeagueConfig
from sparring.training.ppo.config import PpoConfig
from sparring.training.pretrain.trainer import PretrainingConfig
from sparring.viewer.config import RENDER_MODES, PlayConfig, ReplayConfig

MODES = (
    "train",
    "collect",
    "collect_massive",
    "train_wm",
    "eval_wm",
    "ablation",
    "evaluate",
    "validate",
    "serve",
    "play",
    "replay",
    "models",
    "dashboard",
    "export",
    "verify",
    "contract",
    "runs",
    "clean",
    "bench",
)
RESUMABLE_MODES = ("train", "train_wm", "collect", "collect_massive")
BENCH_PARTS = (
    *("limit", "simulator", "gymnasium", "collection"),
    *("pretraining", "ppo", "inference", "start"),
)
SIZES = {
    "tiny": ModelConfig(32, 1),
    "small": ModelConfig(64, 2),
    "large": ModelConfig(256, 6, 64, 8, 64),
}
MAX_ROWS, MAX_MATCHES = 10**10, 10**7
MAX_AGENTS, MAX_COMPARED, MAX_RUNS = 32, 8, 32
SCRATCH = "scratch"
PRETRAINED_ARMS = ("imitation", "dynamics")
ARMS = (SCRATCH, *PRETRAINED_ARMS, "mlp")
SIZED_KEYS = COLLECTED, LANES, MATCHES, MINIBATCHES = (
    "collect.massive.matches",
    "world_model.lanes",
    "train.rl.matches",
    "train.rl.minibatches",
)


@dataclass
class EnvironmentSettings:
    """EnvironmentConfig, with null for whatever is left to the game."""

    max_ships: int | None
    world_size: list[int] | None
    match_seconds: float | None
    maps: list[str]
    generated_maps: int
    max_delay_ticks: int

    def resolve(self, game: Game) -> EnvironmentConfig:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return replace(game.default_environment(), **given)


@dataclass
class CollectionSize:
    rows: int
    matches: int


@dataclass
class CollectSettings:
    rows: int | None
    small: CollectionSize
    massive: CollectionSize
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
    size: str
    width: int | None
    blocks: int | None
    shared_pass: bool | None

    def sources(self) -> list[str]:
        return [self.data] if isinstance(self.data, str) else list(self.data or ())

    def model(self, on_gpu: bool) -> ModelConfig:
        check_choice("world_model.size", self.size, ("auto", *SIZES))
        preset = SIZES[("large" if on_gpu else "small") if self.size == "auto" else self.size]
        given = {"width": self.width, "blocks": self.blocks}
        model = replace(preset, **{key: value for key, value in given.items() if value is not None})
        model.check("world_model")
        return model


@dataclass
class RolloutSettings:
    model: str
    windows: int
    context: int
    steps: int
    page: str | None

    def check(self) -> None:
        check_range("eval_wm.windows", self.windows, 1, 1_000_000)
        check_range("eval_wm.context", self.context, 0, 1000)
        check_range("eval_wm.steps", self.steps, 1, 1000)


@dataclass
class AblationSettings:
    arms: list[str]
    seeds: list[int]
    steps: dict[str, int]  # of PPO, by arm
    opponent: str
    matches: int

    def check(self) -> None:
        for key, values in (("arms", self.arms), ("seeds", self.seeds)):
            if not values or len(set(map(str, values))) < len(values):
                raise SparringError(f"ablation.{key} must list one or more, with no repeat")
        for arm in self.arms:
            check_choice("ablation.arms", arm, ARMS)
        for arm, steps in self.steps.items():
            check_range(f"ablation.steps.{arm}", steps, 1, 10**12)
        for seed in self.seeds:
            if not isinstance(seed, int):
                raise SparringError(f"ablation.seeds holds {seed}: list whole numbers")
            check_range("ablation.seeds", seed, 0, 2**32 - 1)
        check_range("ablation.matches", self.matches, 1, MAX_MATCHES)


@dataclass
class ModelsSettings:
    show: str | None
    compare: list[str] | None

    def check(self) -> None:
        _check_names("models.compare", self.compare, 2, MAX_COMPARED)
        if self.show and self.compare:
            raise SparringError("models.show and models.compare are both set: choose one")


@dataclass
class DashboardSettings:
    runs: list[str] | None
    page: str | None

    def check(self) -> None:
        _check_names("dashboard.runs", self.runs, 1, MAX_RUNS)


@dataclass
class ExportSettings:
    folder: str | None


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
    policy_type: str
    start: str | None
    mlp_width: int
    mlp_layers: int
    recipe: str  # a key of `tuned`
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

    def ppo(self) -> PpoConfig:
        return PpoConfig(**{field.name: getattr(self, field.name) for field in fields(PpoConfig)})

    @property
    def from_scratch(self) -> bool:
        return self.start == SCRATCH or (not self.start and self.policy_type == Mlp.kind)

    def ppo_as_started(self) -> PpoConfig:
        """From scratch, there is no pretrained policy to keep near."""
        return replace(self.ppo(), anchor_weight=0) if self.from_scratch else self.ppo()


@dataclass
class EvaluationSettings:
    opponents: list[str]
    matches: int


@dataclass
class ValidationSettings:
    opponent: str
    every_steps: int
    rooms: int


@dataclass
class TrainSettings:
    run_collect: bool | None
    run_world_model: bool | None
    run_rl: bool | None
    rl: RlSettings
    evaluation: EvaluationSettings
    validation: ValidationSettings

    def stages(self) -> tuple[bool, bool, bool]:
        """Whether to collect, to pretrain and to run PPO."""
        flags = (self.run_collect, self.run_world_model, self.run_rl)
        first, second, third = (bool(flag) if any(flags) else flag is None for flag in flags)
        return first, second, third

    def check(self, game: Game) -> None:
        if not any(self.stages()):
            raise SparringError("train.run_collect, .run_world_model and .run_rl are all false")
        self.rl.ppo().check(game.spec)
        check_range("train.rl.mlp_width", self.rl.mlp_width, 16, 2048)
        check_range("train.rl.mlp_layers", self.rl.mlp_layers, 1, 24)
        if self.rl.mlp_width % 16:
            raise SparringError(f"train.rl.mlp_width={self.rl.mlp_width} must be a multiple of 16")
        check_range("train.evaluation.matches", self.evaluation.matches, 1, MAX_MATCHES)
        check_range("train.validation.every_steps", self.validation.every_steps, 0, 10**12)
        check_range("train.validation.rooms", self.validation.rooms, 1, 64)


@dataclass
class RunsSettings:
    stop: str | None
    wait_seconds: float


@dataclass
class BenchSettings:
    games: list[str] | None
    parts: list[str] | None
    matches: list[int] | None
    lanes: list[int] | None
    threads: list[int] | None
    repeats: int
    repeat_seconds: float
    seconds: float

    def check(self) -> None:
        _check_names("bench.games", self.games, 1, MAX_COMPARED)
        _check_names("bench.parts", self.parts, 1, len(BENCH_PARTS))
        self.games = self.games and list(dict.fromkeys(name.lower() for name in self.games))
        self.parts = self.parts and [name.lower() for name in self.parts]
        for game in self.games or ():
            check_choice("bench.games", game, game_names())
        for part in self.parts or ():
            check_choice("bench.parts", part, BENCH_PARTS)
        for name, most in (("matches", 1 << 22), ("lanes", 4096), ("threads", 256)):
            _check_sizes(f"bench.{name}", getattr(self, name), most)
        check_range("bench.repeats", self.repeats, 1, 1000)
        check_range("bench.repeat_seconds", self.repeat_seconds, 0, 600)
        check_range("bench.seconds", self.seconds, 1, 86_400)


@dataclass
class GpuSettings:
    precision: str
    sized: list[str]
    memory_share: float

    def check(self) -> None:
        check_choice("gpu.precision", self.precision, ("auto", *PRECISIONS))
        for key in self.sized:
            check_choice("gpu.sized", str(key), SIZED_KEYS)
        check_range("gpu.memory_share", self.memory_share, 0.01, 0.9)


@dataclass
class Config:
    mode: str
    game: str
    seed: int
    device: str
    out: str
    report: str | None
    resume: Any  # true, false or a run's name
    name: str | None
    group: str | None
    smoke_test: bool
    team1: str
    team2: str
    agents: list[str] | None
    matches: int | None
    human_player: bool
    traces: str | None
    environment: EnvironmentSettings
    collect: CollectSettings
    world_model: WorldModelSettings
    eval_wm: RolloutSettings
    train: TrainSettings
    league: LeagueConfig
    ablation: AblationSettings
    models: ModelsSettings
    dashboard: DashboardSettings
    export: ExportSettings
    play: PlayConfig
    replay: ReplayConfig
    live: LiveConfig
    serve: ServeConfig
    logging: LoggingConfig
    checkpoints: CheckpointConfig
    gpu: GpuSettings
    cluster: ClusterConfig
    runs: RunsSettings
    clean: CleanConfig
    bench: BenchSettings

    def stages(self) -> tuple[bool, bool, bool]:
        """Whether a resumable mode collects, pretrains and runs PPO."""
        if self.mode == "train":
            return self.train.stages()
        return self.mode != "train_wm", self.mode == "train_wm", False

    def policy_size(self, on_gpu: bool) -> ModelConfig:
        """Of PPO's policy, unless that starts from another run's weights."""
        rl = self.train.rl
        if rl.policy_type == Mlp.kind:
            return ModelConfig(rl.mlp_width, rl.mlp_layers)
        return self.world_model.model(on_gpu)

    def tuning_seats(self, game: Game) -> list[int]:
        """Each size of match that PPO plays."""
        seats = self.environment.resolve(game).max_ships
        return self.league.seats(game, seats) if self.league.generations else [seats]

    def check(self, game: Game) -> None:
        """Also fills in the game's defaults."""
        check_choice("mode", self.mode, MODES)
        check_range("seed", self.seed, 0, 2**32 - 1)
        if self.matches is not None:
            check_range("matches", self.matches, 1, MAX_MATCHES)
        environment = self.environment.resolve(game)
        game.check(environment)
        self.environment = EnvironmentSettings(**vars(environment))
        self.collect.check()
        self.world_model.check()
        names = self.world_model.data if isinstance(self.world_model.data, list) else []
        if not isinstance(self.world_model.data, str | list | None) or not all(
            isinstance(name, str) for name in names
        ):
            raise SparringError("world_model.data must be a file, a folder or a glob, or a list")
        self.world_model.model(on_gpu=False)
        self.train.check(game)
        self.league.check(game, environment.max_ships, self.train.rl)
        self.eval_wm.check()
        self.ablation.check()
        _check_names("agents", self.agents, 2, MAX_AGENTS)
        self.models.check()
        self.dashboard.check()
        self._check_modes()
        self.live.check()
        self.serve.check()
        self.logging.check()
        self.checkpoints.check()
        self.gpu.check()
        self.cluster.check()
        self.clean.check()
        self.bench.check()
        check_range("runs.wait_seconds", self.runs.wait_seconds, 0, 86_400)
        if self.runs.stop and self.mode != "runs":
            raise SparringError(f"runs.stop={self.runs.stop} needs mode=runs")
        text = str(self.resume or False)
        self.resume = {"true": True, "false": False}.get(text.strip().lower(), text)
        if self.resume and self.mode not in RESUMABLE_MODES:
            raise SparringError(
                f"resume={text} does not apply to mode={self.mode}, which takes no checkpoints: "
                f"only {', '.join(RESUMABLE_MODES)} do"
            )

    def _check_modes(self) -> None:
        self.play.check()
        self.replay.check()
        if self.replay.save and self.agents:
            raise SparringError("replay.save does not record a tournament: give team1 and team2")
        for key, value, modes in (
            ("clean.delete", self.clean.delete, ("clean",)),
            ("human_player", self.human_player, ("play",)),
            ("replay.export", self.replay.export, ("play", "replay")),
            ("replay.file", self.replay.file, ("replay",)),
            ("replay.save", self.replay.save, ("play", "evaluate", "validate")),
        ):
            if value and self.mode not in modes:
                needed = " or ".join(f"mode={mode}" for mode in modes)
                raise SparringError(f"{key} needs {needed}")


def _check_sizes(key: str, sizes: list[int] | None, most: int) -> None:
    if sizes is None:
        return
    if not 1 <= len(sizes) <= MAX_COMPARED or not all(isinstance(size, int) for size in sizes):
        raise SparringError(f"{key} must list 1 to {MAX_COMPARED} whole numbers, as in {key}=[1,2]")
    for size in sizes:
        check_range(key, size, 1, most)


def _check_names(key: str, names: list[str] | None, fewest: int, most: int) -> None:
    if names is None:
        return
    if not all(isinstance(name, str) for name in names):
        raise SparringError(f"{key} must be a list of names, as in {key}=[A,B]")
    if not fewest <= len(names) <= most:
        raise SparringError(f"{key} lists {len(names)}: give {fewest} to {most}, as in {key}=[A,B]")
