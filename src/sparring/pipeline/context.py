"""What a mode is given: the game's setup, with the whole config and the run that they make."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Self

import torch

from sparring.config.changes import Override
from sparring.config.compose import Job, default_game, load_job
from sparring.config.schema import LISTING_MODES, MEASURING_MODES, RESUMABLE_MODES, Config
from sparring.contract.rules import check_once
from sparring.core.commands import sparring_command
from sparring.core.extras import require_extra
from sparring.core.files import check_writable, user_path, write_json
from sparring.core.source import Source
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.games.kit.game import KitGame
from sparring.kernels.debugging import as_python
from sparring.model.fused.precision import gradients_in
from sparring.model.layers.triton_scan import set_precision
from sparring.pipeline.display import Display
from sparring.pipeline.launch import launched
from sparring.pipeline.machine import check_device, choose_device
from sparring.pipeline.preset import settled
from sparring.pipeline.run import Callback, Run
from sparring.pipeline.self_check import FailedCheck, checked_backend
from sparring.pipeline.setup import StageSetup
from sparring.runs.journal import Journal, Stopped
from sparring.sources.registry import load_source
from sparring.training.ranks import ALONE, Ranks

# No other mode so much as looks for a GPU.
GPU_MODES = (
    *(*RESUMABLE_MODES, *MEASURING_MODES),
    *("ablation", "levels", "verify", "contract", "bench"),
)
SIMULATOR_MODES = ("ablation", "verify", "contract")
UNCHECKED_MODES = (*LISTING_MODES, "replay", "contract")  # the last checks the rules itself


class Context(StageSetup):
    """Its `with` block takes over the run to resume, if any, and records how the run ends."""

    def __init__(
        self,
        config: Config,
        ranks: Ranks = ALONE,
        device: str | None = None,
        command: tuple[str, Sequence[Override]] | None = None,
        *,
        source: Source | None = None,
        display: Display | None = None,
        callback: Callback | None = None,
    ) -> None:
        """`device` is the one that this rank was given. `command` is what made the config."""
        for tracker in ("tensorboard", "wandb"):
            if getattr(config.logging, tracker):
                require_extra(tracker, f"logging.{tracker}=true")
        self.command, self._showing = command, ExitStack()
        self.source, self.ranks = source or load_source(config.game), ranks
        self.display = display or Display()
        self.say, device = self.display.say, device or config.device
        if config.mode in SIMULATOR_MODES:
            self.simulated(f"mode={config.mode}")
        check_device(device)
        self.display.bars = not config.python_rules
        with self.display.compiles():
            if not (config.python_rules or config.mode in UNCHECKED_MODES):
                self._check_rules(config)
            on_cpu = config.python_rules or config.mode not in GPU_MODES
            self._set_up("cpu" if on_cpu else device, config)
        config, kind = self.config, self.device.type
        if kind == "cuda" and config.gpu.precision == "bfloat16":
            kind += " with gpu.precision=bfloat16"
        several = f", in each of {ranks.size} ranks" if ranks.others else ""
        self._device_words += several
        self.journal = Journal(self.source.spec, asdict(config), kind + several, self.say)
        self.run = Run(self.journal, self.display, callback)
        self.report, self.follow = self.run.report, self.run.follow
        torch.default_generator.manual_seed(config.seed)  # a GPU's draws have their own generators

    def _check_rules(self, config: Config) -> None:
        """Before any kernel has run without guards."""
        if not isinstance(game := self.source, KitGame):
            return
        environment = config.environment.resolve(game)
        sizes = {environment.max_ships, *config.tuning_seats(game) * config.stages().tuning}
        if sum(check_once(game, replace(environment, max_ships=seats)) for seats in sorted(sizes)):
            self.say(f"checked the rules of {config.game}, as after each change of them")

    def _set_up(self, name: str, config: Config) -> None:
        source, ranks = self.source, self.ranks
        device, self._device_words = choose_device(name)
        self.config, self._sizes_words = settled(config, source, device, ranks.size)
        tunes = config.mode == "bench" or config.stages().tuning
        rl = self.config.train.rl if tunes else None
        # Ranks on the CPUs of one machine share its memory.
        alone = device.type == "cuda" or config.cluster.address
        sharing = 1 if alone else int(os.environ.get("LOCAL_WORLD_SIZE", ranks.size))
        super().__init__(
            source,
            config.environment.resolve(source),
            config.seed,
            user_path(config.out),
            device,
            ranks,
            max(1, ranks.size // sharing),
            functools.cache(lambda: checked_backend(source, device, rl)),
        )
        if device.type == "cuda":
            set_precision(self.config.gpu.precision)
            self._device_words += f", scanning in {self.config.gpu.precision}"
            # mode=contract runs no rule before it has checked its bounds, and tests a GPU itself.
            if name == "auto" and config.mode != "contract":
                try:
                    _ = self.backend
                except FailedCheck as failure:
                    self.say(f"{failure.cause}, so device=auto takes the CPU")
                    self._set_up("cpu", config)

    def __enter__(self) -> Self:
        if self.config.resume:
            self.journal.resume()
        self._showing.enter_context(self.display.compiles())
        self._showing.enter_context(gradients_in(self.config.cpu.precision))
        if self.config.python_rules:
            self._showing.enter_context(as_python())
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        with self._showing:
            self.journal.close(error)
        if isinstance(error, Stopped):  # it was asked to, which is no failure
            self.report.update(stopped=True)
        return isinstance(error, Stopped)

    @property
    def game(self) -> Game:
        """For what only a simulator can do."""
        return self.simulated(f"this use of mode={self.config.mode}")

    @property
    def run_name(self) -> str:
        return self.journal.name

    def of_game(self, name: str) -> "Context":
        """As the same command would have it with `game=name`, and so with that game's defaults."""
        if name == self.config.game:
            return self
        assert self.command, "only the command line's context can change its game"
        config_name, overrides = self.command
        return Context(load_job(config_name, [*overrides, f"game={name}"]).config)

    def announce(self) -> None:
        self.say(f"{self.config.game}, seed {self.seed}, on {self._device_words}")
        if self.config.python_rules:
            self.say("its rules run as plain Python, hundreds of times more slowly")
        if self._sizes_words:
            self.say(self._sizes_words)

    def suggest(self, *overrides: str) -> None:
        """Name the next command to try, for the same game and the same `out`."""
        kept = [f"game={self.config.game}"] * (self.config.game != default_game())
        kept += [f"out={self.config.out}"] * (self.config.out != ".")
        self.say(f"next: {sparring_command(*overrides, *kept)}")


@contextmanager
def running(
    job: Job, display: Display | None = None, callback: Callback | None = None
) -> Iterator[Context]:
    """A job from its start to its report. A resumed run may have finished already."""
    config = job.config
    report_path = user_path(config.report) if config.report else None
    if report_path:
        check_writable(report_path)
    with launched(config, job.source) as (ranks, device):
        context = Context(
            config,
            ranks,
            device,
            job.command,
            source=job.source,
            display=display,
            callback=callback,
        )
        try:
            with context:
                yield context
        except (MemoryError, torch.OutOfMemoryError) as error:
            raise SparringError(
                f"mode={config.mode} ran out of memory on {context.device}: lower "
                "train.rl.matches, collect.massive.matches or world_model.lanes"
            ) from error
        finally:
            # A mode fills the report once it has a result, which may be a failing one.
            if report_path and context.report:
                write_json(report_path, context.report)
