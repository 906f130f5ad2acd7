"""What a fit can and cannot tell about the error rate and the accuracy."""

import math

from torch import Tensor

from noisyprompt._internal.intervals import compute_wilson_interval
from noisyprompt.kernel_em.noise import MAX_LABEL_ACCURACY

# The model is trained on the labels, so it shares their systematic errors and underestimates its own error rate.
MODEL_ERROR_FACTOR = 2.0
# How fast the threshold for an issue rises with the evidence that a set has wrong labels.
ISSUE_ODDS_SLOPE = 500.0


def compute_min_error_count(error_probabilities: Tensor, logits: Tensor, is_contradicted: Tensor) -> float:
    """Return a lower bound on the number of wrong labels. The parameters have an entry for each label.

    One bound is the sum of `error_probabilities`, less the noise that the model always assumes. The other is the number
    of labels that `is_contradicted` by the out-of-sample `logits`, less the model's own errors.
    """
    expected, contradicted = float(error_probabilities.sum()), float(is_contradicted.sum())
    return max(
        expected - _compute_tolerance(expected) - (1 - MAX_LABEL_ACCURACY) * len(logits),
        contradicted - _compute_tolerance(contradicted) - _compute_max_model_errors(logits),
        0.0,
    )


def compute_max_issue_score(min_error_rate: float, error_rate: float, contradiction_rate: float) -> float:
    """Return the label score under which a contradicted label is an issue.

    It is 0.5 in a set that may be clean. The nearer `min_error_rate` is to the estimated `error_rate`, the more surely
    the set has errors, and then the contradictions that the posterior takes for hard images hide more of them.
    """
    evidence = min_error_rate / max(error_rate, min_error_rate, 1e-9)
    odds = 1 + ISSUE_ODDS_SLOPE * evidence * max(contradiction_rate - error_rate, 0)
    return odds / (1 + odds)


def compute_max_error_count(logits: Tensor, is_contradicted: Tensor) -> float:
    """Return an upper bound on the number of wrong labels, from out-of-sample `logits` [sample, class].

    A wrong label either `is_contradicted` [sample] by the prediction, or the prediction is wrong too.
    """
    count = float(is_contradicted.sum()) + _compute_max_model_errors(logits)
    return min(count + _compute_tolerance(count), len(logits))


def _compute_max_model_errors(logits: Tensor) -> float:
    return MODEL_ERROR_FACTOR * float((1 - logits.softmax(1).amax(1)).sum())


def _compute_tolerance(count: float) -> float:
    """Two standard deviations of a Poisson `count`."""
    return 2 * math.sqrt(max(count, 1))


def compute_accuracy_range(matching_count: int, expected_count: float, count: int) -> tuple[float, float]:
    """Return a 95% range of the accuracy, from `count` out-of-sample predictions.

    `matching_count` of them equal the given label, and `expected_count` are correct by the posterior.
    """
    if not count:
        return 0.0, 1.0
    low, _ = compute_wilson_interval(matching_count / count, 1 / count)
    _, high = compute_wilson_interval(max(matching_count, round(expected_count)) / count, 1 / count)
    return low, high
