"""Writes frames as a GIF or an MP4, and reads a video's back."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from sparring.core.files import replacing
from sparring.core.progress import Progress, Stage
from sparring.errors import SparringError
from sparring.viewer.painter import Pixels

HEIGHT, FPS = {".gif": 400, ".mp4": 720}, {".gif": 25, ".mp4": 60}  # the defaults
PALETTE_FRAMES, MOST_FRAMES = 12, 500_000


def write_video(
    frames: Iterable[Pixels], count: int, samples: Iterable[Pixels], fps: int, path: Path
) -> Stage[None]:
    """Frames are RGBA, with even sides, as H.264 needs. A GIF takes its colours from `samples`."""
    import av  # of an extra

    gif = path.suffix.lower() == ".gif"
    palette = _palette(samples) if gif else None
    options = {} if gif else {"movflags": "faststart"}
    with (
        replacing(path) as temporary,
        # As a URL, since FFmpeg would take a name with a colon in it for one.
        av.open(f"file:{temporary}", "w", "gif" if gif else "mp4", options) as container,
    ):
        stream = container.add_stream("gif" if gif else "h264", fps)
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt = "pal8" if gif else "yuv420p"
        stream.options = {} if gif else {"preset": "veryfast", "crf": "20"}
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
            if palette is None:
                frame = av.VideoFrame.from_ndarray(pixels, "rgba")
            else:
                frame = av.VideoFrame.from_ndarray(_indexed(pixels, palette), "pal8")  # type: ignore[arg-type]
            frame.pts = number
            container.mux(stream.encode(frame))
            yield Progress(number + 1, count)
        container.mux(stream.encode())


def read_video(path: Path) -> Iterator[Pixels]:
    """RGB."""
    import av

    try:
        with av.open(f"file:{path}") as container:
            for frame in container.decode(video=0):
                yield frame.to_ndarray(format="rgb24").astype(np.uint8, copy=False)
    except av.FFmpegError as error:
        raise SparringError(f"the game's recording cannot be read: {error.strerror}") from error


def retimed(frames: Iterable[Pixels], given_fps: float, fps: float) -> Iterator[Pixels]:
    """With frames left out or repeated, so that it takes as long."""
    shown = 0
    for number, frame in enumerate(frames, 1):
        yield from itertools.repeat(frame, due := max(round(number * fps / given_fps), 1) - shown)
        shown += due


def resized(rgb: Pixels, height: int) -> Pixels:
    """RGBA. A small picture keeps its sharp pixels."""
    size = 2 * max(1, round(rgb.shape[1] * height / rgb.shape[0] / 2)), height + height % 2
    method = Image.Resampling.NEAREST if height >= 4 * len(rgb) else Image.Resampling.BILINEAR
    return np.array(Image.fromarray(rgb).resize(size, method).convert("RGBA"))


def _palette(samples: Iterable[Pixels]) -> Image.Image:
    """One for the whole GIF, so that what stands still is stored once."""
    packed = np.concatenate([frame.view(np.uint32).flatten() for frame in samples])
    colours, counts = np.unique(packed, return_counts=True)
    # By plain counts, the sky would take the entries that the few bright pixels need.
    weighted = colours.repeat(np.ceil(counts**0.4).astype(int)).view(np.uint8).reshape(1, -1, 4)
    return Image.fromarray(weighted).convert("RGB").quantize(255, kmeans=1)


def _indexed(pixels: Pixels, palette: Image.Image) -> tuple[Pixels, Pixels]:
    picture = Image.fromarray(pixels).convert("RGB")
    colours = np.array(palette.getpalette(), np.uint8).reshape(-1, 3)[:255]
    argb = np.zeros((256, 4), np.uint8)  # an entry is left clear, for pixels that do not change
    argb[: len(colours), 0], argb[: len(colours), 1:] = 255, colours
    return np.asarray(picture.quantize(palette=palette, dither=Image.Dither.NONE)), argb
