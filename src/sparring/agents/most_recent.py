"""Which weights a `most_recent` name means."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sparring.agents.registry import ROLLED_BACK, Generation, Registry
from sparring.agents.standings import outcome_of
from sparring.core.provenance import is_smoke_test
from sparring.model.weights import is_finished, read_header


class Rank(NamedTuple):
    """Compared in this order. A run's name begins with its time."""

    sound: bool
    real: bool  # no smoke test
    finished: bool
    run: str


def most_recent(folder: Path, registry: Registry | None) -> Path | None:
    """The newest run's result. A failed run, a smoke test or an unfinished run displaces none.

    `folder` has a stage's weights, by run. A stage with a `registry` finishes by entering it.
    """
    ranked: dict[str, tuple[Rank, Path]] = {}
    for path in folder.glob("[!.]*.safetensors"):
        header = read_header(path)
        finished = registry is None and is_finished(header)
        ranked[path.stem] = Rank(True, not is_smoke_test(header), finished, path.stem), path
    if registry is not None:
        generations = registry.generations()
        for run, last in {generation.run: generation for generation in generations}.items():
            ranked[run] = _registered(last, generations, registry)
    return max(ranked.values())[1] if ranked else None


def _registered(
    last: Generation, generations: Sequence[Generation], registry: Registry
) -> tuple[Rank, Path]:
    """`last` is the newest generation of its run."""
    outcome = outcome_of(last.run, generations)
    assert outcome is not None
    planned = last.config.get("league", {}).get("generations", 0)
    # A league rolls back and goes on. A plain run is rolled back only when it has failed.
    sound = (outcome if planned else last).verdict != ROLLED_BACK
    rank = Rank(sound, not last.config.get("smoke_test"), last.number + 1 >= planned, last.run)
    return rank, registry.path(outcome.id)
