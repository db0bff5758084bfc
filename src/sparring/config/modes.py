"""The settings of the modes that do not train, and their checks."""

import re
from dataclasses import dataclass

from sparring.config.stages import MAX_MATCHES, SCRATCH
from sparring.errors import Choice, SparringError, check_choice, check_range
from sparring.games.registry import game_names

BENCH_PARTS = (
    *("limit", "simulator", "gymnasium", "collection"),
    *("pretraining", "ppo", "inference", "start", "strength"),
)
ONNX, C, GODOT, TANK_ROYALE = "onnx", "c", "godot", "tankroyale"
MAX_TRIALS = 1000
MAX_AGENTS, MAX_COMPARED, MAX_RUNS = 32, 8, 32
PRETRAINED_ARMS = ("imitation", "dynamics")
ARMS = (SCRATCH, *PRETRAINED_ARMS, "mlp")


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
            if not values or len(set(values)) < len(values):
                raise SparringError(f"ablation.{key} must list one or more, with no repeat")
        for arm in self.arms:
            check_choice("ablation.arms", arm, ARMS)
        for arm, steps in self.steps.items():
            check_choice("ablation.steps", arm, ARMS)
            check_range(f"ablation.steps.{arm}", steps, 1, 10**12)
        for seed in self.seeds:
            check_range("ablation.seeds", seed, 0, 2**32 - 1)
        check_range("ablation.matches", self.matches, 1, MAX_MATCHES)


@dataclass
class ModelsSettings:
    show: str | None
    compare: list[str] | None

    def check(self) -> None:
        check_names("models.compare", self.compare, 2, MAX_COMPARED)
        if self.show and self.compare:
            raise SparringError("models.show and models.compare are both set: choose one")


@dataclass
class DashboardSettings:
    runs: list[str] | None
    page: str | None

    def check(self) -> None:
        check_names("dashboard.runs", self.runs, 1, MAX_RUNS)


@dataclass
class ExportSettings:
    folder: str | None
    format: Choice | None
    name: str

    def check(self) -> None:
        if self.format is not None:
            check_choice("export.format", self.format, (ONNX, C, GODOT, TANK_ROYALE))
        if not re.fullmatch(r"[A-Z][A-Za-z0-9_]{0,24}", self.name):
            raise SparringError(
                "export.name must be a capital letter, and up to 24 letters, digits or _"
            )


@dataclass
class RunsSettings:
    stop: str | None
    wait_seconds: float

    def check(self) -> None:
        check_range("runs.wait_seconds", self.wait_seconds, 0, 86_400)


@dataclass
class SweepSettings:
    space: dict[str, str]  # by dotted key
    trials: int
    seconds: float | None
    seeds: list[int] | None
    metric: str | None
    minimize: bool | None
    prune: bool

    def check(self) -> None:
        check_range("sweep.trials", self.trials, 1, MAX_TRIALS)
        if self.seconds is not None:
            check_range("sweep.seconds", self.seconds, 1, 10**8)
        if self.seeds is not None:
            _check_seeds("sweep.seeds", self.seeds)


@dataclass
class StrengthSettings:
    networks: list[str]
    seeds: list[int]
    marks: list[float]  # win rates
    matches: int

    def check(self) -> None:
        check_names("bench.strength.networks", self.networks, 1, MAX_COMPARED)
        self.networks = list(dict.fromkeys(name.lower() for name in self.networks))
        _check_seeds("bench.strength.seeds", self.seeds)
        if not 1 <= len(self.marks) <= MAX_COMPARED:
            raise SparringError(f"bench.strength.marks must list 1 to {MAX_COMPARED} win rates")
        for mark in self.marks:
            check_range("bench.strength.marks", mark, 0, 1)
        check_range("bench.strength.matches", self.matches, 1, MAX_MATCHES)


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
    strength: StrengthSettings

    def check(self) -> None:
        self.strength.check()
        check_names("bench.games", self.games, 1, MAX_COMPARED)
        check_names("bench.parts", self.parts, 1, len(BENCH_PARTS))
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


def _check_seeds(key: str, seeds: list[int]) -> None:
    if not 1 <= len(set(seeds)) == len(seeds) <= MAX_RUNS:
        raise SparringError(f"{key} must list 1 to {MAX_RUNS} seeds, with no repeat")
    for seed in seeds:
        check_range(key, seed, 0, 2**32 - 1)


def _check_sizes(key: str, sizes: list[int] | None, most: int) -> None:
    if sizes is None:
        return
    if not 1 <= len(sizes) <= MAX_COMPARED:
        raise SparringError(f"{key} must list 1 to {MAX_COMPARED} whole numbers, as in {key}=[1,2]")
    for size in sizes:
        check_range(key, size, 1, most)


def check_names(key: str, names: list[str] | None, fewest: int, most: int) -> None:
    if names is not None and not fewest <= len(names) <= most:
        raise SparringError(f"{key} lists {len(names)}: give {fewest} to {most}, as in {key}=[A,B]")
