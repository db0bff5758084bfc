"""mode=collect_massive: a large data set of expert play."""

from sparring.cli.modes import collect
from sparring.pipeline.context import Context


def run(context: Context) -> None:
    collect.run(context, context.config.collect.massive)
