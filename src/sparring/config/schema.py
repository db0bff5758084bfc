"""The typed shape of the configuration, and its checks. Defaults are in configs/config.yaml."""

from dataclasses import dataclass, replace
from typing import Any

from sparring.config import modes, stages
from sparring.config.stages import SIZES as SIZES
from sparring.core.source import EnvironmentConfig, Source
from sparring.errors import Choice, SparringError, check_choice, check_range
from sparring.games.kit.game import KitGame
from sparring.live.interface import LiveConfig
from sparring.live.serve_job import ServeConfig
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.runs import settings
from sparring.runs.checkpoints import CheckpointConfig
from sparring.runs.storage import CleanConfig
from sparring.runs.trackers import LoggingConfig
from sparring.training.distributed.config import ClusterConfig
from sparring.training.league.pool import LeagueConfig
from sparring.training.ppo.config import MOST_MATCHES
from sparring.viewer.config import PlayConfig, ReplayConfig

RESUMABLE_MODES = ("train", "collect", "collect_massive", "train_wm")
MEASURING_MODES = ("eval_wm", "evaluate", "validate")
LISTING_MODES = ("runs", "models", "dashboard", "clean")  # they read what other modes left
OTHER_MODES = (
    *("ablation", "serve", "play", "replay", "levels"),
    *("export", "verify", "contract", "bench", "sweep"),
)
MODES = (*RESUMABLE_MODES, *MEASURING_MODES, *LISTING_MODES, *OTHER_MODES)
MAX_LABEL = 200  # characters of a name or a group
NOT_NAMES = ("true", "false", "latest", "all")  # where a run is asked for, they mean other things


@dataclass
class Config:
    mode: Choice
    game: str
    seed: int
    device: Choice
    out: str
    report: str | None
    resume: Any  # true, false or a run's name
    name: str | None
    group: str | None
    smoke_test: bool
    python_rules: bool
    team1: str
    team2: str
    agents: list[str] | None
    matches: int | None
    human_player: bool
    traces: str | None
    environment: stages.EnvironmentSettings
    collect: stages.CollectSettings
    world_model: stages.WorldModelSettings
    eval_wm: modes.RolloutSettings
    train: stages.TrainSettings
    league: LeagueConfig
    ablation: modes.AblationSettings
    models: modes.ModelsSettings
    dashboard: modes.DashboardSettings
    export: modes.ExportSettings
    play: PlayConfig
    replay: ReplayConfig
    live: LiveConfig
    serve: ServeConfig
    logging: LoggingConfig
    checkpoints: CheckpointConfig
    cpu: stages.CpuSettings
    gpu: stages.GpuSettings
    cluster: ClusterConfig
    runs: modes.RunsSettings
    clean: CleanConfig
    bench: modes.BenchSettings
    sweep: modes.SweepSettings

    def stages(self) -> settings.Stages:
        flags = {f"train.{name}": value for name, value in vars(self.train).items()}
        return settings.stages({"mode": self.mode, **flags})

    def policy_size(self, on_gpu: bool) -> ModelConfig:
        """Of PPO's policy, unless that starts from another run's weights."""
        rl, size = self.train.rl, self.world_model.model(on_gpu)
        if rl.policy_type == Mlp.kind:
            return ModelConfig(rl.mlp_width, rl.mlp_layers, shared_pass=size.shared_pass)
        return size

    def tuning_seats(self, game: Source) -> list[int]:
        """Each size of match that PPO plays."""
        seats = self.environment.resolve(game).max_ships
        usual = self.league.seats(game, seats) if self.league.generations else [seats]
        return self.train.rl.seats or usual

    def check(self, game: Source) -> None:
        """Also fills in the game's defaults."""
        check_choice("mode", self.mode, MODES)
        check_range("seed", self.seed, 0, 2**32 - 1)
        if self.matches is not None:
            check_range("matches", self.matches, 1, stages.MAX_MATCHES)
        environment = self.environment.resolve(game)
        game.check(environment)
        self.environment = replace(self.environment, **vars(environment))
        self.train.check(game.spec)
        self._check_seats(game, environment)
        self.league.check(game, environment.max_ships, self.train.rl)
        for kind in self.league.shares:
            check_choice("league.shares", kind, ("self", "scripted", "generations"))
        for name, section in vars(self).items():
            if hasattr(section, "check") and name not in ("train", "league"):
                section.check()
        modes.check_names("agents", self.agents, 2, modes.MAX_AGENTS)
        self._check_labels()
        self._check_modes()
        if self.python_rules:
            self._check_python_rules(game)
        text = str(self.resume or False)
        self.resume = {"true": True, "false": False}.get(text.strip().lower(), text)
        if self.resume and self.mode not in (*RESUMABLE_MODES, "sweep"):
            raise SparringError(
                f"resume={text} does not apply to mode={self.mode}, which takes no checkpoints: "
                f"only {', '.join(RESUMABLE_MODES)} and sweep do"
            )

    def _check_seats(self, game: Source, environment: EnvironmentConfig) -> None:
        rl = self.train.rl
        if not rl.seats:
            return
        for seats in rl.seats:
            check_range("train.rl.seats", seats, 1, 1000)
            if game.is_outside:
                raise SparringError("train.rl.seats is for a game that Sparring simulates")
            if self.league.generations and self.league.enemies:
                raise SparringError("train.rl.seats and league.enemies both give sizes: keep one")
            if self.league.generations and not game.has_winner(seats):
                raise SparringError(f"a league needs rivals, and train.rl.seats has {seats}")
            game.check(replace(environment, max_ships=seats))
        least = len(rl.seats) * rl.minibatches
        check_range("train.rl.matches, for train.rl.seats,", rl.matches, least, MOST_MATCHES)

    def _check_python_rules(self, game: Source) -> None:
        if not isinstance(game, KitGame):
            raise SparringError(f"python_rules=true is for a game of the kit, not game={self.game}")
        if self.mode in ("contract", "bench", "export", "serve"):
            raise SparringError(f"mode={self.mode} needs compiled rules: leave out python_rules")
        if self.device.startswith("cuda") or self.cluster.workers:
            raise SparringError(
                "python_rules=true runs in one process on the CPU: leave out device and cluster"
            )

    def _check_labels(self) -> None:
        for key, text in (("name", self.name), ("group", self.group)):
            if text is None:
                continue
            if not (text.strip() and len(text) <= MAX_LABEL and text.isprintable()):
                raise SparringError(f"{key} must be 1 to {MAX_LABEL} characters that print")
            if key == "name" and text.strip().lower() in NOT_NAMES:
                raise SparringError(
                    f"name={text} is a word that resume or mode=runs takes: change it"
                )

    def _check_modes(self) -> None:
        if self.replay.save and self.agents:
            raise SparringError("replay.save does not record a tournament: give team1 and team2")
        for key, value, suited in (
            ("runs.stop", self.runs.stop, ("runs",)),
            ("clean.delete", self.clean.delete, ("clean",)),
            ("human_player", self.human_player, ("play",)),
            ("replay.export", self.replay.export, ("play", "replay")),
            ("replay.file", self.replay.file, ("replay",)),
            ("replay.save", self.replay.save, ("play", "evaluate", "validate")),
        ):
            if value and self.mode not in suited:
                needed = " or ".join(f"mode={mode}" for mode in suited)
                raise SparringError(f"{key} needs {needed}")
