"""Writes replays as GIF, MP4 or JSON, or cuts one short, with no display."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from sparring.core.files import replacing
from sparring.core.progress import Progress, Stage
from sparring.errors import SparringError
from sparring.replays.replay import Replay
from sparring.replays.storage import header_of, save_replay
from sparring.viewer.config import VIDEOS, ReplayConfig
from sparring.viewer.hud import Scene
from sparring.viewer.painter import Canvas, Pixels
from sparring.viewer.video import FPS, HEIGHT, MOST_FRAMES, PALETTE_FRAMES, write_video

BAR_SHARE, GAP, WIDEST = 0.08, 4, 3  # of the height; pixels between scenes; width over height
VERDICT_SECONDS = 1.5  # for which a video stays on the end of a match


def export(replays: Sequence[Replay], path: Path, config: ReplayConfig) -> Stage[None]:
    """Progress counts frames. Only a video takes more than one replay."""
    length = max(each.end - each.start for each in replays)
    if config.start > length:
        raise SparringError(f"replay.start={config.start:g} is past the end, at {length:g} seconds")
    suffix = path.suffix.lower()
    if suffix in VIDEOS:
        seconds = min(config.seconds or math.inf, length + VERDICT_SECONDS - config.start)
        film = Film(replays, config.height or HEIGHT[suffix])
        fps = config.fps or FPS[suffix]
        if seconds * fps > MOST_FRAMES:
            raise SparringError(
                f"{path} would have over {MOST_FRAMES:,} frames: set replay.seconds"
            )
        times = [config.start + frame / fps for frame in range(max(round(seconds * fps), 1))]
        sampled = times[:: -(-len(times) // PALETTE_FRAMES)] + times[-1:]
        frames, samples = map(film.frame, times), map(film.frame, sampled)
        yield from write_video(frames, len(times), samples, fps, path)
        return
    clip = _clip(replays[0], config.start, config.seconds or math.inf)
    (_write_json if suffix == ".json" else save_replay)(clip, path)
    yield Progress(len(clip.moments), len(clip.moments))


class Film:
    """Replays side by side. Its sides are even, as H.264 needs."""

    def __init__(self, replays: Sequence[Replay], height: int) -> None:
        height, bar = height + height % 2, round(BAR_SHARE * height)
        shapes = [each.backdrop.frame[2] / each.backdrop.frame[3] for each in replays]
        widths = [2 * round((height - bar) * min(max(s, 1), WIDEST) / 2) for s in shapes]
        self.canvas = Canvas(sum(widths) + GAP * (len(widths) - 1), height)
        areas = [(sum(widths[:n]) + GAP * n, 0, width, height) for n, width in enumerate(widths)]
        pairs = zip(replays, areas, strict=True)
        self._scenes = [Scene(replay, self.canvas, area, bar) for replay, area in pairs]

    def frame(self, seconds: float) -> Pixels:
        """RGBA, good until the next. The time counts from each replay's start."""
        for scene in self._scenes:
            scene.paint(now := scene.replay.start + seconds, scene.replay.draw(now))
        return self.canvas.rgba


def _clip(replay: Replay, start: float, seconds: float) -> Replay:
    first, last = (replay.index_at(replay.start + at + 1e-4) for at in (start, start + seconds))
    clip = Replay(replay.game, replay.map_document, replay.names, replay.source)
    clip.moments = replay.moments[first : last + 1]
    clip.results = replay.results if last + 1 == len(replay.moments) else None
    return clip


def _write_json(replay: Replay, path: Path) -> None:
    """One object, with a line to each moment. Empty projectile slots are left out."""
    header = header_of(replay) | {"map": json.loads(replay.map_document)}
    header["teams"] = replay.teams
    del header["moments"]
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(json.dumps(header)[:-1] + ', "moments": [')
        for number, (seconds, players_SF, projectiles_AF, scores_S) in enumerate(replay.moments):
            rows = enumerate(projectiles_AF.astype(float).round(3).tolist())
            moment = {
                "seconds": round(seconds, 3),
                "scores": scores_S.tolist(),
                "players": players_SF.astype(float).round(3).tolist(),
                "projectiles": {slot: row for slot, row in rows if any(row)},
            }
            file.write((",\n" if number else "\n") + json.dumps(moment, separators=(",", ":")))
        file.write("\n]}\n")
