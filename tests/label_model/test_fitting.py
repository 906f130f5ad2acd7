"""The label model on images, through the audit and training."""

import random

import pytest

import noisyprompt
from tests.support.images import CLASS_COLORS, make_noisy_image


@pytest.mark.slow
def test_label_model_scores_images_beyond_max_voters(weight_files):
    generator = random.Random(0)
    true_labels = [name for name in CLASS_COLORS for _ in range(45)]
    images = [make_noisy_image(CLASS_COLORS[name], generator) for name in true_labels]
    labels = [true_labels[index - 60] if index % 10 == 0 else name for index, name in enumerate(true_labels)]
    settings = {"TRAINER.KERNELEM.MAX_VOTERS": 100}
    audit = noisyprompt.audit(images, labels, backbone=weight_files["vit"], settings=settings)
    assert sorted(int(finding.filepath.rpartition("#")[2]) for finding in audit.issues) == list(range(0, 180, 10))


def test_label_model_estimates_accuracy_without_test_split(color_dataset, weight_files, run_cli, tmp_path):
    output = run_cli("train", color_dataset / "train", "--backbone", weight_files["vit"], "--output-dir", tmp_path)
    assert "Estimated accuracy: 91% to 100%. It is based on 40 training images" in output
