"""What every mode works with: the game, the device, the display and the run's folder."""

import functools
import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import torch

from sparring.agents.agent import Agent, load_agent
from sparring.config.compose import default_game, load_config
from sparring.config.schema import RESUMABLE_MODES, Config
from sparring.core.commands import sparring_command
from sparring.core.devices import Backend
from sparring.core.extras import require_extra
from sparring.core.files import user_path
from sparring.core.progress import Progress, Result, Stage
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.games.registry import load_game
from sparring.model.layers.triton_scan import set_precision
from sparring.pipeline.display import Display
from sparring.pipeline.journal import Journal, Stopped
from sparring.pipeline.machine import check_device, choose_device, tune_process
from sparring.pipeline.preset import settled
from sparring.pipeline.self_check import FailedCheck, checked_backend
from sparring.runs.metrics import MetricLog
from sparring.training.ranks import ALONE, Ranks

# Each use of the seed gets a stream of its own, so that evaluation never replays training.
STREAMS = ("collect", "ppo", "evaluate", "live", "league")
TRAINING_STAGES = ("collect", "pretrain", "ppo")
# No other mode so much as looks for a GPU.
GPU_MODES = (
    *RESUMABLE_MODES,
    *("eval_wm", "ablation", "evaluate", "validate", "verify", "contract", "bench"),
)


class Context:
    """Its `with` block takes over the run to resume, if any, and records how the run ends."""

    def __init__(
        self,
        config: Config,
        ranks: Ranks = ALONE,
        device: str | None = None,
        command: tuple[str, Sequence[str]] | None = None,
    ) -> None:
        """`device` is the one that this rank was given. `command` is what made the config."""
        self._command = command
        for tracker in ("tensorboard", "wandb"):
            if getattr(config.logging, tracker):
                require_extra(tracker, f"logging.{tracker}=true")
        self.game, self.ranks = load_game(config.game), ranks
        self.environment = config.environment.resolve(self.game)
        self.out = user_path(config.out)
        self.display, self._showing = Display(), ExitStack()
        self.say = self.display.say
        device = device or config.device
        check_device(device)
        with self.display.compiles():
            self._take(device if config.mode in GPU_MODES else "cpu", config)
        config, kind = self.config, self.device.type
        if kind == "cuda" and config.gpu.precision == "bfloat16":
            kind += " with gpu.precision=bfloat16"
        spec, settings = self.game.spec, json.dumps(asdict(replace(config, resume=False)))
        provenance = Provenance(spec.name, spec.rules_version, config.seed, settings)
        several = f", in each of {ranks.size} ranks" if ranks.others else ""
        self._device_words += several
        self.journal = Journal(config, provenance, kind + several, self.say)
        self.report: dict[str, Any] = self.journal.report
        tune_process()
        torch.default_generator.manual_seed(config.seed)  # a GPU's draws have their own generators

    def _take(self, device: str, config: Config) -> None:
        self.device, self._device_words = choose_device(device)
        self.config, self._sizes_words = settled(config, self.game, self.device, self.ranks.size)
        if self.device.type == "cuda":
            set_precision(self.config.gpu.precision)
            self._device_words += f", scanning in {self.config.gpu.precision}"
            # mode=contract runs no rule before it has checked its bounds, and tests a GPU itself.
            if device == "auto" and config.mode != "contract":
                try:
                    _ = self.backend
                except FailedCheck as failure:
                    self.say(f"{failure.cause}, so device=auto takes the CPU")
                    self._take("cpu", config)

    def __enter__(self) -> Self:
        if self.config.resume:
            self.journal.resume()
        self._showing.enter_context(self.display.compiles())
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        with self._showing:
            self.journal.close(error)
        if isinstance(error, Stopped):  # it was asked to, which is no failure
            self.report.update(stopped=True)
        return isinstance(error, Stopped)

    @property
    def run_name(self) -> str:
        return self.journal.name

    @property
    def provenance(self) -> Provenance:
        return self.journal.provenance

    @property
    def log(self) -> MetricLog:
        return self.journal.log

    def of_game(self, name: str) -> "Context":
        """As the same command would have it with `game=name`, and so with that game's defaults."""
        if name == self.config.game:
            return self
        assert self._command, "only the command line's context can change its game"
        config_name, overrides = self._command
        return Context(load_config(config_name, [*overrides, f"game={name}"]))

    def announce(self) -> None:
        self.say(f"{self.config.game}, seed {self.config.seed}, on {self._device_words}")
        if self._sizes_words:
            self.say(self._sizes_words)

    def make_folder(self) -> Path:
        """The run's own, which only the modes that produce files need."""
        return self.journal.folder

    @functools.cached_property
    def training_maps(self) -> Maps:
        maps = self.game.maps(self.environment, self.config.seed, held_out=False)
        self.journal.pinned("environment.maps", lambda: self.game.map_files(self.environment))
        return maps

    @functools.cached_property
    def held_out_maps(self) -> Maps:
        return self.game.maps(self.environment, self.config.seed, held_out=True)

    @property
    def training_envs(self) -> EnvFactory:
        return EnvFactory(self.game, self.environment, self.training_maps)

    @property
    def held_out_envs(self) -> EnvFactory:
        return EnvFactory(self.game, self.environment, self.held_out_maps)

    @functools.cached_property
    def backend(self) -> Backend:
        """Asking for it tests a GPU."""
        config = self.config
        tunes = config.mode in ("ablation", "bench") or config.stages()[2]
        return checked_backend(self.game, self.device, config.train.rl if tunes else None)

    @property
    def memories(self) -> int:
        """How many the ranks spread a batch over. Those on the CPUs of one machine share one."""
        ranks, cluster = self.ranks.size, self.config.cluster
        if self.device.type == "cuda" or cluster.address:
            return ranks
        return max(1, ranks // int(os.environ.get("LOCAL_WORLD_SIZE", ranks)))

    def seed_for(self, stream: str) -> int:
        return (STREAMS.index(stream) << 32) + self.config.seed

    def batch(self, stream: str, matches: int) -> SimulatorConfig:
        return SimulatorConfig(matches, self.seed_for(stream), backend=self.backend)

    def agent(self, name: str, key: str) -> Agent:
        return load_agent(name, self.game.spec, self.out, self.device, key)

    def follow(
        self,
        name: str,
        unit: str,
        stage: Stage[Result],
        watch: Callable[[Progress], None] = lambda _: None,
    ) -> Result:
        """Run a stage, showing its progress, logging its metrics and checkpointing it."""
        if self.config.logging.wandb and name in TRAINING_STAGES:
            _ = self.log  # so that trouble with the account is told before the work, not after it
        with closing(stage), self.display.stage(name, unit) as show:
            while True:
                try:
                    progress = next(stage)
                except StopIteration as stop:
                    result: Result = stop.value
                    return result
                show(progress)
                if progress.metrics or progress.curves:
                    logged_as = progress.stage or name
                    self.log.write(logged_as, progress.done, progress.metrics, progress.curves)
                if progress.note:
                    self.say(progress.note)
                watch(progress)
                self.journal.note(name, progress, resumable=name in TRAINING_STAGES)

    def suggest(self, *overrides: str) -> None:
        """Name the next command to try, for the same game and the same `out`."""
        kept = [f"game={self.config.game}"] * (self.config.game != default_game())
        kept += [f"out={self.config.out}"] * (self.config.out != ".")
        self.say(f"next: {sparring_command(*overrides, *kept)}")
