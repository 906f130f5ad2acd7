"""The noise type `open_set`."""

from collections import Counter
from pathlib import Path

import pytest
import yaml

from noisyprompt import UserError
from tests.support.files import read_csv_rows, read_result
from tests.support.runs import TINY_SETTINGS, create_tiny_run, train_tiny_run

OPEN_SET_SETTINGS = {"DATASET.NOISE_TYPE": "open_set"}


def test_open_set_noise_is_consistent_in_training_evaluation_and_noise_file(
    color_dataset, weight_files, tmp_path, run_cli
):
    run = train_tiny_run("PoND", color_dataset, weight_files["vit"], tmp_path / "run", OPEN_SET_SETTINGS)
    rows = read_csv_rows(tmp_path / "run/labels.csv")
    assert Counter(row["given_label"] for row in rows) == {"blue sky": 10, "green_leaf": 10, "red": 10}
    directory_names = [Path(row["filepath"]).parent.name for row in rows]
    assert [row["true_label"] for row in rows] == [name.replace("yellow", "(none)") for name in directory_names]
    assert (directory_names.count("yellow"), run.result["wrong_label_share"], run.result["test_images"]) == (9, 0.3, 15)
    assert not run.task.has_equal_class_sizes

    run_cli("train", color_dataset, "--eval-only", "--model-dir", tmp_path / "run", "--output-dir", tmp_path / "eval")
    assert read_result(tmp_path / "eval")["test_digest"] == run.result["test_digest"]

    file_settings = {"DATASET.NOISE_RATE": 0, "DATASET.NOISE_FILE": tmp_path / "run/labels.csv"}
    task = train_tiny_run("PoND", color_dataset, weight_files["vit"], tmp_path / "file", file_settings).task
    assert read_result(tmp_path / "file")["held_out_classes"] == ["yellow"]
    assert "without the held-out classes" in run_cli("table", tmp_path / "file")
    assert task.classes == run.task.classes
    assert (task.given_labels, task.true_labels) == (run.task.given_labels, run.task.true_labels)
    assert (task.dataset.train, task.dataset.test) == (run.task.dataset.train, run.task.dataset.test)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"DATASET.NOISE_RATE": 0.5}, "needs 15 images of the held-out classes, which have 10"),
        ({"DATASET.SUBSAMPLE_CLASSES": "base"}, "needs at least 3"),
    ],
)
def test_open_set_noise_rejects_too_few_images_or_classes(settings, message, color_dataset, weight_files, tmp_path):
    with pytest.raises(UserError, match=message):
        create_tiny_run("CoOp", color_dataset, weight_files["vit"], tmp_path, OPEN_SET_SETTINGS | settings)


def test_open_set_runs_of_sweep_get_separate_table(color_dataset, weight_files, tmp_path, run_cli):
    grid = {
        "datasets": str(color_dataset),
        "backbones": weight_files["vit"],
        "trainers": "CoOp",
        "noise": {"sym": 0.3, "instance": 0.3, "open_set": 0.3},
        "seeds": [1],
        "DATASET.NOISE_MODEL": weight_files["vit"],
    }
    (tmp_path / "grid.yaml").write_text(yaml.safe_dump(TINY_SETTINGS | grid))
    assert "3 finished, 0 failed" in run_cli("sweep", tmp_path / "grid.yaml", "--output-dir", tmp_path / "out")
    tables = run_cli("table", tmp_path / "out").split("###")[1:]
    closed_set_table, open_set_table = sorted(tables, key=lambda table: "open_set" in table)
    assert "sym 0.3" in closed_set_table
    assert "instance 0.3" in closed_set_table
    assert "without the held-out classes" in open_set_table
