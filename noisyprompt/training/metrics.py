"""Metrics against the true labels, which must never influence training.

scikit-learn is imported inside the functions: it is slow to import, and `predict` computes no metric.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from noisyprompt.data.task import Task
from noisyprompt.denoise.verdict import Verdict


def compute_selection_metrics(verdict: Verdict, task: Task) -> dict[str, Any]:
    """Return an epoch's fields of `result.json`: how many labels of `task` the `verdict` kept, relabeled and dropped.

    If the true labels are known, `<group>_rightly` is the percentage of correct decisions in each nonempty group.
    """
    given_labels = np.array(task.given_labels)
    keep, target = verdict.keep.cpu().numpy(), verdict.target_label.cpu().numpy()
    masks = {"kept": keep & (target == given_labels), "relabelled": keep & (target != given_labels), "dropped": ~keep}
    metrics: dict[str, Any] = {name: int(mask.sum()) for name, mask in masks.items()}
    if task.true_labels:
        true_labels = np.array(task.true_labels)
        is_correct = np.where(keep, target == true_labels, given_labels != true_labels)
        for name, mask in masks.items():
            metrics[f"{name}_rightly"] = 100 * float(is_correct[mask].mean()) if mask.any() else None
    return metrics | {"suspects": int(verdict.suspect.sum())} | dict(verdict.notes)


def format_selection_metrics(metrics: dict[str, Any]) -> str:
    """Return the log line for the `metrics` of `compute_selection_metrics`."""

    def format_group(name: str) -> str:
        percent_correct = metrics.get(f"{name}_rightly")
        return f"{name} {metrics[name]}" + ("" if percent_correct is None else f" ({percent_correct:.1f}% rightly)")

    return "labels: " + ", ".join(map(format_group, ("kept", "relabelled", "dropped")))


def compute_detection_metrics(verdict: Verdict, task: Task) -> dict[str, Any]:
    """Return `detection` of `result.json`: how well the flags of `verdict` match the wrong labels of `task`.

    Precision, recall and F1 are fractions, or None if undefined. They are absent if the true labels are unknown.
    """
    is_flagged = (verdict.suspect if verdict.outlier is None else verdict.suspect | verdict.outlier).cpu().numpy()
    metrics: dict[str, Any] = {"samples": len(task.given_labels), "flagged": int(is_flagged.sum())}
    if not task.true_labels:
        return metrics

    from sklearn.metrics import precision_recall_fscore_support

    is_wrong = np.not_equal(task.given_labels, task.true_labels)
    precision, recall, f1, _ = precision_recall_fscore_support(is_wrong, is_flagged, average="binary", zero_division=0)
    return metrics | {
        "wrong": int(is_wrong.sum()),
        "precision": float(precision) if is_flagged.any() else None,
        "recall": float(recall) if is_wrong.any() else None,
        "f1": float(f1) if is_wrong.any() else None,
    }


def compute_accuracy(true_labels: Sequence[int], predicted_labels: np.ndarray) -> float:
    """Return the percentage of `predicted_labels` [sample] that equal `true_labels` [sample]."""
    from sklearn.metrics import accuracy_score

    return 100 * float(accuracy_score(true_labels, predicted_labels))


class ClassificationMetrics:
    """The metrics of Dassl's evaluator, in percent. Per-class metrics cover the classes that occur in `true_labels`.

    Args:
        true_labels: Class indices [sample].
        predicted_labels: Class indices [sample].
        class_count: The number of classes, including those without samples.
    """

    def __init__(self, true_labels: Sequence[int], predicted_labels: np.ndarray, class_count: int) -> None:
        from sklearn.metrics import f1_score, multilabel_confusion_matrix

        self.true_labels, self.predicted_labels, self.class_count = true_labels, predicted_labels, class_count
        self.present_labels = np.unique(true_labels)
        self.accuracy = compute_accuracy(true_labels, predicted_labels)
        self.macro_f1 = 100 * float(
            f1_score(true_labels, predicted_labels, labels=self.present_labels, average="macro")
        )
        # [class, is true class, is predicted class]. The full confusion matrix is quadratic in the classes.
        counts = multilabel_confusion_matrix(true_labels, predicted_labels, labels=self.present_labels).astype(int)
        self.sample_counts, self.correct_counts = counts[:, 1].sum(1), counts[:, 1, 1]
        self.class_accuracies = 100 * self.correct_counts / self.sample_counts

    def compute_confusion_matrix(self) -> np.ndarray:
        """Return the matrix [true class, predicted class]. A row sums to 1, or to 0 for a class without samples."""
        from sklearn.metrics import confusion_matrix

        labels = np.arange(self.class_count)
        return confusion_matrix(self.true_labels, self.predicted_labels, labels=labels, normalize="true")

    def format_summary(self) -> str:
        """Return the `=> result` block of Dassl's log, which CoOp's `parse_test_res.py` reads."""
        return (
            f"=> result\n* total: {self.sample_counts.sum():,}\n* correct: {self.correct_counts.sum():,}\n"
            f"* accuracy: {self.accuracy:.1f}%\n* error: {100 - self.accuracy:.1f}%\n* macro_f1: {self.macro_f1:.1f}%"
        )

    def format_per_class_results(self, class_names: Sequence[str]) -> str:
        """Return the `=> per-class result` block of Dassl's log, with the `class_names` of all classes."""
        rows = zip(self.present_labels, self.sample_counts, self.correct_counts, self.class_accuracies, strict=True)
        lines = (
            f"* class: {label} ({class_names[label]})\ttotal: {total:,}\tcorrect: {correct:,}\tacc: {accuracy:.1f}%"
            for label, total, correct, accuracy in rows
        )
        return "\n".join(["=> per-class result", *lines, f"* average: {self.class_accuracies.mean():.1f}%"])
