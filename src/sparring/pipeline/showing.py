"""What the modes that show or record matches share: the window, the saving and the export."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sparring.core.extras import require_extra
from sparring.core.files import check_writable, user_path
from sparring.core.vec_env import VecEnv
from sparring.errors import SparringError
from sparring.pipeline.context import Context
from sparring.replays.replay import Keeper, Replay
from sparring.replays.storage import new_replay_path, replay_folder, save_replay
from sparring.viewer.config import HUMAN, VIDEOS

if TYPE_CHECKING:
    from sparring.viewer.window import Window


def check_display(asked_by: str, instead: str) -> None:
    require_extra("play", asked_by)
    from sparring.viewer.screen import NoScreen, find_display

    try:
        find_display()
    except NoScreen as error:
        raise SparringError(f"{asked_by} opens a window, but {error}: {instead}") from error


@contextmanager
def window(context: Context, game: str, overlays: bool = False) -> Iterator["Window"]:
    """After `check_display`."""
    from sparring.viewer.window import Window

    title, speed = f"Sparring: {game}", context.config.play.speed
    with closing(Window(title, lambda replay: save(context, replay), speed, overlays)) as opened:
        yield opened


@contextmanager
def spectator(context: Context) -> Iterator[Callable[[VecEnv], Callable[[], None]] | None]:
    """The `watch` of a collection, if collect.render_mode asks for one."""
    if context.config.collect.render_mode != HUMAN:
        yield None
        return
    context.game.view()  # which refuses a game that cannot be drawn
    check_display(f"collect.render_mode={HUMAN}", "leave it out, or record with mode=play")
    from sparring.viewer.spectator import spectate

    with window(context, context.config.game) as opened:
        yield functools.partial(spectate, opened)


def save(context: Context, replay: Replay) -> Path:
    path = new_replay_path(context.out, replay.game.spec.name)
    save_replay(replay, path)
    context.report.setdefault("replays", []).append(str(path.absolute()))
    return path


def keeper(context: Context) -> Keeper | None:
    """For a series of matches, if replay.save asks for it."""
    if not context.config.replay.save:
        return None
    context.game.view()  # which refuses a game that cannot be drawn
    check_writable(replay_folder(context.out) / "replay")
    return Keeper(context.config.replay.limit, lambda replay: save(context, replay))


def say_saved(context: Context) -> None:
    if paths := context.report.get("replays"):
        many = f"{len(paths)} replays, in {replay_folder(context.out)}"
        context.say(f"saved {paths[0] if len(paths) == 1 else many}; mode=replay shows the newest")


def export_path(context: Context, sources: Sequence[Path] = ()) -> Path | None:
    """Where replay.export goes, once it is known that it can be written."""
    if (given := context.config.replay.export) is None:
        return None
    path = user_path(given)
    if path.suffix.lower() in VIDEOS:
        require_extra("play", f"replay.export={given}")
    if path.exists() and any(each.exists() and each.samefile(path) for each in sources):
        raise SparringError(f"replay.export={given} is the replay itself: choose another name")
    check_writable(path)
    return path


def write_export(context: Context, replays: Sequence[Replay], path: Path) -> None:
    from sparring.viewer.export import export  # whose painter takes a while to import

    context.follow("export", "frames", export(replays, path, context.config.replay))
    context.say(f"wrote {path} ({path.stat().st_size / 1000:,.0f} kB)")
    context.report.update(path=str(path.absolute()))
