"""The noise types `instance` and `zero_shot`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt.noise.synthetic import add_label_noise
from tests.support.files import read_csv_rows
from tests.support.runs import create_tiny_run, train_tiny_run

LABELS = np.repeat(np.arange(4), 50)


def draw_labels(noise_type, rate, seed, model_output):
    """Return `LABELS` with noise. `model_output` [image, dim] serves as both the features and the logits."""
    request_fields = {"image_features": lambda: model_output, "zero_shot_logits": lambda: model_output}
    return np.array(add_label_noise(LABELS.tolist(), 4, noise_type=noise_type, rate=rate, seed=seed, **request_fields))


@given(st.sampled_from(["instance", "zero_shot"]), st.integers(1, 99), st.integers(0, 99))
def test_instance_dependent_noise_has_exact_rate_and_is_deterministic(noise_type, percent, seed):
    model_output = np.random.default_rng(seed).normal(size=(200, 4)) + 2 * np.eye(4)[LABELS]
    labels = draw_labels(noise_type, percent / 100, seed, model_output)
    assert (labels != LABELS).sum() == 2 * percent
    assert labels.tolist() == draw_labels(noise_type, percent / 100, seed, model_output).tolist()


def test_instance_noise_flips_ambiguous_images_to_similar_class():
    is_ambiguous, similar_labels = np.arange(200) % 5 == 0, (LABELS + 2) % 4
    features = np.eye(8)[LABELS] + is_ambiguous[:, None] * np.eye(8)[similar_labels]
    features += 0.05 * np.random.default_rng(0).normal(size=features.shape)
    labels = draw_labels("instance", 0.15, 0, features)
    is_flipped = labels != LABELS
    assert is_ambiguous[is_flipped].mean() > 0.5  # Uniform noise gives 0.2.
    assert (labels == similar_labels)[is_flipped].mean() > 0.66  # Uniform noise gives 1/3.


def test_zero_shot_noise_flips_misclassified_images_first_and_then_smallest_margins():
    logits = np.random.default_rng(0).normal(size=(200, 4)) + 1.5 * np.eye(4)[LABELS]
    predictions = logits.argmax(1)
    is_misclassified = predictions != LABELS
    assert 0.1 < is_misclassified.mean() < 0.5
    assert draw_labels("zero_shot", 1, 0, logits).tolist() == predictions.tolist()
    low_noise, high_noise = draw_labels("zero_shot", 0.1, 0, logits), draw_labels("zero_shot", 0.5, 0, logits)
    assert (low_noise == predictions)[low_noise != LABELS].all()
    assert low_noise.tolist() != draw_labels("zero_shot", 0.1, 1, logits).tolist()
    assert (high_noise == predictions)[is_misclassified].all()
    margins = np.diff(np.sort(logits), axis=1)[:, -1]
    assert margins[(high_noise != LABELS) & ~is_misclassified].max() < margins[high_noise == LABELS].min()


@pytest.mark.slow
def test_zero_shot_noise_matches_zero_shot_trainer_with_any_backbone(color_dataset, weight_files, tmp_path):
    clean_settings = {"DATASET.NOISE_RATE": 0, "TRAINER.COOP.PREC": "fp32"}
    train_tiny_run("ZeroshotCLIP", color_dataset, weight_files["vit"], tmp_path, clean_settings)
    settings = {"DATASET.NOISE_TYPE": "zero_shot", "DATASET.NOISE_RATE": 1, "DATASET.NOISE_MODEL": weight_files["vit"]}
    task = create_tiny_run("CoOp", color_dataset, weight_files["resnet"], tmp_path / "other", settings).task
    expected = [row["predicted_label"] for row in read_csv_rows(tmp_path / "labels.csv")]
    assert [task.classes.labels[label] for label in task.given_labels] == expected
