"""`noisyprompt predict`."""

import shutil

import pyarrow
from pyarrow import parquet

from tests.support.files import read_csv_rows


def test_predict_needs_no_training_data(run_train, run_cli, color_dataset, tmp_path):
    dataset = shutil.copytree(color_dataset / "train", tmp_path / "data")
    assert "no accuracy" in run_train("--trainer", "KernelEM", dataset=dataset)
    shutil.rmtree(dataset)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    (tmp_path / "out.csv").write_text(run_cli("predict", moved, color_dataset / "test", "--probabilities"))
    rows = read_csv_rows(tmp_path / "out.csv")
    assert len(rows) == 20
    assert all(
        f"/{row['predicted_label']}/" in row["filepath"] and row["confidence"] == row[row["predicted_label"]]
        for row in rows
    )
    assert "not a run directory" in run_cli("predict", tmp_path, color_dataset, fails=True)


def test_predict_takes_label_files_with_or_without_labels(run_train, run_cli, color_dataset, tmp_path):
    run_train("--trainer", "KernelEM")

    def predict_file(name, text=None, *flags):
        if text:
            (tmp_path / name).write_text(text)
        (tmp_path / "out.csv").write_text(run_cli("predict", tmp_path / "run", tmp_path / name, *flags))
        return [(row["predicted_label"], row.get("given_label")) for row in read_csv_rows(tmp_path / "out.csv")]

    flags = "--images", color_dataset / "test"
    labeled_text = "file;label\nyellow/0.png;red\nmissing.png;red\nred/1.png;\n"
    assert predict_file("l.csv", labeled_text, *flags) == [("yellow", "red"), ("red", "")]
    for text in (
        "yellow/0.png\nred/1.png",
        "id\nyellow/0\nred/1",
        "file,label\nyellow/0.png,\"['a', 'b']\"\nred/1.png,",
    ):
        assert predict_file("l.csv", text, *flags) == [("yellow", None), ("red", None)]
    images = [(color_dataset / "test/red/0.png").read_bytes(), b"corrupt"]
    parquet.write_table(pyarrow.table({"image": images}), tmp_path / "l.parquet")
    assert predict_file("l.parquet") == [("red", None)]
