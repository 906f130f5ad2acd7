"""Parquet files with embedded images."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pyarrow.parquet as parquet
import pytest

from noisyprompt import UserError
from noisyprompt._internal.files import write_csv
from tests.support.dataset_builders import (
    describe_images,
    make_image_bytes,
    read_dataset,
    write_dataset,
)


@pytest.mark.slow
def test_parquet_reads_hugging_face_shards(tmp_path):
    import datasets

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["dog", "None"]))
    (tmp_path / "data").mkdir()
    for split, labels in {"train": [1, 0, -1], "test": [0]}.items():
        images = [{"bytes": make_image_bytes(f"{split}{row}"), "path": "x.png"} for row in range(len(labels))]
        shard = datasets.Dataset.from_dict({"image": images, "label": labels}, features)
        shard.to_parquet(tmp_path / f"data/{split}-00000-of-00001.parquet")
    dataset = read_dataset(tmp_path)
    train, test = (f"{split}-00000-of-00001.parquet" for split in ("train", "test"))
    expected = {f"{train}#0=None", f"{train}#1=dog", f"{train}#2=", f"test:{test}#0=dog"}
    assert describe_images(dataset, tmp_path / "data") == expected
    samples = dataset.get_samples(dataset.train.paths)
    with ThreadPoolExecutor(2) as pool:
        contents = list(pool.map(samples.read, [0, 1] * 20))
    assert contents == [make_image_bytes("train0"), make_image_bytes("train1")] * 20
    assert pickle.loads(pickle.dumps(dataset)) == dataset

    write_csv(tmp_path / "issues.csv", ["filepath", "given_label"], [(dataset.train.paths[1], "pug")])
    issues = read_dataset(tmp_path / "issues.csv")
    assert issues.get_samples(issues.train.paths).read(0) == make_image_bytes("train1")


def test_parquet_reads_binary_column_and_reports_corrupt_image(tmp_path):
    images = [make_image_bytes("a"), b"corrupt"]
    columns = {"path": ["a.jpg", "b.jpg"], "jpg": images, "label": [1.0, 2.0], "vector": [[0.5]] * 2}
    parquet.write_table(pyarrow.table(columns), file := tmp_path / "l.parquet")
    dataset = read_dataset(file)
    assert describe_images(dataset, tmp_path) == {"l.parquet#0=1"}
    assert list(dataset.read_report.unreadable) == [f"{file}#1"]


@pytest.mark.parametrize(
    ("column_name", "cell", "image_directory"),
    [("mask", make_image_bytes("mask"), "."), ("md5", bytes(range(16)), "."), ("md5", bytes(range(16)), "images")],
    ids=["mask", "checksum", "checksum and moved files"],
)
def test_parquet_prefers_files_to_other_binary_column(column_name, cell, image_directory, tmp_path):
    write_dataset(tmp_path / image_directory, "a.jpg b.jpg")
    columns = {"filepath": ["a.jpg", "b.jpg"], "label": ["cat", "dog"], column_name: [cell] * 2}
    parquet.write_table(pyarrow.table(columns), file := tmp_path / "l.parquet")
    dataset = read_dataset(file)
    assert describe_images(dataset, tmp_path / image_directory) == {"a.jpg=cat", "b.jpg=dog"}
    assert f"Ignored: '{column_name}'." in dataset.read_report.notes


def test_parquet_never_substitutes_masks_for_missing_files(tmp_path):
    columns = {"filepath": ["a.jpg"], "label": ["cat"], "mask": [make_image_bytes("mask")]}
    parquet.write_table(pyarrow.table(columns), file := tmp_path / "l.parquet")
    with pytest.raises(UserError, match="'filepath' and 'mask' could each be the path"):
        read_dataset(file)


@pytest.mark.slow
def test_save_to_disk_is_read_without_cache_files(tmp_path):
    import datasets

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["dog", "cat"]))
    splits = {
        split: datasets.Dataset.from_dict(
            {"image": [{"bytes": make_image_bytes(f"{split}{row}")} for row in range(2)], "label": labels}, features
        )
        for split, labels in {"train": [1, 0], "test": [0, -1]}.items()
    }
    datasets.DatasetDict(splits).save_to_disk(tmp_path, num_shards={"train": 2})
    datasets.load_from_disk(tmp_path).map(lambda row: {"label": 0})
    assert list(tmp_path.glob("train/cache-*.arrow"))
    dataset = read_dataset(tmp_path)
    assert describe_images(dataset, tmp_path) == {
        "train/data-00000-of-00002.arrow#0=cat",
        "train/data-00001-of-00002.arrow#0=dog",
        "test:test/data-00000-of-00001.arrow#0=dog",
        "test:test/data-00000-of-00001.arrow#1=",
    }
    write_csv(tmp_path / "issues.csv", ["filepath", "given_label"], [(dataset.train.paths[1], "pug")])
    issues = read_dataset(tmp_path / "issues.csv")
    assert issues.get_samples(issues.train.paths).read(0) == make_image_bytes("train1")
    assert read_dataset(tmp_path / "train").train == dataset.train


@pytest.mark.parametrize("name_format", ["{}/train-00000-of-00001.parquet", "{}/train/0.parquet", "{}.parquet"])
def test_repository_with_several_configs_is_rejected(name_format, tmp_path):
    if "train" not in name_format:
        (tmp_path / "README.md").write_text("---\nconfigs:\n- config_name: fine\n- config_name: coarse\n---\n# Pets: `")
    for config, label in {"coarse": "animal", "fine": "cat"}.items():
        (file := tmp_path / name_format.format(config)).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pyarrow.table({"image": [make_image_bytes("a")], "label": [label]}), file)
    with pytest.raises(UserError, match="several configs of a dataset: coarse, fine"):
        read_dataset(tmp_path)
    assert read_dataset(next(tmp_path.glob("fine*"))).class_names == ("cat",)
