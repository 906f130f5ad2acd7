"""Two-component, one-dimensional Gaussian mixtures, fitted for many groups at once.

The EM iterations are those of scikit-learn's `GaussianMixture` with its defaults, but start from the optimal 2-means
split instead of a random split. Fitting the groups one by one with scikit-learn is slower than a training epoch.
"""

from typing import NamedTuple

import numpy as np

VARIANCE_FLOOR = 1e-6
LOG_LIKELIHOOD_TOLERANCE = 1e-3
MAX_ITERATIONS = 100


class MixtureFit(NamedTuple):
    """The mixtures of all groups. A group with fewer than two distinct values has no mixture."""

    # [value]: the posterior of the group's low-mean component, or 1 if the group has no mixture.
    low_posterior: np.ndarray
    # [group]: the distance between the two means, or 0 if the group has no mixture.
    mean_gap: np.ndarray


def split_two_means(values: np.ndarray, group_ids: np.ndarray, group_count: int) -> np.ndarray:
    """Return a bool mask [value] of the `values` in the upper cluster of their group's optimal 2-means split.

    `group_ids` [value] are from 0 to `group_count - 1`.
    """
    order = np.lexsort((values, group_ids))
    sorted_values, sorted_ids = values[order], group_ids[order]
    sizes = np.bincount(sorted_ids, minlength=group_count)
    starts = np.cumsum(sizes) - sizes
    centered = sorted_values - (np.bincount(sorted_ids, sorted_values, group_count) / sizes.clip(min=1))[sorted_ids]
    lower_counts = np.arange(1, len(values) + 1) - starts[sorted_ids]
    upper_counts = sizes[sorted_ids] - lower_counts
    # One cumulative sum serves all groups: each group is centered, so the sum is zero at the group's end.
    between_cluster_variance = np.where(
        upper_counts > 0, np.cumsum(centered) ** 2 / (lower_counts * upper_counts).clip(min=1), -1
    )
    split_indices = np.lexsort((-between_cluster_variance, sorted_ids))[starts.clip(max=len(values) - 1)]
    return values > sorted_values[split_indices][group_ids]


def fit_mixtures(values: np.ndarray, group_ids: np.ndarray, group_count: int) -> MixtureFit:
    """Fit one mixture to the `values` [value] of each group. `group_ids` [value] are from 0 to `group_count - 1`."""
    values = values.astype(float)
    sizes = np.bincount(group_ids, minlength=group_count).clip(min=1)

    def sum_by_group(weights: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(group_ids, row, group_count) for row in weights])

    def run_m_step(posterior: np.ndarray) -> np.ndarray:
        """Return the log normalizer, mean and variance [3, component, group] for `posterior` [component, value]."""
        counts = sum_by_group(posterior) + 10 * np.finfo(float).eps
        means = sum_by_group(posterior * values) / counts
        variances = sum_by_group(posterior * (values - means[:, group_ids]) ** 2) / counts + VARIANCE_FLOOR
        return np.stack([np.log(counts / counts.sum(0)) - np.log(variances) / 2, means, variances])

    def run_e_step(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior [component, value] and the mean log-likelihood [group]."""
        log_normalizer, mean, variance = parameters[:, :, group_ids]
        log_joint = log_normalizer - (values - mean) ** 2 / (2 * variance)
        log_marginal = np.logaddexp(*log_joint)
        return np.exp(log_joint - log_marginal), np.bincount(group_ids, log_marginal, group_count) / sizes

    is_upper = split_two_means(values, group_ids, group_count)
    has_mixture = np.bincount(group_ids, is_upper, group_count) > 0
    parameters = run_m_step(np.stack([~is_upper, is_upper]).astype(float))
    is_active, previous_log_likelihood = has_mixture, np.full(group_count, -np.inf)
    for _ in range(MAX_ITERATIONS):
        posterior, log_likelihood = run_e_step(parameters)
        parameters = np.where(is_active, run_m_step(posterior), parameters)
        is_active = is_active & (abs(log_likelihood - previous_log_likelihood) >= LOG_LIKELIHOOD_TOLERANCE)
        previous_log_likelihood = log_likelihood
        if not is_active.any():
            break
    means = parameters[1]
    low_posterior = run_e_step(parameters)[0][means.argmin(0)[group_ids], np.arange(len(values))]
    return MixtureFit(
        low_posterior=np.where(has_mixture[group_ids], low_posterior, 1.0),
        mean_gap=np.where(has_mixture, abs(means[0] - means[1]), 0.0),
    )
