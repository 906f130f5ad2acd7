"""A run's tables on its test images: predictions, per-class metrics and the confusion matrix."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from noisyprompt._internal.files import write_csv
from noisyprompt.data.dataset import Split
from noisyprompt.runs.run_directory import CLASS_METRICS_FILE, CONFUSION_MATRIX_FILE, TEST_PREDICTIONS_FILE

# The matrix's size is quadratic in the class count: 10,000 classes would need 200 MB.
MAX_CONFUSION_MATRIX_CLASSES = 1_000


def write_evaluation_tables(
    run_directory: Path, class_names: Sequence[str], split: Split, probabilities: np.ndarray, is_leak: np.ndarray
) -> None:
    """Write the tables for the `probabilities` [image, class] of the images of `split` to `run_directory`.

    The images in the mask `is_leak` [image] have a prediction, but are excluded from the metrics and the matrix.
    """
    from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

    given_labels, predicted_labels = np.array(split.labels), probabilities.argmax(1)
    columns: dict[str, Sequence[object]] = {
        "filepath": split.paths,
        "given_label": [class_names[label] for label in given_labels],
        "predicted_label": [class_names[label] for label in predicted_labels],
        "confidence": probabilities.max(1).astype(float).round(6).tolist(),
        "is_correct": (given_labels == predicted_labels).tolist(),
        "is_leakage_issue": is_leak.tolist(),
    }
    write_csv(run_directory / TEST_PREDICTIONS_FILE, list(columns), zip(*columns.values(), strict=True))

    label_pair, class_indices = (given_labels[~is_leak], predicted_labels[~is_leak]), np.arange(len(class_names))
    *scores, image_counts = precision_recall_fscore_support(
        *label_pair, labels=class_indices, average=None, zero_division=np.nan
    )
    percentages = [["" if np.isnan(score) else round(100 * float(score), 2) for score in column] for column in scores]
    rows = zip(class_names, image_counts.astype(int).tolist(), *percentages, strict=True)
    write_csv(run_directory / CLASS_METRICS_FILE, ["label", "images", "precision", "recall", "f1"], rows)

    if len(class_names) <= MAX_CONFUSION_MATRIX_CLASSES:
        matrix = confusion_matrix(*label_pair, labels=class_indices).tolist()
        matrix_rows = ([name, *counts] for name, counts in zip(class_names, matrix, strict=True))
        write_csv(run_directory / CONFUSION_MATRIX_FILE, ["given_label", *class_names], matrix_rows)
