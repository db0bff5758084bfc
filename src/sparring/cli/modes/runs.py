"""mode=runs: list the runs under `out`, or those of one `group`, or ask one to stop."""

from sparring.pipeline.context import Context
from sparring.runs.listing import Listing
from sparring.runs.run_state import group_folders, run_folders, run_to_stop, stop


def run(context: Context) -> None:
    config, out = context.config, context.out
    if config.runs.stop:
        folder = run_to_stop(out, config.runs.stop)
        try:
            stop(folder, config.runs.wait_seconds, context.say)
        finally:
            context.report.update((listing := Listing([folder])).report())
    else:
        folders = group_folders(out, config.group) if config.group else run_folders(out)
        context.report.update((listing := Listing(folders[::-1])).report())
    context.say(str(listing) if listing.runs else f"there are no runs in {out / 'runs'}")
