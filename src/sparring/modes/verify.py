"""mode=verify: replay recordings of the real game through the simulator."""

from dataclasses import asdict

from sparring.errors import SparringError
from sparring.files import user_path
from sparring.kernels.launch import Backend
from sparring.modes.context import Context


def run(context: Context) -> None:
    traces = context.config.traces
    if not traces:
        raise SparringError("mode=verify needs traces=FILE, a file of recorded matches")
    replay = context.game.replay(user_path(traces), Backend.on(context.device))
    context.announce()
    for difference in replay.differences:
        context.say(difference)
    share = replay.ticks_matched / replay.ticks
    context.say(f"{replay.ticks_matched:,} of {replay.ticks:,} ticks matched ({share:.4%})")
    context.report.update(asdict(replay))
    if share < (required := replay.required_share):
        raise SparringError(f"{traces}: {share:.3%} of ticks matched, under {required:.1%}")
