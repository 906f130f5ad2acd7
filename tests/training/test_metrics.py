from types import SimpleNamespace

import numpy as np
import pytest
import torch

from noisyprompt.denoise.verdict import Verdict
from noisyprompt.training.metrics import ClassificationMetrics, compute_detection_metrics

pytestmark = pytest.mark.filterwarnings("error")


def test_classification_metrics_cover_only_present_classes():
    metrics = ClassificationMetrics((0, 0, 0, 2), np.array([0, 0, 1, 0]), class_count=4)
    assert metrics.accuracy == 50
    assert metrics.macro_f1 == pytest.approx(100 / 3)
    assert metrics.class_accuracies.tolist() == [200 / 3, 0]
    assert metrics.compute_confusion_matrix().tolist() == [[2 / 3, 1 / 3, 0, 0], [0] * 4, [1, 0, 0, 0], [0] * 4]
    assert "* total: 4\n* correct: 2\n" in metrics.format_summary()
    assert "* class: 2 (c)\ttotal: 1\tcorrect: 0\tacc: 0.0%" in metrics.format_per_class_results("abcd")


@pytest.mark.parametrize("labels", [(1,), (1, 1), tuple(range(30))])
def test_classification_metrics_accept_one_class_or_one_sample_per_class(labels):
    metrics = ClassificationMetrics(labels, np.array(labels), class_count=30)
    assert (metrics.accuracy, metrics.macro_f1) == (100, 100)
    assert metrics.compute_confusion_matrix().trace() == len(set(labels))


@pytest.mark.parametrize(
    ("true_labels", "flags", "expected"),
    [
        ((1, 1, 0, 0), [True, False, False, False], {"wrong": 2, "precision": 1, "recall": 0.5, "f1": 2 / 3}),
        ((1, 1, 0, 0), [False] * 4, {"wrong": 2, "precision": None, "recall": 0, "f1": 0}),
        ((0, 0, 0, 0), [True] * 4, {"wrong": 0, "precision": 0, "recall": None, "f1": None}),
        ((0, 0, 0, 0), [False] * 4, {"wrong": 0, "precision": None, "recall": None, "f1": None}),
        ((), [True] * 4, {}),
    ],
)
def test_detection_metrics_are_none_where_undefined(true_labels, flags, expected):
    verdict = Verdict(keep=None, target=None, suspect=torch.tensor(flags), score=None, predicted_label=None)
    task = SimpleNamespace(given_labels=(0, 0, 0, 0), true_labels=true_labels)
    assert compute_detection_metrics(verdict, task) == {"samples": 4, "flagged": sum(flags)} | expected
