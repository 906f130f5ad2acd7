"""A sample of labels to review, and the error rate that the review implies. Does not import torch.

The scores alone cannot tell wrong labels from hard images, and a short review can. The sample is a priority sample, so
each prefix of it is one too, and a reviewer can stop at any image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from noisyprompt._internal.hashing import compute_content_digest
from noisyprompt._internal.intervals import compute_wilson_interval
from noisyprompt.auditing.findings import LabelFinding

SAMPLE_SIZE = 200
# The scores are overconfident. Their logits times this give the sampling weights, and the prior of the recalibration.
LOGIT_SCALE = 0.3
# Of the normal priors on the recalibration's intercept and slope.
PRIOR_PRECISIONS = (0.25, 4.0)
NEWTON_STEPS = 12
# Logits are rounded to this, so that a histogram holds a dataset of any size.
LOGIT_STEP = 0.25
MIN_PROBABILITY = 1e-6


class ErrorRateEstimate(NamedTuple):
    """The fraction of wrong labels with its 95% confidence interval, and the recalibration of the scores."""

    rate: float
    low: float
    high: float
    intercept: float
    slope: float

    def recalibrate_scores(self, label_scores: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return the probability that each label is right, from its entry of `label_scores` and the review."""
        return expit(-self.intercept - self.slope * _compute_error_logits(label_scores))


@dataclass(frozen=True)
class ReviewSample:
    """Unconfirmed labels in the order of review, drawn with more weight where the score is uncertain."""

    # Into the findings.
    indices: list[int]
    # The logit of each one's error probability.
    logits: np.ndarray
    # Entry `count - 1` times a weight is an inclusion probability among the first `count`, or exceeds 1.
    thresholds: np.ndarray
    # The distinct logits of all unconfirmed labels, and the count of each.
    population_logits: np.ndarray
    population_counts: np.ndarray
    # With the confirmed ones, which are right.
    label_count: int

    def get_inclusion_probabilities(self, count: int) -> np.ndarray:
        """Return the probability that each of the first `count` images had of being among them."""
        return np.minimum(1, _compute_weights(self.logits[:count]) * self.thresholds[count - 1])

    def estimate_error_rate(self, is_wrong: Sequence[bool] | np.ndarray) -> ErrorRateEstimate:
        """Return the estimate from a review of the sample's first images, with an entry of `is_wrong` for each.

        It is the mean of the recalibrated error probabilities, plus the Horvitz-Thompson sum of their residuals.
        """
        count = len(is_wrong)
        if not 0 < count <= len(self.indices):
            raise ValueError(f"is_wrong must have 1 to {len(self.indices)} entries, but has {count}.")
        outcomes, logits = np.asarray(is_wrong, float), self.logits[:count]
        intercept, slope = _fit_recalibration(logits, outcomes)
        probabilities, inclusion = (
            expit(intercept + slope * self.population_logits),
            self.get_inclusion_probabilities(count),
        )
        residuals = (outcomes - expit(intercept + slope * logits)) / inclusion
        rate = min(max((self.population_counts @ probabilities + residuals.sum()) / self.label_count, 0), 1)
        # A sample can miss the rare errors among the low weights, so its own variance is at times far too low.
        population_inclusion = np.minimum(1, _compute_weights(self.population_logits) * self.thresholds[count - 1])
        model_variance = self.population_counts @ (probabilities * (1 - probabilities) * (1 / population_inclusion - 1))
        variance = max((1 - inclusion) @ residuals**2, model_variance) / self.label_count**2
        # Wilson's interval, for the size of a simple random sample with that variance.
        model_rate = self.population_counts @ probabilities / self.label_count
        low, high = compute_wilson_interval(rate, variance / (model_rate * (1 - model_rate)))
        return ErrorRateEstimate(float(rate), float(low), float(high), intercept, slope)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, with the weights, for the review page's copy of the estimator."""
        return {
            "indices": self.indices,
            "logits": self.logits.tolist(),
            "weights": _compute_weights(self.logits).tolist(),
            "thresholds": self.thresholds.tolist(),
            "population_logits": self.population_logits.tolist(),
            "population_weights": _compute_weights(self.population_logits).tolist(),
            "population_counts": self.population_counts.tolist(),
            "label_count": self.label_count,
        }


def draw_review_sample(findings: Sequence[LabelFinding], names: Sequence[str] | None = None) -> ReviewSample:
    """Return a sample of the labels of `findings`.

    The random numbers are digests of `names`, by default the file paths, so the same audit gives the same sample.
    """
    names = names or [finding.filepath for finding in findings]
    labeled = [index for index, finding in enumerate(findings) if finding.label_score is not None]
    population = np.array([index for index in labeled if not findings[index].is_confirmed], int)
    logits = _compute_error_logits([findings[index].label_score or 0 for index in population])
    digests = (compute_content_digest(names[index].encode(errors="replace")) for index in population)
    priorities = np.array([int.from_bytes(digest[:6]) / 256**6 for digest in digests]) / _compute_weights(logits)
    order = priorities.argsort(kind="stable")[: SAMPLE_SIZE + 1]
    # Once every label is in the sample, each had the probability 1.
    thresholds = np.append(priorities[order][1:], 1 / MIN_PROBABILITY)[: min(SAMPLE_SIZE, len(order))]
    order = order[:SAMPLE_SIZE]
    return ReviewSample(
        population[order].tolist(), logits[order], thresholds, *np.unique(logits, return_counts=True), len(labeled)
    )


def _compute_error_logits(label_scores: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.round(-logit(np.clip(label_scores, MIN_PROBABILITY, 1 - MIN_PROBABILITY)) / LOGIT_STEP) * LOGIT_STEP


def _compute_weights(logits: np.ndarray) -> np.ndarray:
    """Neyman's allocation: the standard deviation of each outcome."""
    probabilities = expit(LOGIT_SCALE * logits)
    return np.sqrt(probabilities * (1 - probabilities))


def _fit_recalibration(logits: np.ndarray, outcomes: np.ndarray) -> tuple[float, float]:
    """Return the intercept and slope of a logistic regression of `outcomes` on `logits` (Platt scaling)."""
    inputs, precision = np.stack([np.ones_like(logits), logits], 1), np.diag(PRIOR_PRECISIONS)
    prior_mean, parameters = np.array([0, LOGIT_SCALE]), np.zeros(2)
    for _ in range(NEWTON_STEPS):
        fitted = expit(inputs @ parameters)
        gradient = inputs.T @ (outcomes - fitted) - precision @ (parameters - prior_mean)
        parameters += np.linalg.solve(inputs.T * (fitted * (1 - fitted)) @ inputs + precision, gradient)
    return float(parameters[0]), float(parameters[1])
