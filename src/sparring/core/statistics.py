"""The interval of a mean, for as few samples as there are seeds."""

import math
import statistics
from collections.abc import Sequence

# The 97.5% quantile of Student's t, from one degree of freedom up.
_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571)
_NORMAL = statistics.NormalDist().inv_cdf(0.975)


def mean_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """95%. One sample has none."""
    if (freedom := len(samples) - 1) < 1:
        return None
    if freedom <= len(_QUANTILES):
        quantile = _QUANTILES[freedom - 1]
    else:  # its series in 1 / freedom, which is within 0.1% from here on
        quantile = _NORMAL + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3
    mean, error = statistics.fmean(samples), statistics.stdev(samples) / math.sqrt(len(samples))
    return mean - quantile * error, mean + quantile * error
