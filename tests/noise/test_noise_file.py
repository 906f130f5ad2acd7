"""Reading and writing noise files."""

import csv
import json
import shutil

import pytest

from noisyprompt import UserError
from noisyprompt.config.options import get_task_options
from noisyprompt.config.run_config import build_config
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.noise.noise_file import read_listed_labels, write_noise_file
from noisyprompt.tasks.building import build_task
from noisyprompt.tasks.sampling import sample_dataset
from tests.support.files import read_csv_rows
from tests.support.runs import have_equal_parameters, train_tiny_run


def load_task(dataset_path, noise_file, settings=()):
    config = build_config({"DATASET.NAME": dataset_path, "DATASET.NOISE_FILE": noise_file} | dict(settings))
    options = get_task_options(config)
    return build_task(options, sample_dataset(options))


@pytest.fixture
def noise_file(color_dataset, run_cli, tmp_path):
    path = tmp_path / "noisy_3.csv"
    output = run_cli("data", "noise", color_dataset, "--shots", 4, "--noise", 0.5, "--seed", 3, "--output", path)
    assert f"16 images to {path}, 8 of them" in output
    return path


def test_noise_file_reproduces_run_with_same_flags(noise_file, color_dataset, weight_files, tmp_path):
    settings = {"DATASET.NUM_SHOTS": 4, "SEED": 3}
    rate_settings = settings | {"DATASET.NOISE_RATE": 0.5}
    file_settings = settings | {"DATASET.NOISE_RATE": 0, "DATASET.NOISE_FILE": tmp_path / "noisy_{seed}.csv"}
    dataset_copy = shutil.copytree(color_dataset, tmp_path / "copy")
    expected = train_tiny_run("PoND", color_dataset, weight_files["vit"], tmp_path / "a", rate_settings)
    actual = train_tiny_run("PoND", dataset_copy, weight_files["vit"], tmp_path / "b", file_settings)
    assert have_equal_parameters(expected, actual)
    assert actual.result["wrong_label_share"] == expected.result["wrong_label_share"] == 0.5
    assert load_task(dataset_copy, tmp_path / "a/labels.csv").given_labels == expected.task.given_labels


def test_noise_file_accepts_spreadsheet_export_with_class_indices_and_no_true_labels(
    noise_file, color_dataset, tmp_path
):
    expected = load_task(color_dataset, noise_file)
    paths = [row["filepath"].replace("/", "\\") for row in read_csv_rows(noise_file)]
    rows = [("Given label", "FilePath"), *zip(expected.given_labels, paths, strict=True), ("", "")]
    with (tmp_path / "exported.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    actual = load_task(color_dataset, tmp_path / "exported.csv")
    assert (actual.dataset.train, actual.given_labels) == (expected.dataset.train, expected.given_labels)
    assert (actual.true_labels, actual.actual_noise_rate) == (None, None)


def test_noise_file_round_trips_duplicate_numeric_and_formula_class_names(tmp_path):
    train = Split(tuple(str(tmp_path / f"{index}.jpg") for index in range(4)), (0, 1, 2, 3))
    dataset = Dataset("data", ("missile", "missile", "0", "=sum"), tmp_path, train)
    write_noise_file(tmp_path / "noisy.csv", dataset, (1, 0, 3, 2), train.labels)
    assert read_listed_labels(str(tmp_path / "noisy.csv"), dataset) == ((1, 0, 3, 2), train.labels)


@pytest.mark.parametrize(
    ("line", "settings", "message"),
    [
        ("test/red/0.png,red,red", {}, "Line 3 .* not a training image"),
        ("train/red/0.png,red,red", {}, "Line 3 .* again"),
        ("train/red/1.png,redd,red", {}, "Line 3 .* Did you mean 'red'"),
        ("train/red/1.png", {}, "Line 3 .* Unknown class ''"),
        ("", {"DATASET.NUM_SHOTS": 4}, "Give --shots 1"),
        ("", {"DATASET.NOISE_RATE": 0.5}, "Leave DATASET.NOISE_RATE at 0"),
    ],
)
def test_noise_file_errors_name_cause(line, settings, message, color_dataset, tmp_path):
    other_lines = "".join(f"train/{name}/0.png,red,\n" for name in ("blue sky", "green_leaf", "yellow"))
    path = tmp_path / "invalid.csv"
    path.write_text(f"filepath,given_label,true_label\ntrain/red/0.png,red,red\n{line}\n{other_lines}")
    with pytest.raises(UserError, match=message):
        load_task(color_dataset, path, settings)


def test_data_noise_overwrites_no_file(noise_file, color_dataset, run_cli):
    original_content = noise_file.read_bytes()
    command = "data", "noise", color_dataset, "--output"
    assert "other content" in run_cli(*command, noise_file, fails=True)
    assert "could be read as its label file" in run_cli(*command, color_dataset / "labels.csv", fails=True)
    assert noise_file.read_bytes() == original_content


def test_sweep_detects_changed_noise_file(noise_file, color_dataset, weight_files, run_cli, tmp_path):
    grid = {"datasets": str(color_dataset), "backbones": weight_files["vit"], "DATASET.NOISE_FILE": str(noise_file)}
    (tmp_path / "grid.yaml").write_text(json.dumps(grid))
    command = "sweep", tmp_path / "grid.yaml", "--output-dir", tmp_path / "out"
    run_cli(*command)
    assert "1 finished, 0 to do" in run_cli(*command)
    table = run_cli("table", tmp_path / "out")
    assert "file " in table
    assert "clean" not in table
    noise_file.write_text(noise_file.read_text().replace(",red,red", ",yellow,red"))
    assert "other images, labels" in run_cli(*command, fails=True)
    run_cli(*command, "SEED", 2)
    assert run_cli("table", tmp_path / "out").count("noise file") >= 2
