import json

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from noisyprompt.auditing.findings import LabelFinding
from noisyprompt.auditing.review_sample import draw_review_sample


def make_findings(scores, confirmed_count=0):
    return [
        LabelFinding(f"{index}.png", "a", "a", score, False, "train", is_confirmed=index < confirmed_count)
        for index, score in enumerate(scores)
    ]


def make_population(count, intercept):
    """Return label scores that are miscalibrated by `intercept` and a factor of 2, and which labels are wrong."""
    generator = np.random.default_rng(0)
    logits = generator.normal(-3, 3, count)
    return expit(-2 * (logits - intercept)).tolist(), generator.random(count) < expit(logits)


@pytest.mark.parametrize("intercept", [-1, 2])
def test_estimate_error_rate_covers_truth_and_beats_random_sample(intercept):
    scores, is_wrong = make_population(800, intercept)
    findings, estimates = make_findings(scores), []
    for draw in range(100):
        sample = draw_review_sample(findings, [f"{draw}/{index}" for index in range(len(scores))])
        estimates.append(sample.estimate_error_rate(is_wrong[sample.indices[:100]]))
    rates, lows, highs = np.array(estimates).T[:3]
    random_interval = binomtest(round(100 * is_wrong.mean()), 100).proportion_ci(method="wilson")
    assert rates.mean() == pytest.approx(is_wrong.mean(), abs=0.01)
    assert ((lows <= is_wrong.mean()) & (is_wrong.mean() <= highs)).mean() >= 0.92
    assert (highs - lows).mean() < 0.8 * (random_interval.high - random_interval.low)
    recalibrated = np.mean([estimate.recalibrate_scores(scores) for estimate in estimates], 0)
    assert np.mean((recalibrated - ~is_wrong) ** 2) < np.mean((np.array(scores) - ~is_wrong) ** 2)


def test_estimate_error_rate_is_exact_after_review_of_all_labels():
    scores, is_wrong = make_population(30, 0)
    sample = draw_review_sample(make_findings([*scores, None], confirmed_count=5))
    assert sorted(sample.indices) == list(range(5, 30))
    assert (sample.get_inclusion_probabilities(25) == 1).all()
    assert sample.estimate_error_rate(is_wrong[sample.indices])[:3] == pytest.approx([is_wrong[5:].sum() / 30] * 3)
    json.dumps(sample.to_dict(), allow_nan=False)


@pytest.mark.parametrize("score", [0.0, 1.0])
@pytest.mark.parametrize("is_wrong", [False, True])
def test_estimate_error_rate_of_unanimous_review_is_not_certain(score, is_wrong):
    estimate = draw_review_sample(make_findings([score] * 1000)).estimate_error_rate([is_wrong] * 50)
    assert estimate.low <= is_wrong + 1e-9
    assert estimate.high >= is_wrong - 1e-9
    assert 0.05 < estimate.high - estimate.low < 0.25


def test_estimate_error_rate_rejects_more_outcomes_than_images():
    with pytest.raises(ValueError, match="1 to 2 entries, but has 3"):
        draw_review_sample(make_findings([0.5, 0.5])).estimate_error_rate([True] * 3)
