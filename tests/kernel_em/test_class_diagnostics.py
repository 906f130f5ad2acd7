"""Errors of a class or a cluster, from synthetic features to the audit's class issues."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from noisyprompt.auditing.class_issues import build_class_issues
from noisyprompt.auditing.messages import format_audit_summary
from noisyprompt.data.annotations import Annotation, Annotations
from noisyprompt.kernel_em.class_diagnostics import Vocabulary
from noisyprompt.kernel_em.ensemble import compute_text_scores
from noisyprompt.kernel_em.fit import fit_kernel_em
from tests.support.audits import make_audit
from tests.support.synthetic_features import FeatureSampler, normalize_features

SAMPLER_CLASSES = 12
# Makes the name of an image's class lead the others by about 12 logits, as CLIP's does.
LOGIT_SCALE = 14


def fit_with_names(true_labels, labels, name_centers=None, confirmed=()):
    """Return the fit and its class issues. Class `c` is named for the center `name_centers[c]`, by default `c`."""
    sampler, class_count = FeatureSampler(0, SAMPLER_CLASSES), max(labels) + 1
    outputs, (names,) = normalize_features(sampler.draw(true_labels)), normalize_features(sampler.centers[:1])
    text = names[list(name_centers or range(class_count))]
    words = [f"word {index}" for index in range(SAMPLER_CLASSES)]
    vocabulary = Vocabulary(outputs[0], LOGIT_SCALE * text, lambda: (words, LOGIT_SCALE * names))
    annotations = [[Annotation(int(label), confirmed=index in confirmed)] for index, label in enumerate(labels)]
    scores = compute_text_scores(outputs[0], text[None]) * LOGIT_SCALE / 100
    fit = fit_kernel_em(outputs, Annotations.from_samples(annotations, class_count), [scores], vocabulary=vocabulary)
    model = SimpleNamespace(fit=fit, label_posterior=fit.label_posterior)
    return fit, build_class_issues(model, model, range(len(labels)), "abcdefgh")


def test_fit_lists_names_and_flags_foreign_cluster():
    fit, (issue,) = fit_with_names(np.repeat([0, 1, 2, 9], 25), np.repeat([0, 1, 2, 2], 25))
    assert (issue.type, issue.classes, issue.suggested_name) == ("mixed_class", ("c",), "word 9")
    assert issue.filepaths == tuple(range(75, 100))
    assert fit.label_posterior.is_label_issue.tolist() == [False] * 75 + [True] * 25
    assert fit.label_posterior.is_foreign.equal(fit.label_posterior.is_label_issue)

    blocks = [{"output": output} for output in normalize_features(FeatureSampler(0, SAMPLER_CLASSES).draw([2, 9]))]
    scores = [blocks[0]["output"].new_zeros(prompt_count, 2, 3) for prompt_count in (1, 0)]
    outside = fit.compute_posterior(blocks, scores, Annotations.from_labels([2, 2], 3))
    assert outside.is_label_issue.tolist() == outside.is_foreign.tolist() == [False, True]


def test_fit_finds_no_mixed_class_in_confirmed_cluster():
    assert not fit_with_names(np.repeat([0, 1, 2, 9], 25), np.repeat([0, 1, 2, 2], 25), confirmed=range(75, 100))[1]


def test_fit_corrects_swap_of_most_labels():
    true_labels, labels = np.repeat(range(4), 30), np.repeat([0, 1, 0, 1, 2, 3], [6, 24, 24, 6, 30, 30])
    fit, issues = fit_with_names(true_labels, labels)
    assert {(issue.classes, issue.suggested_name) for issue in issues} == {(("a",), "b"), (("b",), "a")}
    assert fit.label_posterior.predicted_labels.tolist() == true_labels.tolist()


def test_fit_assigns_shifted_names():
    true_labels = np.repeat(range(4), 12)
    fit, (issue,) = fit_with_names(true_labels, (true_labels + 1) % 4)
    assert (issue.type, issue.assignment) == ("name_mismatch", {"a": "d", "b": "a", "c": "b", "d": "c"})
    assert not fit.label_posterior.is_label_issue.any()
    assert fit.error_rate_range[1] == 1
    summary = format_audit_summary(replace(make_audit(), labels=[], class_issues=[issue]))
    assert summary[0].startswith("Name mismatch: 48 images in 4 classes")
    assert not any("look wrong" in line or "Estimated error rate" in line for line in summary)


@pytest.mark.parametrize(
    ("extra_labels", "classes", "suggested_name"), [([0] * 20, ("h", "a"), "a"), ([0, 1, 2] * 30, tuple("habc"), "")]
)
def test_fit_reports_synonym_and_parent_class(extra_labels, classes, suggested_name):
    base_labels = np.repeat(range(7), 30).tolist()
    labels = base_labels + [7] * len(extra_labels)
    fit, (issue,) = fit_with_names(base_labels + extra_labels, labels, name_centers=[*range(7), 11])
    assert (issue.type, issue.classes, issue.suggested_name) == ("overlapping_classes", classes, suggested_name)
    assert not fit.label_posterior.is_label_issue[:210].any()
