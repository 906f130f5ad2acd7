"""Labels and splits from directory names."""

import random
import shutil

import pytest

from noisyprompt import UserError
from tests.support.dataset_builders import (
    describe_images,
    read_dataset,
    write_dataset,
    write_described_dataset,
)
from tests.support.images import write_class_directories

# Each value names the images to write, and the expected result.
DIRECTORY_LAYOUTS = {
    "doubled splits": "seg_train/seg_train/sea/1.jpg=sea seg_train/seg_train/city/2.jpg=city "
    "test:seg_test/seg_test/sea/3.jpg=sea seg_pred/seg_pred/4.jpg=",
    "sets": "training_set/cats/1.jpg=cats training_set/dogs/1.jpg=dogs test:test_set/cats/2.jpg=cats",
    "wrapped": "archive/Data/Train/a/1.jpg=a archive/Data/Train/b/1.jpg=b val:archive/Data/ValSet/a/2.jpg=a",
    "dev": "train/a/1.jpg=a train/b/1.jpg=b val:dev/a/2.jpg=a",
    "class only in test": "train/a/1.jpg=a train/b/1.jpg=b test:test/c/2.jpg=c",
    "flat test": "train/a/1.jpg=a train/b/1.jpg=b test:test/2.jpg=",
    "wrapped flat test": "train/a/1.jpg=a train/b/1.jpg=b test:test/images/2.jpg=",
    "letter case": "A/1.jpg=A a/1.jpg=a Cat/1.jpg=Cat cat/1.jpg=cat 2/1.jpg=2 ²/1.jpg=²",
    "case across splits": "train/Cat/1.jpg=Cat train/dog/1.jpg=dog test:test/cat/2.jpg=Cat",
    "unlabelled": "a/1.jpg=a None/1.jpg=None _unlabeled/1.jpg= 2.jpg=",
    "classes named like a split": "freight_train/old/1.jpg=freight_train toy_train/1.jpg=toy_train car/1.jpg=car",
    "train among classes": "train/1.jpg=train test/1.jpg=test car/1.jpg=car",
    "train as class and split": "train/train/1.jpg=train train/car/1.jpg=car test:test/train/2.jpg=train",
    "valid and invalid": "valid/1.jpg=valid invalid/1.jpg=invalid",
    "cvat": "cat/1.jpg=cat dog/1.jpg=dog no_label/1.jpg=",
    "initials": "l/laptop/1.jpg=laptop l/lotus/1.jpg=lotus c/cup/indoor/1.jpg=cup",
    "initials in one split": "train/l/laptop/1.jpg=laptop train/c/cup/1.jpg=cup val:val/cup/1.jpg=cup",
    "letters by font": "a/arial/1.jpg=a b/arial/1.jpg=b",
    "letters by writer": "a/a_01/1.jpg=a b/b_01/1.jpg=b",
    "splits in classes": "cat/train/1.jpg=cat test:cat/test/1.jpg=cat val:dog/valid/images/1.jpg=dog dog/2.jpg=dog",
    "subclass named train": "vehicle/train/1.jpg=vehicle vehicle/car/1.jpg=vehicle animal/cat/1.jpg=animal",
}


@pytest.mark.parametrize("description", DIRECTORY_LAYOUTS.values(), ids=DIRECTORY_LAYOUTS)
def test_directory_layout_gives_labels_and_splits(description, tmp_path):
    expected = write_described_dataset(tmp_path, description)
    assert describe_images(read_dataset(tmp_path), tmp_path) == expected


@pytest.mark.parametrize(
    ("images", "files", "message"),
    [
        ("train/1.jpg test/2.jpg", {}, "contains no labelled images"),
        ("train/1.jpg test/2.jpg", {"labels.csv": ""}, "Give its label file instead: .*labels.csv"),
        ("train/a/1.jpg test/a/2.jpg extra/a/3.jpg", {}, "and also extra"),
        ("x/train/good/1.jpg x/test/bent/1.jpg y/train/good/1.jpg", {}, "Give one subdirectory, such as .*/x,"),
        ("x/p/train/1.jpg x/p/test/1.jpg y/q/train/1.jpg", {}, "more than one level could be the class"),
    ],
)
def test_directory_layout_error_names_cause(images, files, message, tmp_path):
    write_dataset(tmp_path, images, files)
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path)


def test_directory_reports_names_that_are_not_read_as_classes(tmp_path):
    write_dataset(tmp_path, "animal/cat/1.jpg vehicle/images/1.jpg no_label/1.jpg")
    unlabeled_note, nested_note = read_dataset(tmp_path).read_report.notes
    assert unlabeled_note.startswith("Treated no_label as unlabelled")
    assert "part of the class above them: animal/cat." in nested_note


def test_directory_skips_hidden_files_and_reports_unreadable_images(tmp_path):
    colors = {"train": (0, 0, 0), "猫": (9, 9, 9), ".hidden": (1, 1, 1)}
    write_class_directories(tmp_path, 2, random.Random(0), colors)
    shutil.copy(tmp_path / "猫/0.png", tmp_path / "猫/UPPER.PNG")
    (tmp_path / "猫/loop").symlink_to(tmp_path)
    for name in ("猫/._0.png", "猫/Thumbs.db", "猫/broken.jpg", "loose.png"):
        (tmp_path / name).write_bytes(b"x")
    dataset = read_dataset(tmp_path)
    assert (dataset.class_names, dataset.train.labels, len(dataset.test)) == (("train", "猫"), (0, 0, 1, 1, 1), 0)
    assert sorted(dataset.read_report.unreadable) == [f"{tmp_path}/loose.png", f"{tmp_path}/猫/broken.jpg"]


def test_directory_prefers_real_paths_to_links_and_keeps_images_beside_outputs(tmp_path):
    files = {"data/red/.audit": "", "data/red/issues.csv": "", "data/blue/run.json": "", "data/blue/m/checkpoint": ""}
    write_dataset(tmp_path, "data/blue/1.jpg data/red/2.jpg elsewhere/3.jpg private/4.jpg", files)
    for link, target in {"blue/see_also": "../red", "blue/up": "../..", "green": "../elsewhere"}.items():
        (tmp_path / "data" / link).symlink_to(target)
    dataset = read_dataset(tmp_path / "data")
    assert describe_images(dataset, tmp_path / "data") == {"blue/1.jpg=blue", "red/2.jpg=red", "green/3.jpg=green"}
    assert dataset.read_report.unreadable == {}
