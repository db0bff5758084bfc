"""Tells from a stage's metrics that training has diverged, which seldom takes a loss to NaN."""

import math
from collections.abc import Mapping

from sparring.core.spaces import EnvSpec, Head

WORSE_THAN_GUESSING = 4  # times the imitation loss of an even choice
WIDE_GAUSSIAN = 1.4  # that loss for a continuous head: nats, with the deviation that it starts at
# A sound update moves the policy by about 0.01. One rare action can spike the mean, but not both.
WILD_KL, WILD_CLIPPED_SHARE = 1.0, 0.25


def divergence(metrics: Mapping[str, float], spec: EnvSpec) -> str | None:
    """The symptom, if there is one."""
    for name, value in metrics.items():
        if not math.isfinite(value):
            return f"{name} became NaN"
    guessing = sum(math.log(h.size) if isinstance(h, Head) else WIDE_GAUSSIAN for h in spec.heads)
    if (loss := metrics.get("action_loss", 0)) > WORSE_THAN_GUESSING * guessing:
        return f"it diverged, with action_loss {loss:.3g} where guessing gives {guessing:.3g}"
    kl, clipped = metrics.get("approx_kl", 0), metrics.get("clipped_share", 0)
    if kl > WILD_KL and clipped > WILD_CLIPPED_SHARE:
        return f"it diverged, with approx_kl {kl:.3g} where a sound update gives about 0.01"
    return None
