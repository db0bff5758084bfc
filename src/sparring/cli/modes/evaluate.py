"""mode=evaluate: team1 against team2, or alone, or a tournament of `agents`."""

from sparring.live.interface import has_wire
from sparring.pipeline.context import Context
from sparring.pipeline.judging import judge


def run(context: Context) -> None:
    judge(context)
    config = context.config
    if has_wire(config.game) and not config.agents:
        context.suggest("mode=validate", f"team1={config.team1}", f"team2={config.team2}")
