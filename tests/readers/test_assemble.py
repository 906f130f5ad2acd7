"""Classes, missing values and annotations of an assembled dataset, and their summary."""

import pytest

from noisyprompt._internal.files import write_csv
from noisyprompt.data.annotations import Annotation
from noisyprompt.data.summary import format_summary
from tests.support.dataset_builders import (
    describe_images,
    read_dataset,
    write_dataset,
    write_described_dataset,
)


@pytest.mark.parametrize("missing_value", ["nan", "NA", "NULL", "None", "#N/A", "-1"])
def test_assemble_treats_missing_value_as_unlabeled(missing_value, tmp_path):
    files = {"l.csv": f"a.jpg,{missing_value}\nb.jpg,0\nc.jpg,1"}
    expected = write_described_dataset(tmp_path, "a.jpg= b.jpg=0 c.jpg=1", files)
    dataset = read_dataset(tmp_path / "l.csv")
    assert describe_images(dataset, tmp_path) == expected
    assert f"Treated '{missing_value}' (1) as unlabelled" in format_summary(dataset)


def test_assemble_merges_spellings_and_reports_missing_files(color_dataset, tmp_path):
    red, yellow = (sorted((color_dataset / "train" / name).iterdir()) for name in ("red", "yellow"))
    rows = [(red[0], "Deep red"), (red[1], "deep_red."), (red[2], "Deep red"), (red[2], "Deep red")]
    rows += [(yellow[0], "=sun"), (yellow[1], ""), ("missing.png", "blue")]
    write_csv(tmp_path / "l.csv", ["filepath", "label"], rows)
    dataset = read_dataset(tmp_path / "l.csv")
    assert (dataset.class_names, dataset.train.labels) == (("=sun", "Deep red"), (1, 1, 1, 0))
    assert dataset.read_report.unreadable == {f"{tmp_path}/missing.png": "there is no such file"}
    assert dataset.unlabeled == {str(yellow[1]): "train"}
    assert dataset.read_report.notes == ("Merged the spellings 'deep_red.' into 'Deep red'.",)


def test_assemble_prefers_confirmed_label_to_majority(tmp_path):
    lines = ["file,label,worker,confirmed", "a.jpg,polka,,", *["a.jpg,dotted,,"] * 4]
    lines += ["b.jpg,dotted,w1,", "b.jpg,dotted,w2,no", "b.jpg,polka,w3,yes", "c.jpg,polka"]
    write_dataset(tmp_path, "a.jpg b.jpg c.jpg", {"l.csv": "\n".join(lines)})
    dataset = read_dataset(tmp_path / "l.csv")
    assert dataset.train.labels == (0, 1, 1)
    assert dataset.get_annotations(dataset.train) == [
        (Annotation(1), *[Annotation(0)] * 4),
        (Annotation(0, "w1"), Annotation(0, "w2"), Annotation(1, "w3", True)),
        (Annotation(1),),
    ]
    assert "Annotations: 9 by 3 annotators; they disagree on 2 images; 1 image confirmed" in format_summary(dataset)


def test_assemble_clears_conflicting_confirmations(tmp_path):
    write_dataset(tmp_path, "a.jpg", {"l.csv": "file,label,confirmed\na.jpg,cat,yes\na.jpg,dog,yes\na.jpg,dog,no"})
    dataset = read_dataset(tmp_path / "l.csv")
    assert dataset.train.labels == (1,)
    assert dataset.get_annotations(dataset.train) == [(Annotation(0), Annotation(1), Annotation(1))]
    assert "treated as unconfirmed" in format_summary(dataset)


def test_summary_truncates_long_class_list(tmp_path):
    lines = [f"{index % 3}.jpg,class {index}" for index in range(1000)]
    write_dataset(tmp_path, "0.jpg 1.jpg 2.jpg 3.jpg", {"l.csv": "\n".join([*lines, "3.jpg,", "4.jpg,x"])})
    summary = format_summary(read_dataset(tmp_path / "l.csv"))
    assert summary.startswith(f"{tmp_path}/l.csv: 3 labelled images (3 train) in 1,000 classes\n")
    assert all(text in summary for text in ("992 more", "Unlabelled: 1 image", "Left out 1 file"))
    assert len(summary) < 800
