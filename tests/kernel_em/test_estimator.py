"""`KernelEMClassifier` and its options."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from noisyprompt import KernelEMClassifier, KernelEMOptions, UserError
from noisyprompt.noise.synthetic import add_label_noise


def make_clusters(class_sizes, noise_scale=1.2, dim=48):
    """Return features [sample, dim], their true labels, and the class centers."""
    generator = np.random.default_rng(0)
    centers = generator.normal(size=(len(class_sizes), dim))
    true_labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return centers[true_labels] + noise_scale * generator.normal(size=(len(true_labels), dim)), true_labels, centers


def make_noisy_labels(true_labels, noise_type, rate):
    class_count = true_labels.max() + 1
    return np.array(add_label_noise(true_labels.tolist(), class_count, noise_type=noise_type, rate=rate, seed=0))


@pytest.mark.parametrize(("noise_type", "rate"), [("sym", 0.4), ("asym", 0.3), ("pairflip", 0.3)])
@pytest.mark.parametrize("class_sizes", [[30] * 6, [80, 50, 25, 20, 15, 12]], ids=["balanced", "unbalanced"])
def test_fit_recovers_true_labels_and_noise_rate(class_sizes, noise_type, rate):
    features, true_labels, _ = make_clusters(class_sizes)
    labels = make_noisy_labels(true_labels, noise_type, rate)
    model = KernelEMClassifier().fit(features, labels)
    # Without names, wrong labels that outnumber a small class's own are in part taken for hard samples.
    is_outnumbered = (
        any((true_labels[labels == label] != label).mean() > 0.5 for label in range(6)) and noise_type == "asym"
    )
    error_rate = (labels != true_labels).mean()
    assert (model.predicted_labels_ == true_labels).mean() > (0.9 if is_outnumbered else 0.95)
    assert model.noise_rate_ == pytest.approx(error_rate, abs=0.07 if is_outnumbered else 0.05)
    assert model.noise_rate_range_[0] <= error_rate <= model.noise_rate_range_[1]
    np.testing.assert_allclose(model.noise_matrix_.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("text_kind", ["none", "correct", "random", "permuted"])
def test_fit_does_not_flag_clean_unbalanced_labels(text_kind):
    features, true_labels, centers = make_clusters([3, 4, 5, 8, 12, 20, 20, 60, 100])
    random_text = np.random.default_rng(1).normal(size=centers.shape)
    text_features = {"none": None, "correct": centers, "random": random_text, "permuted": np.roll(centers, 1, 0)}
    assert KernelEMClassifier(text_features[text_kind]).fit(features, true_labels).is_label_issue_.mean() <= 0.01


def test_fit_with_text_recovers_mostly_wrong_labels():
    features, true_labels, centers = make_clusters([16] * 6)
    labels = make_noisy_labels(true_labels, "pairflip", 0.75)
    assert KernelEMClassifier(centers, equal_classes=True).fit(features, labels).score(features, true_labels) > 0.95


def test_fit_flags_all_duplicates_of_mislabeled_sample():
    features, true_labels, _ = make_clusters([20] * 4)
    labels = make_noisy_labels(true_labels, "sym", 0.2)
    mislabeled_index = np.flatnonzero(labels != true_labels)[0]
    indices = [*range(80), *[mislabeled_index] * 10]
    assert KernelEMClassifier().fit(features[indices], labels[indices]).is_label_issue_[80:].all()


def test_fit_with_fewer_landmarks_than_classes_matches_exact_kernel():
    features, labels, _ = make_clusters([30] * 30, noise_scale=3.5, dim=384)
    is_train = np.arange(900) % 30 < 5
    exact_accuracy, approximate_accuracy = (
        KernelEMClassifier(options=options)
        .fit(features[is_train], labels[is_train])
        .score(features[~is_train], labels[~is_train])
        for options in (KernelEMOptions(), KernelEMOptions(max_exact=0, landmarks=10))
    )
    assert approximate_accuracy > exact_accuracy - 0.02 > 0.5


def test_fit_matches_logistic_regression_on_many_small_classes():
    generator, labels = np.random.default_rng(0), np.tile(np.arange(150), 20)
    features = generator.normal(size=(150, 150))[labels] + 2.4 * generator.normal(size=(len(labels), 150))
    accuracy, baseline_accuracy = (
        model.fit(features[:750], labels[:750]).score(features[750:], labels[750:])
        for model in (KernelEMClassifier(), LogisticRegression(alpha=1000))
    )
    assert 0.5 < baseline_accuracy < accuracy + 0.01


def test_fit_rejects_text_features_of_wrong_shape():
    features, labels, centers = make_clusters([5, 5, 5])
    with pytest.raises(UserError, match=r"must end in \(3, 48\)"):
        KernelEMClassifier(centers[:2]).fit(features, labels)


def test_options_reject_value_out_of_range():
    with pytest.raises(UserError, match="RIDGE is 0"):
        KernelEMOptions(ridge=0)


@parametrize_with_checks([KernelEMClassifier()])
def test_estimator_follows_scikit_learn_conventions(estimator, check):
    check(estimator)
