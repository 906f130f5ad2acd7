"""Evaluate a predictor on a held-out split, and report what makes the accuracy unreliable."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from noisyprompt.config.schema import Config
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.data.fingerprint import compute_split_digest
from noisyprompt.data.near_duplicates import find_leaks
from noisyprompt.data.task import Task
from noisyprompt.encoders.backbone import Backbone
from noisyprompt.label_model.duplicates import find_duplicate_groups
from noisyprompt.runs.checkpoints import save_torch_file
from noisyprompt.runs.log import RunLogger
from noisyprompt.runs.run_directory import CLASS_METRICS_FILE, TEST_PREDICTIONS_FILE
from noisyprompt.training.evaluation_tables import write_evaluation_tables
from noisyprompt.training.metrics import ClassificationMetrics, compute_accuracy
from noisyprompt.training.predictors import Predictor

# In percentage points. An accuracy further below the zero-shot accuracy gives a warning.
MAX_DROP_BELOW_ZERO_SHOT = 5
# The fields of `result.json` when nothing was evaluated.
UNEVALUATED_METRICS: dict[str, Any] = {"accuracy": None, "zero_shot_accuracy": None}


def _find_leaked_images(dataset: Dataset, split: Split, backbone: Backbone) -> np.ndarray:
    """Return the mask [image] of `split`'s near-duplicates of training images. A benchmark's split has none."""
    train = dataset.train
    if not dataset.is_user_data or not train or not split:
        return np.zeros(len(split), bool)
    samples = dataset.get_samples(train.paths + split.paths)
    group_ids = find_duplicate_groups(samples, train.labels + split.labels, backbone)
    return find_leaks(group_ids, [0] * len(train) + [1] * len(split))[len(train) :]


def evaluate_split(
    predictor: Predictor,
    backbone: Backbone,
    task: Task,
    split_name: str,
    config: Config,
    log: RunLogger,
    *,
    writes_tables: bool = False,
) -> dict[str, Any]:
    """Evaluate `predictor` and zero-shot classification on the split `split_name` of `task`.

    `backbone` gives the embeddings for finding leaks.
    Writes the metrics that `config.test` selects to `log`, and returns them as fields of `result.json`. With
    `writes_tables`, also writes the predictions, per-class metrics and confusion matrix to the run directory.
    """
    dataset, full_split = task.dataset, task.dataset.splits[split_name]
    is_leak = _find_leaked_images(dataset, full_split, backbone)
    split = full_split.select(np.flatnonzero(~is_leak))
    caveats = _get_accuracy_caveats(dataset, full_split, split)
    if not split:
        return UNEVALUATED_METRICS | caveats
    log.info(f"Evaluate on the *{split_name}* set")
    samples, class_names = dataset.get_samples(split.paths), task.classes.labels
    probabilities = predictor.predict(dataset.get_samples(full_split.paths)).probabilities.numpy()
    if writes_tables:
        write_evaluation_tables(Path(config.output_dir), class_names, full_split, probabilities, is_leak)
        log.info(f"Wrote {TEST_PREDICTIONS_FILE} and {CLASS_METRICS_FILE} to {config.output_dir}")
    predicted_labels = probabilities.argmax(1)[~is_leak]
    metrics = ClassificationMetrics(split.labels, predicted_labels, len(class_names))
    zero_shot_labels = predictor.predict_zero_shot(samples)
    zero_shot_accuracy = None if zero_shot_labels is None else compute_accuracy(split.labels, zero_shot_labels.numpy())
    if caveats:
        log.info(caveats["accuracy_note"])
    log.info(metrics.format_summary())
    fields: dict[str, Any] = {
        "accuracy": metrics.accuracy,
        "zero_shot_accuracy": zero_shot_accuracy,
        "macro_f1": metrics.macro_f1,
        "test_images": len(split),
        "test_digest": compute_split_digest(dataset, split),
        **caveats,
    }
    if config.test.per_class_result:
        log.info(metrics.format_per_class_results(class_names))
        present_names = [class_names[label] for label in metrics.present_labels]
        fields["class_accuracies"] = dict(zip(present_names, metrics.class_accuracies.tolist(), strict=True))
    if config.test.compute_cmat:
        save_torch_file(Path(config.output_dir, "cmat.pt"), torch.from_numpy(metrics.compute_confusion_matrix()))
    if zero_shot_accuracy is not None and metrics.accuracy < zero_shot_accuracy - MAX_DROP_BELOW_ZERO_SHOT:
        advice = "Run `noisyprompt audit`, and look for a cue, such as a watermark, that only one split's classes have."
        if config.trainer.name != "KernelEM":
            advice = "Training reduced the accuracy: use a noise-robust trainer, such as KernelEM, or a lower OPTIM.LR."
        log.warning(
            f"{config.output_dir} ends at {metrics.accuracy:.1f}%, far under zero-shot's {zero_shot_accuracy:.1f}%. "
            + advice
        )
    predicted_class_count, class_count = len(np.unique(predicted_labels)), len(metrics.present_labels)
    if 2 * predicted_class_count <= class_count:
        log.warning(f"{config.output_dir} predicts only {predicted_class_count} of {class_count} classes.")
    return fields


def _get_accuracy_caveats(dataset: Dataset, full_split: Split, evaluated_split: Split) -> dict[str, Any]:
    """Return the fields of `result.json` that report removed leaks and reviewed labels. Empty if there are none."""
    sentences = []
    if leak_count := len(full_split) - len(evaluated_split):
        sentences.append(
            f"{leak_count:,} of {len(full_split):,} test images are near-duplicates of training images, and were "
            "excluded."
        )
    if relabeled_count := sum(path in dataset.review.relabeled_paths for path in evaluated_split.paths):
        sentences.append(
            f"{relabeled_count:,} of {len(evaluated_split):,} test labels were changed in a review of this program's "
            "suggestions, which biases its accuracy upwards."
        )
    return {"accuracy_note": " ".join(sentences), "leaked_test_images": leak_count} if sentences else {}
