"""The settings of mode=play and of replays."""

from dataclasses import dataclass
from pathlib import Path

from sparring.errors import Choice, SparringError, check_choice, check_range
from sparring.replays.storage import SUFFIX

SIMULATOR, WORLD_MODEL = "simulator", "world_model"
HUMAN = "human"
RENDER_MODES = ("none", HUMAN)
SPEEDS = (0.1, 0.25, 0.5, 1, 2, 4, 8)
VIDEOS = (".gif", ".mp4")
EXPORTS = (*VIDEOS, ".json", SUFFIX)
MOST_SIDE_BY_SIDE = 4


@dataclass
class PlayConfig:
    physics: Choice
    model: str | None
    overlays: bool | None
    speed: float
    seat: int
    record: bool

    def check(self) -> None:
        check_choice("play.physics", self.physics, (SIMULATOR, WORLD_MODEL))
        check_range("play.speed", self.speed, SPEEDS[0], SPEEDS[-1])


@dataclass
class ReplayConfig:
    save: bool
    limit: int
    file: list[str] | None
    export: str | None
    start: float
    seconds: float | None
    height: int | None
    fps: int | None

    def check(self) -> None:
        check_range("replay.limit", self.limit, 1, 256)
        check_range("replay.start", self.start, 0, 10**6)
        for key, low, high in (("seconds", 0.1, 10**6), ("height", 128, 2160), ("fps", 1, 120)):
            if getattr(self, key) is not None:
                check_range(f"replay.{key}", getattr(self, key), low, high)
        if self.file is not None and not (self.file and all(isinstance(f, str) for f in self.file)):
            raise SparringError("replay.file must be a file, or a list of them")
        if self.export is None:
            return
        suffix, files = Path(self.export).suffix.lower(), len(self.file or ())
        if suffix not in EXPORTS:
            raise SparringError(f"replay.export={self.export} must end in {', '.join(EXPORTS)}")
        if files > (MOST_SIDE_BY_SIDE if suffix in VIDEOS else 1):
            raise SparringError(
                f"replay.file lists {files}: a video shows up to {MOST_SIDE_BY_SIDE} side by side, "
                "and any other export takes one"
            )
        if suffix == ".gif" and self.fps and (100 % self.fps or self.fps > 50):
            raise SparringError(
                f"replay.fps={self.fps}: a GIF counts hundredths of a second; use 10, 20, 25 or 50"
            )
