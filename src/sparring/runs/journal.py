"""A run on disk: its folder, its state, its metrics, and the checkpoints that it resumes from."""

import functools
import json
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import torch

from sparring.core.files import InUse, remove, user_path, write_text
from sparring.core.progress import Progress, State
from sparring.core.provenance import Provenance
from sparring.core.signals import Signals
from sparring.core.spaces import EnvSpec
from sparring.errors import SparringError
from sparring.model.fused.precision import BFLOAT16, settled_precision
from sparring.model.weights import signature
from sparring.runs.checkpoints import CheckpointConfig, Checkpoints
from sparring.runs.leftovers import abandoned, temporaries
from sparring.runs.metrics import MetricLog, read_records, rewind
from sparring.runs.pins import Pins
from sparring.runs.resume import differences, judging, products_of, run_to_resume
from sparring.runs.run_state import (
    CONFIG,
    FAILED,
    FINISHED,
    INTERRUPTED,
    RunWriter,
    new_run_name,
)
from sparring.runs.settings import write_yaml
from sparring.runs.trackers import LoggingConfig, Tracker

STATUS_SECONDS = 2.0  # between updates of the progress that mode=runs shows
KEPT_WHEN_FINISHED = 2  # the run's end and its last stage's, neither of which holds a stage's state

Product = TypeVar("Product", bound=Path | None)


class Stopped(KeyboardInterrupt):
    """mode=runs asked for it."""


class Journal:
    """The folder is made when it is first needed. Only work given to `once` is checkpointed."""

    def __init__(
        self, spec: EnvSpec, config: dict[str, Any], device: str, say: Callable[[str], None]
    ) -> None:
        """`config` is nested, as it is saved. `device` names what decides its results."""
        self._config, self._device, self._say = config, device, say
        self._out, self._signature = user_path(config["out"]), json.dumps(signature(spec))
        self._checkpointing = CheckpointConfig(**config["checkpoints"])
        self._arithmetic = f"torch {torch.__version__} with {torch.get_num_threads()} threads"
        if device.startswith("cuda"):
            self._arithmetic += f" and {torch.cuda.get_device_name()}"
        elif settled_precision(config["cpu"]["precision"]) == BFLOAT16:
            self._arithmetic += " and gradients in bfloat16"
        self.name, saved = new_run_name(), json.dumps(config | {"resume": False})
        self.provenance = Provenance(spec.name, spec.rules_version, config["seed"], saved)
        self.report: dict[str, Any] = {}
        self._pins = Pins(self._out, {})
        self.finished = False  # before this process began
        self._writer: RunWriter | None = None
        self._checkpoints: Checkpoints | None = None
        self._products: dict[str, str | None] = {}  # of the finished stages
        self._generator = torch.get_rng_state()  # as the last of them left it
        self._resumed: State = {}
        self._working: str | None = None
        self._under_way = self._worth_keeping = False  # that stage has begun; any has
        self._saved_at = self._recorded_at = time.perf_counter()
        self._signals, self._trackers = Signals(), ExitStack()

    def resume(self) -> None:
        """Take over the run that the config names, if there is one."""
        config = self._config
        if (folder := run_to_resume(config, self._out)) is None:
            runs = self._out / "runs"
            self._say(f"no mode={config['mode']} run in {runs} has a checkpoint: starting afresh")
            return
        with ExitStack() as unless_taken:
            writer, checkpoints = RunWriter(folder), Checkpoints(folder)
            unless_taken.callback(writer.close)
            if (found := checkpoints.load(self.provenance, self._say)) is None:
                if config["resume"] is not True:
                    raise SparringError(
                        f"resume={config['resume']}: that run has no sound checkpoint; "
                        "leave out resume to start a new run"
                    )
                self._say(f"{folder.name} has no sound checkpoint: starting afresh, as a new run")
                return
            state, provenance = found
            saved = json.loads(provenance.config)
            self._check_same_result(folder.name, saved, state)
            unless_taken.pop_all()
        self._writer, self._checkpoints, self._resumed = writer, checkpoints, state
        self.name, self.provenance, self._worth_keeping = folder.name, provenance, True
        self.finished, self._pins.state = state["finished"], state["pins"]
        self._products, self._generator = state["products"], state["generator"]
        self.report.update(state["report"])
        _sweep(path for path, run in temporaries(self._out) if run == self.name)
        writer.status = replace(writer.status, **state["position"])
        self._mend_config(saved)
        result = self._locate_products()
        judged = state.get("judging") or judging(saved)
        if self.finished and not result.exists():
            self.report.clear()
            raise SparringError(
                f"the run {self.name} has finished, but its result, {result}, is gone: "
                "leave out resume to start a new run"
            )
        if self.finished and ("ppo" not in self._products or judged == judging(config)):
            self._say(f"the run {self.name} has already finished: there is nothing to resume")
            self._say(f"its result: {result}")
        elif self.finished:
            self._say(f"the run {self.name} has finished: only its closing matches are played anew")
            self.finished = False
            writer.record()
        else:
            writer.record()
            self._say(f"resuming {self.name} {self._position()}")
            if state["arithmetic"] != self._arithmetic:
                self._say(
                    f"it ran on {state['arithmetic']} and now has {self._arithmetic}, "
                    "so it may round otherwise than an unbroken run"
                )

    @property
    def folder(self) -> Path:
        return self._opened().folder

    @functools.cached_property
    def log(self) -> MetricLog:
        folder, resumed = self.folder, self._resumed.get("metrics")
        for path in rewind(folder, resumed) if resumed else ():
            self._say(f"{path} has lost records since the checkpoint, and will have a gap")
        # The trackers are imported late, since they are extras, and slow to load.
        logging, trackers = LoggingConfig(**self._config["logging"]), []
        if logging.tensorboard:
            from sparring.runs.tensorboard_tracker import TensorBoardTracker

            trackers.append(self._closed_at_exit(TensorBoardTracker(folder)))
        if logging.wandb:
            from sparring.runs.wandb_tracker import WandbTracker

            tracker = WandbTracker(folder, logging, self._config, self._say)
            trackers.append(self._closed_at_exit(tracker))
            # wandb cannot take records back, so each resume is a new run there, told the past.
            for stage, step, metrics in read_records(folder):
                tracker.write(stage, step, metrics, {})
        return MetricLog(folder, trackers, resumed)

    def is_done(self, stage: str) -> bool:
        return stage in self._products

    def once(self, stage: str, work: Callable[[], Product]) -> Product:
        """Do a stage's work, unless the resumed run has. It may return the file that it made."""
        if self.is_done(stage):
            torch.set_rng_state(self._generator)  # a later stage may draw new weights from it
            product = self._products[stage]
            return cast(Product, product and self._out / product)
        writer = self._opened()
        with suppress(InUse):
            writer.record(**({} if self._holds(stage) else _starting(stage)))
        if self._checkpoints is None:
            self._save()
            _sweep(abandoned(self._out))
        _ = self.log  # so that trouble with a tracker's account is told before the work
        self._working, self._under_way = stage, self._holds(stage)
        self._saved_at = time.perf_counter()
        with self._signals.caught():
            made = work()
            self._products[stage] = None if made is None else self._pins.spell(made)
            self._working, self._generator = None, torch.get_rng_state()
            self._save()
        return made

    def pinned(self, key: str, find: Callable[[], Iterable[Path]]) -> list[Path]:
        """The files that the setting `key` meant when the run first asked. They may not change."""
        known, paths = key in self._pins.state, self._pins.files(key, find)
        if paths and not known and self._working and not self._under_way:
            self._save()
        return paths

    def began_with(self, key: str) -> list[Path]:
        """The files that were pinned for `key`, whatever has become of them since."""
        return [self._out / pin["path"] for pin in self._pins.state.get(key, ())]

    def resumed(self, stage: str) -> State | None:
        """The state from which a stage within `once` should carry on."""
        return self._resumed["state"] if self._holds(stage) else None

    def note(self, stage: str, progress: Progress, resumable: bool) -> None:
        """Record a stage's progress, which has been logged. Checkpoint or stop, if it is time."""
        if (writer := self._writer) is None:
            return
        self._under_way, now = True, time.perf_counter()
        self._worth_keeping |= resumable
        position = {"stage": stage, "done": int(progress.done), "total": int(progress.total)}
        if stage != writer.status.stage or now - self._recorded_at >= STATUS_SECONDS:
            with suppress(InUse):  # the next update will do
                writer.record(**position)
            self._recorded_at = time.perf_counter()
        writer.status = replace(writer.status, **cast(Any, position))
        if self._checkpoints is None:
            return
        asked = writer.asked_to_stop
        if progress.state and self._working:
            self._signals.patient = True
            self._resumed.pop("state", None)  # the stage has no more use for it
            due = now - self._saved_at >= self._checkpointing.every_seconds
            signalled = self._signals.received
            if due or asked or signalled:
                self._save(progress.state())
            if signalled:
                self._say_how_to_go_on()
                raise KeyboardInterrupt
        if asked and (progress.state or not resumable):
            self._say_how_to_go_on()
            raise Stopped

    def close(self, error: BaseException | None) -> None:
        """Record how the run ended. One that was refused before it did anything leaves nothing."""
        if (writer := self._writer) is None:
            return
        if self.finished and error is not None:  # nothing can make it unfinished
            writer.close()
            return
        with ExitStack() as stack:
            if isinstance(error, SparringError) and self._checkpoints and not self._worth_keeping:
                stack.callback(_remove_run, writer.folder)
            stack.callback(writer.close)
            stack.push(lambda _kind, later, _trace: self._record_end(later or error))
            self._trackers.__exit__(None if error is None else type(error), error, None)
            if error is None and self._checkpoints and not self.finished:
                self.log.draw()
                self._save(finished=True)
                for path in self.log.behind:
                    self._say(f"{path} lacks its last records, since another program has it locked")

    def _opened(self) -> RunWriter:
        if self._writer is None:
            self._writer = RunWriter(self._out / "runs" / self.name)
            self._writer.record()
            write_text(self._writer.folder / CONFIG, write_yaml(self._config | {"resume": False}))
        return self._writer

    def _check_same_result(self, name: str, saved: dict[str, Any], state: State) -> None:
        found = differences(saved, self._config)
        if state["device"] != self._device:
            found.append(f"device was {state['device']} and is now {self._device}")
        if state.get("signature", self._signature) != self._signature:
            found.append("the game's observations or actions have changed")
        if found:
            raise SparringError(
                f"cannot resume {name}, since its result would change: {'; '.join(found)}. "
                "Give it the same settings, or leave out resume to start a new run"
            )

    def _mend_config(self, saved: dict[str, Any]) -> None:
        path = self.folder / CONFIG
        if not (path.is_file() and path.read_bytes().strip(b"\0 \t\r\n")):
            write_text(path, write_yaml(saved))
            self._say(f"{path} was empty or missing, and is written again from the checkpoint")

    def _locate_products(self) -> Path:
        """Point the resumed report at the run's files. Gives the last that it made."""
        result = self.folder
        products = products_of(self._out, self.provenance.game, self.name, self._products)
        for key, path in products.items():
            if self.report.pop(key, None):
                result = path
                self.report.update({key: str(path.absolute())} if path.exists() else {})
        return result

    def _holds(self, stage: str) -> bool:
        return self._resumed.get("stage") == stage and self._resumed.get("state") is not None

    def _save(self, stage_state: State | None = None, finished: bool = False) -> None:
        status, keep = self._opened().status, self._checkpointing.keep
        state = {
            "finished": finished,
            "position": {"stage": status.stage, "done": status.done, "total": status.total},
            "stage": self._working,
            "state": stage_state,
            "products": self._products,
            "generator": self._generator,
            "pins": self._pins.state,
            "device": self._device,
            "signature": self._signature,
            "arithmetic": self._arithmetic,
            "metrics": self.log.state(),
            "report": self.report,
            "judging": judging(self._config),
        }
        self._checkpoints = self._checkpoints or Checkpoints(self.folder)
        keep = min(keep, KEPT_WHEN_FINISHED) if finished else keep
        self._checkpoints.save(state, self.provenance, keep)
        self._saved_at = time.perf_counter()

    def _record_end(self, error: BaseException | None) -> None:
        writer = self._opened()
        with suppress(SparringError):  # on a full disk, the run will be listed as interrupted
            if error is None:
                writer.record(state=FINISHED)
            elif isinstance(error, KeyboardInterrupt | BrokenPipeError):
                writer.record(state=INTERRUPTED)
            else:
                kind = "" if isinstance(error, SparringError) else f"{type(error).__name__}: "
                writer.record(state=FAILED, error=" ".join(f"{kind}{error}".split()))

    def _position(self) -> str:
        status = self._opened().status
        if self._resumed["state"] is not None:
            return f"in {status.stage}, at {status.done:,} of {status.total:,}"
        return f"after {list(self._products)[-1]}" if self._products else "from its start"

    def _say_how_to_go_on(self) -> None:
        self._say(f"stopped at a checkpoint: the same command with resume={self.name} carries on")

    def _closed_at_exit(self, tracker: Tracker) -> Tracker:
        self._trackers.push(lambda kind, *_: tracker.close(failed=kind is not None))
        return tracker


def _sweep(leftovers: Iterable[Path]) -> None:
    for path in leftovers:
        with suppress(SparringError):  # mode=clean shows those that stay
            remove(path)


def _remove_run(folder: Path) -> None:
    with suppress(OSError):  # other runs may be there
        shutil.rmtree(folder)
        folder.parent.rmdir()


def _starting(stage: str) -> dict[str, Any]:
    return {"stage": stage, "done": 0, "total": 0}
