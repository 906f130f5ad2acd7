"""Directories with metadata files, and a test split from a second source."""

import pytest

from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.user_dataset import read_dataset_and_tables, read_user_dataset
from tests.support.dataset_builders import (
    describe_images,
    write_dataset,
    write_described_dataset,
)

# Each value has the metadata files, and the description of the images to write and of the expected result.
METADATA_LAYOUTS = {
    "csv for each split": (
        {
            "train/metadata.csv": "file_name,label\n1.jpg,cat\n2.jpg,dog",
            "test/metadata.csv": "file_name,label\n1.jpg,dog",
        },
        "train/1.jpg=cat train/2.jpg=dog train/3.jpg= test:test/1.jpg=dog",
    ),
    "json lines for each split": (
        {f"{split}/metadata.jsonl": '{"file_name": "1.jpg", "animal": "cat"}' for split in ("train", "test")},
        "train/1.jpg=cat test:test/1.jpg=cat",
    ),
    "one file for all splits": (
        {"metadata.csv": "file_name,label\ntrain/1.jpg,cat\ntest/1.jpg,dog"},
        "train/1.jpg=cat test:test/1.jpg=dog",
    ),
    "roboflow": (
        {"train/_classes.csv": "filename, a, b\n1.jpg, 1, 0", "valid/_classes.csv": "filename, a, b\n1.jpg, 0, 1"},
        "train/1.jpg=a val:valid/1.jpg=b",
    ),
    "fiftyone": ({"labels.json": '{"classes": ["a", "b"], "labels": {"1": 1}}'}, "data/1.jpg=b"),
    "for one split": (
        {"train/metadata.csv": "file_name,label\n1.jpg,a\n2.jpg,b"},
        "train/1.jpg=a train/2.jpg=b test:test/a/1.jpg=a",
    ),
    "no label column": ({"metadata.csv": "file_name,author\na/1.jpg,x\nb/1.jpg,y"}, "a/1.jpg=a b/1.jpg=b"),
    "class index": ({"labels.json": '{"0": "a", "1": "b"}'}, "a/1.jpg=a b/1.jpg=b"),
}


@pytest.mark.parametrize(("files", "description"), METADATA_LAYOUTS.values(), ids=METADATA_LAYOUTS)
def test_read_user_dataset_uses_metadata_files(files, description, tmp_path):
    expected = write_described_dataset(tmp_path, description, files)
    assert describe_images(read_user_dataset(DatasetSource(str(tmp_path))), tmp_path) == expected


def test_read_user_dataset_takes_test_split_from_test_data(color_dataset):
    dataset = read_user_dataset(DatasetSource(str(color_dataset)))
    assert [len(split) for split in dataset.splits.values()] == [40, 0, 20]
    source = DatasetSource(str(color_dataset / "train"), test_data=str(color_dataset / "test"))
    assert read_user_dataset(source).test == dataset.test


def test_read_dataset_and_table_keeps_each_row_as_written(tmp_path):
    write_dataset(tmp_path, "a.jpg b.jpg", {"l.csv": "id,label\na,cat\nmissing,dog\nb,Cat\n"})
    source = DatasetSource(str(tmp_path / "l.csv"))
    dataset, (parsed_table,), _ = read_dataset_and_tables(source)
    assert dataset == read_user_dataset(source)
    assert [(record.path, record.label) for record in parsed_table.records] == [
        (f"{tmp_path}/a.jpg", "cat"),
        (f"{tmp_path}/missing", "dog"),
        (f"{tmp_path}/b.jpg", "Cat"),
    ]
