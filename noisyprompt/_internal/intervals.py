"""Wilson's 95% interval. Importing `scipy.stats` for it would add 0.6 s to every audit."""

import math

NORMAL_QUANTILE = 1.96


def compute_wilson_interval(rate: float, inverse_count: float) -> tuple[float, float]:
    """Return the 95% interval of a proportion that was observed as `rate` in `1 / inverse_count` independent trials."""
    ratio = NORMAL_QUANTILE**2 * inverse_count
    center, radius = rate + ratio / 2, math.sqrt(ratio * rate * (1 - rate) + ratio**2 / 4)
    return max((center - radius) / (1 + ratio), 0.0), min((center + radius) / (1 + ratio), 1.0)
