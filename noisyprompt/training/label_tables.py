"""A run's per-image tables: `labels.csv` and `losses.csv`."""

from collections.abc import Sequence
from pathlib import Path

from noisyprompt._internal.files import write_csv
from noisyprompt.data.task import Task
from noisyprompt.denoise.verdict import Verdict
from noisyprompt.noise.noise_file import format_true_labels
from noisyprompt.runs.run_directory import LABELS_FILE, LOSSES_FILE


def write_label_tables(run_directory: Path, task: Task, verdict: Verdict) -> None:
    """Write `verdict` on the training images of `task` to `labels.csv` in `run_directory`, and any `losses.csv`."""
    class_names, paths = task.classes.labels, task.dataset.train.paths
    sample_columns = {
        "filepath": paths,
        "given_label": [class_names[label] for label in task.given_labels],
        "true_label": format_true_labels(class_names, task.true_labels) if task.true_labels else [""] * len(paths),
    }
    outlier_flags = [False] * len(paths) if verdict.outlier is None else verdict.outlier.tolist()
    verdict_columns: dict[str, Sequence[object]] = {
        "predicted_label": [
            "" if is_outlier else class_names[label]
            for label, is_outlier in zip(verdict.predicted_label.tolist(), outlier_flags, strict=True)
        ],
        "label_score": [round(score, 6) for score in verdict.score.tolist()],
        "is_label_issue": verdict.suspect.tolist(),
    }
    if verdict.outlier is not None:
        verdict_columns["is_outlier_issue"] = outlier_flags
    loss_columns = {kind: [round(loss, 6) for loss in losses.tolist()] for kind, losses in verdict.losses.items()}
    for filename, columns in ((LABELS_FILE, verdict_columns), (LOSSES_FILE, loss_columns)):
        if columns:
            rows = zip(*sample_columns.values(), *columns.values(), strict=True)
            write_csv(run_directory / filename, [*sample_columns, *columns], rows)
