"""`fit_kernel_em` on small synthetic versions of the label errors that real datasets have."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score

from noisyprompt.data.annotations import Annotation, Annotations
from noisyprompt.data.classes import build_classes
from noisyprompt.kernel_em.classifier import KernelClassifier
from noisyprompt.label_model.diagnostics import format_fit_warnings
from noisyprompt.noise.synthetic import add_label_noise
from tests.support.synthetic_features import FEATURE_DIM, FeatureSampler, fit_features, normalize_features

SIX_CLASSES = build_classes(tuple("abcdef"), "{}")
ANNOTATIONS = st.builds(Annotation, st.integers(0, 3), st.sampled_from(["", "a", "b"]), st.booleans())


@pytest.fixture(params=range(3))
def sampler(request):
    return FeatureSampler(request.param)


def get_issue_mask(fit):
    return fit.label_posterior.is_label_issue.numpy()


def is_within_range(fit, error_rate):
    return fit.error_rate_range[0] <= error_rate <= fit.error_rate_range[1]


def to_classifier_inputs(features, class_count):
    """Return the feature blocks and the empty text scores of both encoders."""
    blocks = [{"output": output} for output in normalize_features(features)]
    return blocks, [torch.empty(0, features.shape[1], class_count)] * 2


def draw_with_novel_class(sampler, novel_count):
    """Six classes, then a seventh under random labels. A common offset makes all too similar to be outliers."""
    sampler.centers += 3 * sampler.generator.normal(size=(2, 1, FEATURE_DIM))
    true_labels = np.repeat(np.arange(6), 30)
    features = sampler.draw([*true_labels, *[6] * novel_count], 1.2)
    return features, np.concatenate([true_labels, sampler.generator.integers(6, size=novel_count)])


def draw_ambiguous_samples(sampler, count=600):
    """Blend each sample with another class. The probability that it has that class's label grows with the weight."""
    true_labels = np.arange(count) % 6
    other_labels = (true_labels + sampler.generator.integers(1, 6, count)) % 6
    weights = sampler.generator.uniform(0, 0.45, count)
    offsets = sampler.centers[:, other_labels] - sampler.centers[:, true_labels]
    features = sampler.draw(true_labels, 1.2) + weights[:, None] * offsets
    return features, true_labels, np.where(sampler.generator.random(count) < 0.1 + weights, other_labels, true_labels)


def fit_after_corrections(sampler, correction_count):
    """Correct the labels with the lowest scores, and return a second fit and the mask of the remaining errors."""
    features, true_labels, labels = draw_ambiguous_samples(sampler)
    corrected = fit_features(features, labels).label_posterior.label_scores.argsort()[:correction_count].numpy()
    labels[corrected] = true_labels[corrected]
    return fit_features(features, labels), labels != true_labels


def test_fit_flags_burst_under_another_class(sampler):
    true_labels = np.repeat([0, 1, 2], [25, 30, 20])
    features = np.concatenate([sampler.draw(true_labels), sampler.draw_burst(0, 5)], 1)
    fit = fit_features(features, [*true_labels, *[2] * 5])
    assert get_issue_mask(fit).tolist() == [False] * 75 + [True] * 5
    assert fit.label_posterior.predicted_labels[75:].tolist() == [0] * 5
    assert is_within_range(fit, 5 / 80)


def test_fit_flags_mislabeled_bursts_of_several_sizes(sampler):
    true_labels = np.repeat(np.arange(6), 24)
    parts = [sampler.draw(true_labels), sampler.draw_burst(0, 2), sampler.draw_burst(1, 3), sampler.draw_burst(2, 6)]
    fit = fit_features(np.concatenate(parts, 1), [*true_labels, *np.repeat([3, 4, 5], [2, 3, 6])])
    assert get_issue_mask(fit).tolist() == [False] * 144 + [True] * 11


@pytest.mark.parametrize("class_sizes", [(198, 2), (76, 4), (40, 1)])
def test_fit_does_not_flag_rare_class(sampler, class_sizes):
    true_labels = np.repeat([0, 1], class_sizes)
    fit = fit_features(sampler.draw(true_labels), true_labels)
    assert not get_issue_mask(fit).any()
    assert not fit.label_posterior.is_outlier.any()
    assert fit.small_classes == ([1] if class_sizes[1] < 3 else [])


def test_fit_reports_randomly_split_class_as_inseparable(sampler):
    labels = np.repeat(np.arange(6), [38, 38, 24, 24, 24, 24])
    fit = fit_features(sampler.draw(labels.clip(min=1)), labels)
    assert fit.diagnostics.mixtures == {0: (1,), 1: (0,)}
    assert get_issue_mask(fit).sum() <= 4
    assert fit.error_rate_range[1] > 0.15


@pytest.mark.parametrize("seed", range(6))
def test_fit_keeps_distinct_classes_separable_under_heavy_noise(seed):
    sampler, true_labels = FeatureSampler(seed, class_count=10, noise_scale=1.5), np.arange(10).repeat(16)
    is_wrong = sampler.generator.random(len(true_labels)) < 0.5
    labels = true_labels.copy()
    labels[is_wrong] = (true_labels[is_wrong] + sampler.generator.integers(1, 10, is_wrong.sum())) % 10
    assert not fit_features(sampler.draw(true_labels), labels).diagnostics.mixtures


def test_fit_detects_outliers_among_fitted_and_new_samples(sampler):
    true_labels = np.repeat(np.arange(10), np.arange(40, 20, -2))
    labels = np.where(np.arange(len(true_labels)) % 10 == 0, (true_labels + 3) % 10, true_labels)
    outlier_classes = sampler.generator.integers(10, 40, 40)
    features = sampler.draw([*true_labels, *outlier_classes])
    fit = fit_features(features, [*labels, *sampler.generator.integers(10, size=40)])
    is_outlier = fit.label_posterior.is_outlier.numpy()
    assert is_outlier[-40:].sum() >= 36
    assert is_outlier[:-40].sum() <= 3
    assert f1_score(labels != true_labels, get_issue_mask(fit)[:-40]) > 0.95
    assert not get_issue_mask(fit)[is_outlier].any()

    blocks, text_scores = to_classifier_inputs(sampler.draw(np.tile(np.arange(20), 10)), 10)
    logits = fit.classifier.compute_logits(blocks, text_scores)
    is_unknown = fit.classifier.score_outliers(blocks, logits)[1].view(10, 20).float()
    assert is_unknown[:, :10].mean() <= 0.05
    assert is_unknown[:, 10:].mean() >= 0.8


def test_fit_detects_novel_class_among_fitted_and_new_samples(sampler):
    fit = fit_features(*draw_with_novel_class(sampler, 50))
    is_outlier = fit.label_posterior.is_outlier.numpy()
    assert is_outlier[-50:].sum() >= 45
    assert is_outlier[:-50].sum() + get_issue_mask(fit)[:-50].sum() <= 3
    assert "a class that is missing" in format_fit_warnings(fit, SIX_CLASSES)[0]

    true_labels = np.tile(np.arange(7), 20)
    blocks, text_scores = to_classifier_inputs(sampler.draw(true_labels, 1.2), 6)
    restored = KernelClassifier.from_tensors(fit.classifier.to_tensors())
    _, is_unknown = restored.score_outliers(blocks, restored.compute_logits(blocks, text_scores))
    new_posterior = fit.compute_posterior(blocks, text_scores, Annotations.from_labels(true_labels % 6, 6))
    assert f1_score(true_labels == 6, is_unknown) > 0.9
    assert f1_score(true_labels == 6, new_posterior.is_outlier) > 0.9


def test_fit_finds_no_novel_class_in_three_bursts(sampler):
    features, labels = draw_with_novel_class(sampler, 0)
    bursts = [sampler.draw_burst(6, 7) for _ in range(3)]
    fit = fit_features(np.concatenate([features, *bursts], 1), [*labels, *np.repeat([1, 3, 5], 7)])
    assert not fit.classifier.novel_class


def test_fit_excludes_confirmed_samples_from_novel_class(sampler):
    features, labels = draw_with_novel_class(sampler, 50)
    annotations = [[Annotation(int(label), confirmed=index >= len(labels) - 2)] for index, label in enumerate(labels)]
    is_outlier = fit_features(features, annotations).label_posterior.is_outlier
    assert is_outlier[-50:-2].sum() >= 35
    assert not is_outlier[-2:].any()


@pytest.mark.parametrize(("noise_rate", "has_text"), [(0.4, False), (0.6, False), (0.8, True)])
def test_fit_finds_no_novel_class_in_very_noisy_classes(sampler, noise_rate, has_text):
    """At a rate of 0.8 the labels are nearly uniform, so only the text features identify the classes."""
    features, true_labels = draw_with_novel_class(sampler, 0)
    is_wrong = (true_labels < 2) & (sampler.generator.random(len(true_labels)) < noise_rate)
    labels = np.where(is_wrong, (true_labels + sampler.generator.integers(1, 6, len(true_labels))) % 6, true_labels)
    fit = fit_features(features, labels, sampler.centers[0, :6] if has_text else None)
    assert fit.label_posterior.is_outlier.sum() <= 2


@pytest.mark.parametrize("correction_count", [70, 100])
def test_fit_ranks_remaining_errors_and_warns_after_partial_correction(sampler, correction_count):
    fit, is_wrong = fit_after_corrections(sampler, correction_count)
    assert is_within_range(fit, is_wrong.mean())
    assert average_precision_score(is_wrong, -fit.label_posterior.label_scores) > 0.9
    # The remaining errors could all be hard samples, so the flags miss many of them.
    (warning,) = format_fit_warnings(fit, SIX_CLASSES)
    assert warning.startswith(f"Up to {fit.error_rate_range[1]:.0%} of the labels may be wrong")


@pytest.mark.parametrize(("correction_count", "min_f1"), [(40, 0.75), (70, 0.6)])
def test_fit_flags_remaining_errors_after_partial_correction(sampler, correction_count, min_f1):
    fit, is_wrong = fit_after_corrections(sampler, correction_count)
    assert f1_score(is_wrong, get_issue_mask(fit)) > min_f1


def test_fit_never_flags_confirmed_labels_during_iterative_review(sampler):
    features, true_labels, labels = draw_ambiguous_samples(sampler)
    annotations, is_reviewed = [[Annotation(int(label))] for label in labels], np.zeros(len(true_labels), bool)
    for _ in range(4):
        fit = fit_features(features, annotations)
        assert is_within_range(fit, np.mean(labels != true_labels))
        assert not get_issue_mask(fit)[is_reviewed].any()
        for index in fit.label_posterior.label_scores.argsort()[:55].tolist():
            annotations[index].append(Annotation(int(true_labels[index]), confirmed=True))
            labels[index], is_reviewed[index] = true_labels[index], True
    assert np.mean(labels != true_labels) < 0.04


def test_fit_gives_few_flags_and_wide_range_on_overlapping_clean_classes(sampler):
    true_labels = np.repeat(np.arange(20), 25)
    fit = fit_features(sampler.draw(true_labels, 4.0), true_labels)
    assert get_issue_mask(fit).mean() <= 0.02
    assert fit.error_rate_range[0] == 0
    assert fit.error_rate_range[1] > 0.1


def test_fit_weights_accurate_annotator_above_two_inaccurate_ones(sampler):
    true_labels, generator = np.repeat(np.arange(5), 60), sampler.generator

    def draw_annotation(true_label, annotator, accuracy):
        return Annotation(int(true_label if generator.random() < accuracy else generator.integers(5)), annotator)

    accuracies = {"a": 0.4, "b": 0.4, "careful": 0.98}
    annotations = [[draw_annotation(label, *entry) for entry in accuracies.items()] for label in true_labels]
    fit = fit_features(sampler.draw(true_labels, 4.0), annotations)
    assert (fit.label_posterior.given_labels.numpy() == true_labels).mean() < 0.85
    assert (fit.label_posterior.predicted_labels.numpy() == true_labels).mean() > 0.95
    assert fit.noise.error_ratios.argmin() == 2


def test_fit_gains_accuracy_from_unlabeled_samples(sampler):
    true_labels = np.tile(np.arange(5), 100)
    features = sampler.draw(true_labels, 2.5)
    semi_supervised = fit_features(features, [*true_labels[:15], *[[]] * 485]).label_posterior.predicted_labels[15:]
    classifier = fit_features(features[:, :15], true_labels[:15]).classifier
    supervised = classifier.compute_logits(*to_classifier_inputs(features[:, 15:], 5)).argmax(1)
    expected = true_labels[15:]
    assert (semi_supervised.numpy() == expected).mean() > (supervised.numpy() == expected).mean() + 0.03


def test_fit_reports_swapped_class_names_without_flagging_labels(sampler):
    true_labels = np.repeat(np.arange(6), 20)
    fit = fit_features(sampler.draw(true_labels), true_labels, sampler.centers[0, [1, 0, 2, 3, 4, 5]])
    assert fit.diagnostics.name_assignments == [{0: 1, 1: 0}]
    assert not get_issue_mask(fit).any()
    # Correct names with swapped labels would give the same data.
    assert fit.error_rate_range[1] > 1 / 3


@pytest.mark.parametrize("noise_rate", [0.3, 0.45])
def test_fit_recovers_noisy_labels_despite_permuted_class_names(sampler, noise_rate):
    true_labels = np.repeat(np.arange(6), 20)
    labels = add_label_noise(true_labels.tolist(), 6, noise_type="sym", rate=noise_rate, seed=0)
    fit = fit_features(sampler.draw(true_labels), labels, sampler.centers[0, [1, 2, 0, 4, 3, 5]])
    # One wrongly relabeled class would cost a sixth.
    assert (fit.label_posterior.predicted_labels.numpy() == true_labels).mean() > 0.9


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 9), st.lists(ANNOTATIONS, max_size=3)), max_size=25), st.booleans())
def test_fit_is_consistent_for_any_annotations_and_duplicates(samples, has_text):
    sampler = FeatureSampler(0)
    image_indices, annotations = zip((0, [Annotation(3)]), *samples, strict=True)
    features = sampler.draw(np.arange(10) % 4)[:, image_indices]
    fit = fit_features(features, annotations, sampler.centers[0, :4] if has_text else None)
    label_posterior, (low, high) = fit.label_posterior, fit.error_rate_range
    torch.testing.assert_close(label_posterior.posterior.sum(1), torch.ones(len(annotations)))
    assert 0 <= low <= label_posterior.error_rate <= high <= 1 + 1e-6
    assert (label_posterior.label_scores[label_posterior.is_confirmed] == 1).all()
    assert all(tensor.isfinite().all() for tensor in fit.classifier.to_tensors().values())
