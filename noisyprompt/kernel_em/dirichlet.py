"""Probabilities from counts, by empirical Bayes."""

import math
from collections.abc import Iterable

import torch.nn.functional as F
from torch import Tensor

# With more rows than this, a sample of them chooses the strength.
MAX_ROWS = 128


def shrink_counts(counts: Tensor, prior_mean: Tensor, strengths: Iterable[float]) -> Tensor:
    """Normalize the rows of `counts`, under the Dirichlet prior around `prior_mean` with the best of `strengths`."""
    step = math.ceil(len(counts) / MAX_ROWS)
    sampled_counts, sampled_means = counts[::step].double(), prior_mean[::step].double()

    def compute_log_evidence(strength: float) -> float:
        prior = strength * sampled_means
        cells = ((sampled_counts + prior).lgamma() - prior.lgamma()).sum()
        return float(cells + (math.lgamma(strength) - (sampled_counts.sum(1) + strength).lgamma()).sum())

    return F.normalize(counts + max(strengths, key=compute_log_evidence) * prior_mean, p=1, dim=1)
