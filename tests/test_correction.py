"""The public `correct` function, and its command."""

import csv
import json
from pathlib import Path

import pytest

from noisyprompt._internal.hashing import compute_file_digest
from noisyprompt.correction import correct
from noisyprompt.readers import label_file as label_file_reader
from noisyprompt.readers.review_rules import get_labels_by_image
from noisyprompt.review.decisions import apply_decisions
from tests.support.dataset_builders import read_dataset, write_dataset


@pytest.fixture
def label_file(tmp_path):
    """A label file with an extra column, beside a `decisions.json` for it."""
    rows = [("cat", "train"), ("dog", "train")] * 3 + [("cat", "test")]
    lines = ["camera,filepath,label,split"]
    lines += [f"c{index},{index}.png,{label},{split}" for index, (label, split) in enumerate(rows)]
    write_dataset(tmp_path, [f"{index}.png" for index in range(len(rows))], {"labels.csv": "\n".join(lines)})
    fields_by_index = {
        0: {"action": "label", "label": "cat"},
        1: {"action": "label", "label": "cat"},
        2: {"action": "remove"},
        4: {"action": "label", "label": "dog", "bulk": "all"},
        6: {"action": "label", "label": "dog"},
    }
    entries = [
        {"image": compute_file_digest(f"{tmp_path}/{index}.png").hex(), "time": 1, **fields}
        for index, fields in fields_by_index.items()
    ]
    (tmp_path / "decisions.json").write_text(json.dumps({"format_version": 1, "decisions": entries}))
    return tmp_path / "labels.csv"


def get_labels(dataset):
    return {Path(path).name: label for (_, path), label in get_labels_by_image(dataset).items()}


@pytest.mark.parametrize("output", ["corrected.csv", "corrected"])
def test_correct_command_writes_reviewed_labels(label_file, run_cli, output, monkeypatch):
    monkeypatch.chdir(label_file.parent)
    original_content = label_file.read_bytes()
    command = "correct", label_file.name, "--decisions", "decisions.json", "--output", output
    stdout = run_cli(*command)
    assert "training images: 2 relabelled (1 in bulk, unseen), 1 confirmed, 1 removed" in stdout
    assert "test images: 1 relabelled" in stdout
    assert "Validation or test labels were changed" in stdout
    corrected = read_dataset(label_file.parent / output)
    assert get_labels(corrected) == get_labels(apply_decisions(read_dataset(label_file), Path("decisions.json")))
    assert get_labels(corrected) == {"0.png": "cat", "1.png": "cat"} | {f"{index}.png": "dog" for index in (3, 4, 5, 6)}
    assert (len(corrected.test), label_file.read_bytes()) == (1, original_content)
    assert "exists already" in run_cli(*command, fails=True)
    assert "--decisions" in run_cli("correct", label_file, "--output", "other.csv", fails=True)


def test_correct_confirms_only_manual_decisions(label_file):
    output = label_file.with_name("corrected.csv")
    correct(label_file, decisions=label_file.with_name("decisions.json"), output=output)
    with output.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected = [(f"c{index}", f"{index}.png") for index in (0, 1, 3, 4, 5, 6)]
    assert [(row["camera"], row["filepath"]) for row in rows] == expected
    assert [row["camera"] for row in rows if row["confirmed"].lower() == "true"] == ["c0", "c1", "c6"]


def test_correct_reads_label_file_once(label_file, monkeypatch):
    read_paths, read_label_table = [], label_file_reader.read_label_table

    def record_read(file, source):
        read_paths.append(file)
        return read_label_table(file, source)

    monkeypatch.setattr(label_file_reader, "read_label_table", record_read)
    correct(label_file, decisions=label_file.with_name("decisions.json"), output=label_file.with_name("corrected.csv"))
    assert read_paths == [label_file]
