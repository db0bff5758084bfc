"""mode=verify: check the simulator against recordings of the real game, or against its server."""

from sparring.core.devices import Backend
from sparring.core.files import user_path
from sparring.errors import SparringError
from sparring.games.kit.game import KitGame
from sparring.live.interface import has_link, load_wire
from sparring.pipeline.context import Context
from sparring.pipeline.verifying import compare_with_real_game, probe_server, replay_traces


def run(context: Context) -> None:
    traces, live = context.config.traces, context.config.live
    if live.save_maps and (traces or not live.url):
        raise SparringError("live.save_maps copies a server's maps: give live.url, and no traces")
    if traces:
        context.announce()
        replay_traces(context.run, context.game, traces, Backend.on(context.device))
    elif live.url and has_link(context.config.game):
        if live.save_maps:
            raise SparringError("live.save_maps is not for the link, whose maps are `layouts`")
        assert isinstance(context.game, KitGame)
        compare_with_real_game(context, context.game, live.url)
    elif live.url:
        folder = user_path(live.save_maps) if live.save_maps else None
        try:
            probe_server(context.run, load_wire(context.config.game, live), live.url, folder)
        finally:  # the maps are of use even if the rules differ
            if paths := context.report.get("maps"):
                context.suggest(f"environment.maps=[{','.join(paths)}]")
    else:
        raise SparringError(
            "mode=verify needs traces=FILE, a file of recorded matches, or live.url=HOST:PORT"
        )
