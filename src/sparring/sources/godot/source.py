"""A Godot game as a Source: an export, a project folder, or whatever the editor plays."""

import copy
import functools
import logging
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sparring.core.devices import usable_cores
from sparring.core.files import user_path
from sparring.core.processes import Child
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError, check_range
from sparring.sources.copies import Lost
from sparring.sources.godot import probe
from sparring.sources.godot.copies import GodotCopies
from sparring.sources.godot.process import PLATFORMS, PROJECT, command_for, started
from sparring.sources.godot.spaces import cast_of, has_camera
from sparring.sources.godot.wire import DEFAULT_PORT, Connection, listen
from sparring.sources.outside import Hosting, OutsideSource
from sparring.sources.worker import Maker

EDITOR = "editor"
EDITOR_PATIENCE = 10  # times the time limit, since a person presses Play, or stops at a breakpoint
LONGEST_EPISODE = 5000  # decisions, by default: some games never say that one has ended
OBSERVERS, MOST_DEFAULT_PROCESSES = 32, 8  # agents of all processes, by default
TICKS = 60  # a second, as the plug-in sets them
OWN_OPTIONS = ("godot", "window", "port", "scene")  # any other is passed on, as --key=value
HEADLESS = ("--headless", "--disable-render-loop")


class GodotSource(OutsideSource):
    frames_per_second, own_window = TICKS, True

    def __init__(self, target: str, hosting: Hosting) -> None:
        name, options, self._editor = f"godot:{target}", hosting.options, None
        if hosting.teams is not None:
            raise SparringError(f"game={name} has no environment.teams to set")
        try:
            if target.lower() == EDITOR:
                name, self._editor = f"godot:{EDITOR}", _Editor(hosting)
                with self._editor.dial(0) as connection:
                    info = connection.info
            else:
                self._command = command_for(user_path(target), options.get("godot"))
                self._command += _game_arguments(options)
                with Child(probe.__name__) as child:  # which ends the game, however this ends
                    child.send([[*self._command, *HEADLESS], hosting.timeout_seconds])
                    info = child.receive(None)
            spaces, roles = cast_of(info)
        except SparringError as error:
            raise SparringError(f"game={name} failed to load: {error}") from error
        super().__init__(name, title_of(target), spaces, LONGEST_EPISODE, hosting)
        self.copy_unit = len(roles)
        self.copies = self.most_copies = self._copies(hosting)
        self.threaded = self.copies > self.copy_unit
        drawn = options.get("window") or has_camera(spaces)
        displays = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if drawn and sys.platform == "linux" and not displays:
            why = "has a camera" if has_camera(spaces) else "is to open a window"
            raise SparringError(f"game={name} {why}, and there is no display: use xvfb-run")
        # Each frame is then one tick, and takes no longer than its work does.
        pace = () if "speedup" in options else ("--speedup=1", "--fixed-fps", str(TICKS))
        self._showing = [*pace, *(("--disable-vsync",) if drawn else HEADLESS)]
        self.notes.append(f"{self.copies} agents play, {self.copy_unit} to a process")
        if len(spaces.roles) > 1:
            self.notes.append(
                f"each of these has a policy of its own: {', '.join(spaces.agents or ())}"
            )

    @property
    def parallel_copies(self) -> int:
        return self.copies

    def maker(self, config: SimulatorConfig, limit: int) -> tuple[Maker, int]:
        if self._editor:
            return functools.partial(GodotCopies, self._editor.dial), 0
        command, seconds = [*self._command, *self._showing], self.hosting.timeout_seconds
        dial = functools.partial(started, command, seconds=seconds)
        return functools.partial(GodotCopies, dial), -(-config.matches // self.copy_unit)

    def watched(self, video: Path | None = None, frames: int = 0) -> OutsideSource:
        if video and self._editor:
            raise SparringError("the editor records its own videos: turn on its Movie Maker mode")
        shown = copy.copy(self)
        movie = ("--write-movie", str(video), "--quit-after", str(frames)) if video else ()
        shown._showing = ["--speedup=1", *movie]
        shown.copies, shown.revives = self.copy_unit, False
        return shown

    def _copies(self, hosting: Hosting) -> int:
        unit, given = self.copy_unit, hosting.copies or (hosting.workers or 0) * self.copy_unit
        if hosting.workers == 0 or given != (hosting.workers or given / unit) * unit:
            raise SparringError(
                f"environment.workers counts the game's processes, of {unit} agents each: give 1 "
                "or more, or else environment.copies"
            )
        if self._editor and given not in (0, unit):
            raise SparringError(f"the editor plays one process, of {unit} agents: export the game")
        processes = min(max(usable_cores(), 2, OBSERVERS // unit), MOST_DEFAULT_PROCESSES)
        return given or unit * (1 if self._editor else processes)


class _Editor:
    """One press of Play serves all of a run's stages."""

    def __init__(self, hosting: Hosting) -> None:
        if unused := hosting.options.keys() - {"port"}:
            raise SparringError(f"the editor starts the game, so set {min(unused)} there")
        self._port = hosting.options.get("port", DEFAULT_PORT)
        self._connection: Connection | None = None
        if not isinstance(self._port, int):
            raise SparringError("environment.options.port must be a whole number")
        check_range("environment.options.port", self._port, 1, 65535)
        self._seconds = EDITOR_PATIENCE * hosting.timeout_seconds

    @contextmanager
    def dial(self, _seed: int) -> Iterator[Connection]:
        if self._connection is None:
            with closing(listen(self._port)) as server:
                logging.getLogger(__name__).warning("press Play in Godot (port %d)", self._port)
                self._connection = Connection(server, self._seconds, lambda: None)
            weakref.finalize(self, self._connection.close)
        try:
            yield self._connection
        except Lost:
            self._connection.close()
            self._connection = None
            raise


def title_of(target: str) -> str:
    """An export goes by the same name on every platform."""
    if target.lower() == EDITOR:
        return "godot-editor"
    path = user_path(target).resolve()
    path = path.parent if path.name == PROJECT else path
    return path.stem if path.suffix in (*PLATFORMS, ".pck") else path.name


def _game_arguments(options: Any) -> list[str]:
    if "port" in options:
        raise SparringError("environment.options.port is for godot:editor: a game gets a free one")
    passed = [f"--{key}={value}" for key, value in options.items() if key not in OWN_OPTIONS]
    return [*([str(options["scene"])] if "scene" in options else ()), *passed]
