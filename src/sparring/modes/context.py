"""What every mode works with: the game, the device, the display and the run's folder."""

import functools
import json
import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import torch

from sparring.agents.agent import Agent, load_agent
from sparring.files import user_path, write_text
from sparring.games.interface import Batch, Maps
from sparring.games.registry import load_game
from sparring.kernels.launch import Backend
from sparring.modes.compose import default_game, to_yaml
from sparring.modes.display import Display
from sparring.modes.extras import require_extra
from sparring.modes.machine import choose_device, tune_process
from sparring.modes.schema import Config
from sparring.modes.self_check import check_against_cpu
from sparring.progress import Progress, Result, Stage
from sparring.provenance import Provenance
from sparring.training.metrics import MetricLog
from sparring.training.trackers import Tracker

# Each use of the seed gets a stream of its own, so that evaluation never replays training.
STREAMS = ("collect", "ppo", "evaluate", "live")
TRAINING_STAGES = ("collect", "pretrain", "ppo")


class Context:
    """Leaving its `with` block closes the run's trackers."""

    def __init__(self, config: Config) -> None:
        for tracker in ("tensorboard", "wandb"):
            if getattr(config.logging, tracker):
                require_extra(tracker, f"logging.{tracker}=true")
        self._closing = ExitStack()
        self.config, self.game = config, load_game(config.game)
        self.environment = config.environment.resolve(self.game)
        self.out = user_path(config.out)
        self.device, self._device_words = choose_device(config.device)
        self.display = Display()
        self.say = self.display.say
        self.report: dict[str, Any] = {}
        self.run_name = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
        spec = self.game.spec
        self.provenance = Provenance(
            spec.name, spec.rules_version, config.seed, json.dumps(asdict(config))
        )
        tune_process()
        torch.manual_seed(config.seed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._closing.__exit__(*failure)

    def announce(self) -> None:
        self.say(f"{self.config.game}, seed {self.config.seed}, on {self._device_words}")

    def make_folder(self) -> Path:
        """The run's own, which only the modes that produce files need."""
        folder = self.out / "runs" / self.run_name
        write_text(folder / "config.yaml", to_yaml(self.config))
        return folder

    @functools.cached_property
    def log(self) -> MetricLog:
        folder = self.make_folder()
        # The trackers are imported late, since they are extras, and slow to load.
        logging, trackers = self.config.logging, []
        if logging.tensorboard:
            from sparring.training.tensorboard_tracker import TensorBoardTracker

            trackers.append(self._closed_at_exit(TensorBoardTracker(folder)))
        if logging.wandb:
            from sparring.training.wandb_tracker import WandbTracker

            tracker = WandbTracker(folder, logging, asdict(self.config), self.say)
            trackers.append(self._closed_at_exit(tracker))
        return MetricLog(folder, trackers)

    def _closed_at_exit(self, tracker: Tracker) -> Tracker:
        self._closing.push(lambda kind, *_: tracker.close(failed=kind is not None))
        return tracker

    @functools.cached_property
    def training_maps(self) -> Maps:
        return self.game.maps(self.environment, self.config.seed, held_out=False)

    @functools.cached_property
    def held_out_maps(self) -> Maps:
        return self.game.maps(self.environment, self.config.seed, held_out=True)

    @functools.cached_property
    def _backend(self) -> Backend:
        backend = Backend.on(self.device)
        if backend.cuda:
            check_against_cpu(self.game, backend)
        return backend

    def seed_for(self, stream: str) -> int:
        return (STREAMS.index(stream) << 32) + self.config.seed

    def batch(self, stream: str, matches: int) -> Batch:
        return Batch(matches, self.seed_for(stream), backend=self._backend)

    def agent(self, name: str, key: str) -> Agent:
        return load_agent(name, self.game.spec, self.out, self.device, key)

    def follow(
        self,
        name: str,
        unit: str,
        stage: Stage[Result],
        watch: Callable[[Progress], None] = lambda _: None,
    ) -> Result:
        """Run a stage, showing its progress and logging its metrics."""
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
                    self.log.write(name, progress.done, progress.metrics, progress.curves)
                watch(progress)

    def suggest(self, *overrides: str) -> None:
        """Name the next command to try, for the same game and the same `out`."""
        program = "sparring" if Path(sys.argv[0]).stem == "sparring" else "uv run main.py"
        kept = [f"game={self.config.game}"] * (self.config.game != default_game())
        kept += [f"out={self.config.out}"] * (self.config.out != ".")
        self.say(f"next: {program} {shlex.join([*overrides, *kept])}")
