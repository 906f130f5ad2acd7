"""Corrected directories keep their layout and metadata, and Hugging Face's load with `datasets`."""

import json

import pytest

from tests.support.dataset_builders import describe_images, make_image_bytes, read_dataset, write_dataset
from tests.support.reviews import correct_images, make_rename


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def load_with_datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return lambda directory: datasets.load_dataset(str(directory), cache_dir=str(tmp_path / "datasets-cache"))


def test_class_directories_keep_layout_and_other_files(tmp_path):
    images = "training/crab/site_A/1.jpg training/crab/2.jpg training/fish/3.jpg valid/crab/4.jpg"
    write_dataset(old := tmp_path / "old", images, {"LICENSE": "CC0", "training/crab/notes.txt": "x"})
    correct_images(old, tmp_path / "same")
    assert read_files(tmp_path / "same") == read_files(old)
    correct_images(old, tmp_path / "renamed", operations=[make_rename({"crab": "Crab"})])
    expected = {name.replace("crab", "Crab"): content for name, content in read_files(old).items()}
    assert read_files(tmp_path / "renamed") == expected
    correct_images(old, new := tmp_path / "new", {"training/crab/site_A/1.jpg": "fish", "valid/crab/4.jpg": "fish"})
    assert describe_images(read_dataset(new), new) == {
        *("training/fish/site_A/1.jpg=fish", "training/crab/2.jpg=crab", "training/fish/3.jpg=fish"),
        "val:valid/fish/4.jpg=fish",
    }


def test_tree_of_label_file_keeps_class_names_subdirectories_and_columns(tmp_path):
    rows = [("a.png", "AC/DC"), ("b.png", "a:b"), ("c.png", "-x"), ("crab/site_A/1.jpg", "crab")]
    text = "file,kind,label\n" + "".join(f"{name},{label},{row}\n" for row, (name, label) in enumerate(rows))
    write_dataset(tmp_path, [name for name, _ in rows], {"l.csv": text})
    correct_images(tmp_path / "l.csv", tree := tmp_path / "tree", label_column="kind")
    records = list(map(json.loads, (tree / "metadata.jsonl").read_text().splitlines()))
    assert [(record["file_name"], record["label"], record["source_label"]) for record in records] == [
        ("AC_DC/a.png", "AC/DC", "0"),
        ("a_b/b.png", "a:b", "1"),
        ("-x/c.png", "-x", "2"),
        ("crab/site_A/1.jpg", "crab", "3"),
    ]
    assert describe_images(read_dataset(tree), tree) == {f"{row['file_name']}={row['label']}" for row in records}


def test_fiftyone_directory_keeps_its_format(tmp_path):
    content = {"classes": ["dog", "cat"], "labels": {"a": 1, "b": 1, "c": 0}}
    write_dataset(
        old := tmp_path / "old", [f"data/{name}.png" for name in "abcd"], {"labels.json": json.dumps(content)}
    )
    labels = {"data/a.png": "fish", "data/b.png": None, "data/d.png": "dog"}
    correct_images(old, new := tmp_path / "new", labels, [make_rename({"cat": "lynx"})])
    actual = json.loads((new / "labels.json").read_text())
    assert (actual["classes"][-1], actual["labels"]) == ("fish", {"a": 2, "c": 0, "d": 0})
    assert sorted(read_files(new)) == ["data/a.png", "data/c.png", "data/d.png", "labels.json"]
    assert read_dataset(new).review.original_labels == {f"{new}/data/a.png": "lynx", f"{new}/data/d.png": ""}


@pytest.mark.slow
@pytest.mark.parametrize("has_label_column", [False, True])
def test_image_directory_keeps_metadata_and_loads_with_datasets(has_label_column, load_with_datasets, tmp_path):
    names = {"train": ["cat/a.png", "cat/b.png", "dog/c.png"], "test": ["cat/d.png", "dog/e.png"]}
    for split, files in names.items():
        lines = ["file_name,patient,licence" + ",label" * has_label_column]
        lines += [f"{file},p{file[4]},CC0" + f",{file[:3]}" * has_label_column for file in files]
        write_dataset(tmp_path / "old" / split, files, {"metadata.csv": "\n".join(lines)})
    write_dataset(tmp_path / "old/train", "unlisted.png")
    correct_images(tmp_path / "old", tmp_path / "same")
    assert read_files(tmp_path / "same") == read_files(tmp_path / "old")

    correct_images(
        tmp_path / "old", new := tmp_path / "new", {"cat/a.png": "dog", "cat/b.png": None, "unlisted.png": "cat"}
    )
    loaded = load_with_datasets(new)
    assert [(row["image"].filename, row["patient"], row["licence"], row["label"]) for row in loaded["train"]] == [
        (f"{new}/train/dog/a.png", "pa", "CC0", "dog"),
        (f"{new}/train/dog/c.png", "pc", "CC0", "dog"),
        (f"{new}/train/cat/unlisted.png", None, None, "cat"),
    ]
    assert loaded["test"]["label"] == ["cat", "dog"]
    expected = {f"{new}/train/dog/a.png": "cat", f"{new}/train/cat/unlisted.png": ""}
    assert read_dataset(new).review.original_labels == expected


@pytest.mark.slow
def test_image_directory_with_integer_labels_loads_with_datasets(load_with_datasets, tmp_path):
    for split, name in {"train": "a.png", "test": "b.png"}.items():
        metadata = f"file_name,label\n{name},0\n{split}.png,1\n"
        write_dataset(tmp_path / "old" / split, [name, f"{split}.png"], {"metadata.csv": metadata})
    correct_images(tmp_path / "old", tmp_path / "new", {"a.png": "1"})
    assert [split["label"] for split in load_with_datasets(tmp_path / "new").values()] == [[1, 1], [0, 1]]


def make_hugging_face_splits():
    import datasets

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["dog", "cat"]))
    splits = {"train": ("abc", [1, 1, 0]), "test": ("de", [1, 0])}
    return datasets.DatasetDict(
        (split, datasets.Dataset.from_dict({"image": list(map(make_image_bytes, names)), "label": labels}, features))
        for split, (names, labels) in splits.items()
    )


def assert_hugging_face_splits_are_corrected(splits):
    assert [split.features["label"].names for split in splits.values()] == [["wolf", "cat", "fish"]] * 2
    assert (splits["train"]["label"], splits["test"]["label"]) == ([2, 0], [1, 0])
    assert (splits["train"]["confirmed"], splits["train"][0]["image"].size) == ([True, False], (4, 4))


HUGGING_FACE_REVIEW = {"a": "fish", "b": None}, [make_rename({"dog": "wolf"})]
CARD = """---
license: cc0-1.0
dataset_info:
  features:
  - {name: image, dtype: image}
  - {name: label, dtype: {class_label: {names: {'0': dog, '1': cat}}}}
  splits:
  - {name: train, num_bytes: 1, num_examples: 3}
  - {name: test, num_bytes: 1, num_examples: 2}
---
# Pets
"""


@pytest.mark.slow
def test_parquet_repository_loads_with_datasets(load_with_datasets, tmp_path):
    write_dataset(old := tmp_path / "old", files={"README.md": CARD})
    for name, split in make_hugging_face_splits().items():
        split.to_parquet(old / f"data/{name}-00000-of-00001.parquet")
    correct_images(old, new := tmp_path / "new", *HUGGING_FACE_REVIEW)
    assert_hugging_face_splits_are_corrected(load_with_datasets(new))
    assert (new / "README.md").read_text().endswith("---\n# Pets\n")


@pytest.mark.slow
def test_hugging_face_dataset_in_memory_keeps_its_type():
    assert_hugging_face_splits_are_corrected(correct_images(make_hugging_face_splits(), None, *HUGGING_FACE_REVIEW))


def test_tree_keeps_classes_that_differ_only_in_case(tmp_path):
    write_dataset(tmp_path, "Apple/1.jpg apple/1.jpg", {"l.csv": "file,label\nApple/1.jpg,Apple\napple/1.jpg,apple\n"})
    correct_images(tmp_path / "l.csv", tree := tmp_path / "tree")
    assert describe_images(read_dataset(tree), tree) == {"Apple/1.jpg=Apple", "apple/1.jpg=apple"}


@pytest.mark.slow
def test_saved_dataset_loads_with_datasets(tmp_path):
    import datasets

    make_hugging_face_splits().save_to_disk(tmp_path / "old", num_shards={"train": 3, "test": 1})
    correct_images(tmp_path / "old", tmp_path / "new", *HUGGING_FACE_REVIEW)
    assert_hugging_face_splits_are_corrected(datasets.load_from_disk(tmp_path / "new"))


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (
            "l/laptop/1.jpg l/laptop/2.jpg l/lotus/3.jpg c/cup/4.jpg",
            "c/cup/1.jpg=cup l/notebook/2.jpg=notebook l/lotus/3.jpg=lotus c/cup/4.jpg=cup",
        ),
        (
            "laptop/test/1.jpg laptop/train/2.jpg cup/test/3.jpg cup/train/4.jpg",
            "test:cup/test/1.jpg=cup notebook/train/2.jpg=notebook test:cup/test/3.jpg=cup cup/train/4.jpg=cup",
        ),
    ],
)
def test_nested_layouts_move_files_within_their_scheme(images, expected, tmp_path):
    write_dataset(old := tmp_path / "old", images)
    rename = make_rename({"laptop": "notebook"})
    correct_images(old, new := tmp_path / "new", {images.split()[0]: "cup"}, [rename])
    assert describe_images(read_dataset(new), new) == set(expected.split())
    correct_images(old, tmp_path / "renamed", operations=[rename])
    assert read_dataset(tmp_path / "renamed").class_names == read_dataset(new).class_names
