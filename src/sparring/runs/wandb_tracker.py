"""Sends a run's metrics to Weights & Biases, without ever holding the run up.

Needs the `wandb` extra.
"""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import wandb
from wandb.sdk.lib import wbauth

from sparring.core.commands import package_command
from sparring.errors import SparringError
from sparring.runs.trackers import LoggingConfig

CONNECT_SECONDS = 6.0
UPLOAD_SECONDS = 20.0  # at the end of a run; whatever is left stays on disk


class WandbTracker:
    def __init__(
        self,
        folder: Path,
        config: LoggingConfig,
        run_config: dict[str, Any],
        say: Callable[[str], None],
    ) -> None:
        self._folder, self._config, self._say = folder.absolute(), config, say
        self._run: wandb.Run | None = None
        self._stages: set[str] = set()
        # wandb's service process takes these from the environment alone.
        variables = {
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_SILENT": "true",
            "WANDB_MODE": config.wandb_mode,
            "WANDB_DIR": str(self._folder),
            "WANDB_CACHE_DIR": str(self._folder / "wandb" / "cache"),
            "WANDB_DATA_DIR": str(self._folder / "wandb" / "data"),
        }
        self._variables_before = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)
        try:
            obstacle = self._connect(run_config) if config.wandb_mode == "online" else None
            if self._run is None:
                self._run = self._start("offline", run_config)
                reason = f", since {obstacle}" if obstacle else ""
                say(f"wandb is offline{reason}; to upload later: {self._sync_command(self._run)}")
            else:
                say(f"wandb: {self._run.url}")
        except BaseException as error:
            self.close(failed=True)
            if isinstance(error, wandb.Error | ValueError):  # as from a bad WANDB_ variable
                raise SparringError(f"logging.wandb=true: wandb cannot start: {error}") from error
            raise

    def write(
        self, stage: str, step: int, metrics: Mapping[str, float], pictures: Mapping[str, Path]
    ) -> None:
        if self._run is None:
            return
        # wandb drops whatever comes with a step that goes back, so each stage has its own axis.
        axis = f"{stage}/step"
        try:
            if stage not in self._stages:
                self._stages.add(stage)
                self._run.define_metric(axis, hidden=True)
                self._run.define_metric(f"{stage}/*", step_metric=axis)
            values = {**metrics, **{name: wandb.Image(path) for name, path in pictures.items()}}
            self._run.log({axis: step} | {f"{stage}/{n}": value for n, value in values.items()})
        except Exception as error:  # a dead service process raises errors of many kinds
            self._say(f"wandb stopped, and the run goes on without it: {_one_line(error)}")
            self._run = None

    def close(self, failed: bool) -> None:
        run, self._run = self._run, None
        try:
            if run is not None:
                command = self._sync_command(run)
                try:
                    run.finish(exit_code=int(failed))
                except Exception as error:
                    self._say(f"wandb did not finish ({_one_line(error)}); try: {command}")
        finally:
            _stop_service()
            for name, value in self._variables_before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value

    def _connect(self, run_config: dict[str, Any]) -> str | None:
        """Start an online run, or return what prevents one."""
        server = wandb.setup().settings.base_url
        try:
            # wandb.init would prompt for a missing key, and wandb.login writes to the home folder.
            if not wbauth.authenticate_session(host=server, source="sparring", prompt=False):
                login = package_command("wandb", "login")
                return f"there is no API key (run `{login}`, or set WANDB_API_KEY)"
            self._run = self._start("online", run_config)
        except wandb.Error as error:
            _stop_service()  # or it would go on trying
            for stillborn in (self._folder / "wandb").glob("run-*"):
                shutil.rmtree(stillborn, ignore_errors=True)
            if str(error).startswith("Timed out"):  # the rest advises a setting that is ours
                return f"{server} did not answer within {CONNECT_SECONDS:g} seconds"
            return f"it could not start a run on {server} ({_one_line(error)})"
        return None

    def _start(self, mode: Literal["online", "offline"], run_config: dict[str, Any]) -> wandb.Run:
        settings = wandb.Settings(
            console="off",  # capturing it would break the progress bar
            symlink=False,
            disable_git=True,
            save_code=False,
            # Describing the machine starts another process, and asks cloud metadata servers.
            x_disable_stats=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
            finish_timeout=UPLOAD_SECONDS,
            finish_timeout_raises=True,
        )
        if mode == "online":
            settings.init_timeout = CONNECT_SECONDS
        return wandb.init(
            project=self._config.wandb_project,
            entity=self._config.wandb_entity,
            name=run_config["name"] or self._folder.name,
            # Each resume is a run of its own there, so a run with no group is one.
            group=run_config["group"] or self._folder.name,
            dir=self._folder,
            config=run_config,
            mode=mode,
            settings=settings,
        )

    @staticmethod
    def _sync_command(run: wandb.Run) -> str:
        return package_command("wandb", "sync", run.settings.sync_dir)


def _stop_service() -> None:
    # If the service has died, which has been said by now, this fails or calls sys.exit.
    with suppress(Exception, SystemExit):
        wandb.teardown()


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
