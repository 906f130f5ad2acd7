"""The tables that a run writes on its test images."""

import shutil

import numpy as np

import noisyprompt
from noisyprompt.data.dataset import Split
from noisyprompt.training.evaluation_tables import write_evaluation_tables
from tests.support.files import read_csv_rows


def test_tables_exclude_leaks_and_leave_undefined_metrics_empty(tmp_path):
    split = Split(tuple("abcde"), (0, 0, 0, 1, 1))
    probabilities = np.eye(3, dtype=np.float32)[[0, 0, 1, 1, 0]] * 0.7 + 0.1
    write_evaluation_tables(tmp_path, ["cat", "=dog", "fox"], split, probabilities, np.arange(5) == 4)
    assert (tmp_path / "test_predictions.csv").read_text().splitlines()[3:] == [
        "c,cat,'=dog,0.8,False,False",
        "d,'=dog,'=dog,0.8,True,False",
        "e,'=dog,cat,0.8,False,True",
    ]
    assert (tmp_path / "class_metrics.csv").read_text() == (
        "label,images,precision,recall,f1\ncat,3,100.0,66.67,80.0\n'=dog,1,50.0,100.0,66.67\nfox,0,,,\n"
    )
    assert (tmp_path / "confusion_matrix.csv").read_text() == (
        "given_label,cat,'=dog,fox\ncat,2,1,0\n'=dog,0,1,0\nfox,0,0,0\n"
    )


def test_fit_writes_tables_that_agree_with_accuracy_and_predict(color_dataset, weight_files, tmp_path):
    dataset = shutil.copytree(color_dataset, tmp_path / "data")
    (dataset / "test/red/0.png").rename(dataset / "test/yellow/wrong.png")
    shutil.copy(dataset / "train/red/1.png", dataset / "test/red/leak.png")
    classifier = noisyprompt.fit(dataset, backbone=weight_files["vit"], output_dir=tmp_path / "run")
    rows = read_csv_rows(tmp_path / "run/test_predictions.csv")
    assert [row["predicted_label"] for row in rows] == classifier.predict([row["filepath"] for row in rows])
    assert [row["filepath"] for row in rows if row["is_correct"] == "False"] == [f"{dataset}/test/yellow/wrong.png"]
    assert [row["filepath"] for row in rows if row["is_leakage_issue"] == "True"] == [f"{dataset}/test/red/leak.png"]
    matrix = {row["given_label"]: row for row in read_csv_rows(tmp_path / "run/confusion_matrix.csv")}
    assert (matrix["red"]["red"], matrix["yellow"]["red"], classifier.result["accuracy"]) == ("4", "1", 95)
