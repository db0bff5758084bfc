"""mode=evaluate: team1 against team2, or alone, or a tournament of `agents`."""

from sparring.pipeline import judging
from sparring.pipeline.context import Context
from sparring.pipeline.live_play import can_play_live


def run(context: Context) -> None:
    judging.judge(context)
    config = context.config
    if can_play_live(context.source, config.live.url) and not config.agents:
        context.suggest("mode=validate", f"team1={config.team1}", f"team2={config.team2}")
