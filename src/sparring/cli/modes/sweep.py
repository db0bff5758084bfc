"""mode=sweep: searches the settings of training with Optuna. Each trial has its own context."""

from sparring.config.compose import Job
from sparring.core.extras import require_extra


def run(job: Job) -> None:
    require_extra("optuna", "mode=sweep")
    from sparring.pipeline.search.trials import Sweep

    Sweep(job).run()
