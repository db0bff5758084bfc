"""mode=levels: make an easy, a medium and a hard bot of team1."""

from sparring.agents.levels import EASY
from sparring.pipeline.context import Context
from sparring.pipeline.levelling import make_levels


def run(context: Context) -> None:
    make_levels(context)
    if context.has_winner and not context.source.is_outside:
        context.suggest("mode=play", "human_player=true", f"team2={EASY}")
    context.suggest("mode=export", f"team1={EASY}")
