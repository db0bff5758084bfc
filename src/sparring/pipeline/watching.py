"""mode=play for a game that draws itself: in a window, or to a video."""

import itertools
import math
import tempfile
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.core.source import EnvFactory
from sparring.core.vec_env import Drawn, ended_whole
from sparring.errors import SparringError
from sparring.evaluation.results import Returns
from sparring.pipeline import showing
from sparring.pipeline.context import Context
from sparring.sources.copies import CLOSED, Lost
from sparring.sources.outside import OutsideSource
from sparring.viewer.config import SIMULATOR, VIDEOS
from sparring.viewer.painter import Pixels

WINDOW_HEIGHT = 600  # pixels, at first


def watch(context: Context, source: OutsideSource) -> None:
    config = context.config
    for key, asked in (
        ("human_player", config.human_player),
        ("replay.save", config.replay.save),
        ("play.physics", config.play.physics != SIMULATOR),
        ("play.model", config.play.model),
    ):
        if asked:
            context.simulated(key)
    path = showing.export_path(context)
    if path and path.suffix.lower() not in VIDEOS:
        context.simulated(f"replay.export={path}")
    if source.own_window:
        showing.check_display("mode=play", "run it on a desktop, or under xvfb-run")
    elif not path:
        showing.check_display("mode=play", "record it instead, with replay.export=bot.gif or .mp4")
    torch.set_num_threads(1)
    ours = context.agent(config.team1, "team1")
    teams = ours, context.agent(config.team2, "team2") if context.has_winner else ours
    context.say(" against ".join(agent.name for agent in teams[: 1 + context.has_winner]))
    returns: list[float] = []
    try:
        if path:
            _record(context, source, teams, returns, path)
            context.say(f"wrote {path} ({path.stat().st_size / 1000:,.0f} kB)")
            context.report.update(path=str(path.absolute()))
        else:
            frames = _frames(context, source.watched(), teams, returns, config.matches)
            with closing(frames):
                _show(frames, config.game, source.frames_per_second * config.play.speed)
    finally:  # at a Ctrl-C too
        if returns:
            context.say(str(summary := Returns.of(returns)))
            context.report.update(asdict(summary), matches=len(returns), team1=ours.source)


def _frames(
    context: Context,
    source: OutsideSource,
    teams: tuple[Agent, Agent],
    returns: list[float],
    episodes: int | None,
) -> Generator[Pixels | None, None, None]:
    """A picture for each decision, unless the game has a window. `returns` gets team1's."""
    envs = EnvFactory(source, context.environment, context.held_out_maps)
    batch, ended = context.batch("evaluate", source.copies), 0
    ours_MS = source.team1_seats(envs.seats, torch.zeros(source.copies))
    lineup, sums_M = Lineup(envs.spec, *teams, ours_MS, batch.seed), torch.zeros(source.copies)
    with closing(envs(batch)) as env:
        assert isinstance(env, Drawn)
        seen, first_M = env.reset(), torch.ones(source.copies, dtype=torch.bool)
        while ended < (episodes or math.inf):
            yield None if source.own_window else _picture(env.frame())
            try:
                step = env.step(lineup.act(seen, first_M))
            except Lost as lost:
                if str(lost).startswith(CLOSED):  # as with its window
                    return
                raise SparringError(f"game={source.name} failed: {lost}") from lost
            sums_M += (step.rewards * ours_MS).sum(dim=1) / ours_MS.sum(dim=1)
            first_M, whole_M = step.restarted, ended_whole(env)
            returns += sums_M[whole_M].tolist()
            sums_M[first_M], ended = 0, ended + int(whole_M[0])


def _picture(frame: object) -> Pixels:
    rgb = np.asarray(frame)
    if rgb.ndim != 3 or rgb.shape[2] < 3:
        raise SparringError("the game's render() gave no picture of rows, columns and colours")
    if rgb.dtype.kind == "f" and rgb.max() <= 1:
        rgb = rgb * 255
    return np.ascontiguousarray(rgb[..., :3], np.uint8)


def _show(frames: Iterable[Pixels | None], game: str, fps: float) -> None:
    from sparring.viewer.screen import CLOSE, Screen

    screen, due = None, time.perf_counter()
    try:
        for rgb in frames:
            if rgb is None:
                continue
            width = round(WINDOW_HEIGHT * rgb.shape[1] / rgb.shape[0])
            screen = screen or Screen(f"Sparring: {game}", (width, WINDOW_HEIGHT))
            screen.show_fitted(rgb)
            if any(press.key in (CLOSE, "escape", "q") for press in screen.presses()):
                return
            due = max(due + 1 / fps, now := time.perf_counter())
            time.sleep(due - now)
    finally:
        if screen:
            screen.close()


def _record(
    context: Context,
    source: OutsideSource,
    teams: tuple[Agent, Agent],
    returns: list[float],
    path: Path,
) -> None:
    """The frames wait in a file, since a GIF needs their colours first."""
    from sparring.viewer import video

    own, suffix = context.config.replay, path.suffix.lower()
    fps, height = own.fps or video.FPS[suffix], own.height or video.HEIGHT[suffix]
    begin = round(own.start * fps)
    end = begin + math.ceil(min((own.seconds or math.inf) * fps, video.MOST_FRAMES))
    with tempfile.TemporaryDirectory(prefix="sparring-") as folder:
        movie, count = Path(folder, "movie.avi"), 0
        given_fps = source.frames_per_second * context.config.play.speed
        shown = source.watched(movie, math.ceil(end / fps * given_fps) + 1)
        with closing(
            _frames(context, shown, teams, returns, context.config.matches or 1)
        ) as played:
            pictures: Iterator[Pixels] = (each for each in played if each is not None)
            if source.own_window:
                list(pictures)
                pictures = video.read_video(movie)
            for rgb in itertools.islice(video.retimed(pictures, given_fps, fps), begin, end):
                Image.fromarray(rgb).save(Path(folder, f"{count}.png"), compress_level=1)
                count += 1
        if not count:
            raise SparringError(f"replay.start={own.start:g} is past the end of the episode")

        def frame(number: int) -> Pixels:
            with Image.open(Path(folder, f"{number}.png")) as picture:
                return video.resized(np.asarray(picture), height)

        samples = map(frame, range(0, count, -(-count // video.PALETTE_FRAMES)))
        stage = video.write_video(map(frame, range(count)), count, samples, fps, path)
        context.follow("export", "frames", stage)
