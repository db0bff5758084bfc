"""mode=replay: plays saved matches back in a window, or exports them."""

import math

from sparring.core.files import user_path
from sparring.errors import SparringError
from sparring.pipeline import showing
from sparring.pipeline.context import Context
from sparring.replays.storage import list_replays, load_replay, read_header, replay_folder


def run(context: Context) -> None:
    config = context.config.replay
    paths = [user_path(name) for name in config.file or ()] or list_replays(context.out)
    if not paths:
        raise SparringError(
            f"there is no replay in {replay_folder(context.out)}: give replay.file, or record one "
            "with replay.save=true in mode=play, evaluate or validate"
        )
    if path := showing.export_path(context, paths):
        chosen = paths if config.file else paths[:1]
        showing.write_export(context, [load_replay(each) for each in chosen], path)
        return
    game = read_header(paths[0])["game"]
    showing.check_display("mode=replay", "export it instead, with replay.export=match.gif or .mp4")
    with showing.window(context, game) as window:
        for number, each in enumerate(paths, 1):
            replay = load_replay(each)
            window.begin(replay, f"{number} of {len(paths)}: {each.name} ({replay.source})")
            window.playhead.seek(replay.start + config.start)
            window.finish(math.inf)
            if not window.open:
                break
    showing.say_saved(context)
