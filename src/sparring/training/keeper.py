"""Keeps the last weights that were known to be good, whatever stops training."""

import copy
import functools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sparring.agents.levels import earlier_weights
from sparring.core.files import InUse, remove
from sparring.core.progress import Stage, State
from sparring.core.provenance import Provenance
from sparring.errors import SparringError
from sparring.model.networks.policy import Policy
from sparring.model.weights import save_policy
from sparring.training.divergence import divergence

SAVES = 20
# Of earlier weights, each has so many times the steps of the one before, since learning slows.
EARLIER, SPACING = 14, math.sqrt(2)


def keep_weights(
    stage: Stage[None],
    policy: Policy,
    path: Path,
    provenance: Provenance,
    every: int = 0,
    resumed: State | None = None,
    earlier: Path | None = None,
) -> Stage[None]:
    """Pass on a training stage's progress, and write its weights as it goes and at its end.

    They are written SAVES times, or each `every` steps if that is more often.
    Divergence stops it. Weights count as good once the updates that followed them were sound.
    Its state is the stage's with one more key, so the same `resumed` goes to both.
    The folder `earlier` gets a few from along the way, to make easier levels of.
    """
    good, good_steps, saved = copy.deepcopy(policy), 0, 0
    candidate, candidate_steps = copy.deepcopy(policy.state_dict()), 0
    if resumed is not None:
        good.load_state_dict(resumed["keeper"]["good"])
        candidate = resumed["keeper"]["candidate"]
        good_steps, candidate_steps, saved = resumed["keeper"]["steps"]

    def state(of_stage: Callable[[], State]) -> State:
        steps = [good_steps, candidate_steps, saved]
        own = {"good": good.state_dict(), "candidate": candidate, "steps": steps}
        return of_stage() | {"keeper": own}

    try:
        for progress in stage:
            if symptom := divergence(progress.metrics, policy.spec):
                kept = f"the last good weights are in {path}" if good_steps else "nothing was saved"
                raise SparringError(
                    f"training stopped at step {progress.done:,}: {symptom}; {kept}; "
                    "try a lower learning_rate"
                )
            good.load_state_dict(candidate)
            if earlier and _rung(candidate_steps) > _rung(good_steps):
                _keep_earlier(good, earlier, provenance, candidate_steps)
            good_steps = candidate_steps
            candidate, candidate_steps = copy.deepcopy(policy.state_dict()), progress.done
            if good_steps - saved >= max(1, min(progress.total // SAVES, every or progress.total)):
                saved = good_steps
                with suppress(InUse):  # a later save will do
                    save_policy(good, path, provenance, good_steps, finished=False)
            if progress.state is not None:
                progress = replace(progress, state=functools.partial(state, progress.state))
            yield progress
        save_policy(policy, path, provenance, candidate_steps)
    except BaseException:
        if good_steps:
            save_policy(good, path, provenance, good_steps, finished=False)
        raise


def _rung(steps: int) -> int:
    return int(math.log(steps, SPACING)) if steps else -1


def _keep_earlier(policy: Policy, folder: Path, provenance: Provenance, steps: int) -> None:
    with suppress(InUse):  # its neighbours will do
        save_policy(policy, folder / f"{steps}.safetensors", provenance, steps, finished=False)
        for path in list(earlier_weights(folder).values())[:-EARLIER]:
            remove(path)
