"""`write_corrected_dataset` preserves the user's format."""

import json
import os

import openpyxl
import pandas
import pyarrow.parquet as parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt import UserError
from tests.support.dataset_builders import describe_images, make_image_bytes, read_dataset, write_dataset
from tests.support.reviews import correct_images

TABLE = (
    "Batch 7\nfile;Class;price;set\npics/a.jpg;cat;-1,5;train\npics/b.jpg;cat;+2;train\npics/c.jpg;dog;3;train\n"
    "pics/d.jpg;dog;4;test\npics/e.jpg;;5;train\n"
)
NEW_LABELS = {"pics/a.jpg": "dog", "pics/b.jpg": None, "pics/d.jpg": "dog"}
UNSAFE_CLASS_NAMES = [
    *("..", "../x", "a/b", "a_b", "/", ".git", "CON", "train", "test", "Thumbs.db"),
    *("é" * 300, "A"),
]


@pytest.fixture
def label_file(tmp_path):
    write_dataset(tmp_path, [f"pics/{name}.jpg" for name in "abcde"], {"l.csv": "\ufeff" + TABLE})
    return tmp_path / "l.csv"


def write_and_read_back(path, new_labels, output, **source_fields):
    """Apply `new_labels`, by the name that `make_image_bytes` got, as manual decisions. None removes the image."""
    correct_images(path, output, new_labels, **source_fields)
    return read_dataset(output, **source_fields)


def get_confirmed_names(dataset):
    return {
        os.path.basename(path)
        for path, annotations in dataset.annotations.items()
        if any(annotation.confirmed for annotation in annotations)
    }


def test_corrected_csv_keeps_title_separator_and_other_columns(label_file, tmp_path):
    expected = (
        "\ufeffBatch 7\nfile;Class;price;set;confirmed;original_label\npics/a.jpg;dog;-1,5;train;true;cat\n"
        "pics/c.jpg;dog;3;train;false;\npics/d.jpg;dog;4;test;true;dog\npics/e.jpg;;5;train;false;\n"
    )
    write_and_read_back(label_file, NEW_LABELS, tmp_path / "new.csv")
    write_and_read_back(label_file, NEW_LABELS, tmp_path / "out/new.csv", images=str(tmp_path))
    assert (tmp_path / "new.csv").read_text() == (tmp_path / "out/new.csv").read_text() == expected
    second = write_and_read_back(tmp_path / "new.csv", {"pics/e.jpg": "=cow"}, tmp_path / "out/second.csv")
    assert (tmp_path / "out/second.csv").read_text().endswith("\n../pics/e.jpg;'=cow;5;train;true;unlabeled\n")
    assert get_confirmed_names(second) == {"a.jpg", "d.jpg", "e.jpg"}


@pytest.mark.parametrize("output_format", ["csv", "tsv", "xlsx", "parquet", "jsonl", "json"])
@pytest.mark.parametrize("input_format", ["csv", "xlsx", "parquet", "jsonl"])
def test_corrected_table_converts_between_formats(input_format, output_format, label_file, tmp_path):
    write_and_read_back(label_file, {}, input_file := tmp_path / f"input.{input_format}")
    dataset = write_and_read_back(input_file, NEW_LABELS, tmp_path / f"out/output.{output_format}")
    expected = {"pics/a.jpg=dog", "pics/c.jpg=dog", "test:pics/d.jpg=dog", "pics/e.jpg="}
    assert (describe_images(dataset, tmp_path), get_confirmed_names(dataset)) == (expected, {"a.jpg", "d.jpg"})


def test_corrected_workbook_stores_formula_like_label_as_string(label_file, tmp_path):
    dataset = write_and_read_back(label_file, {"pics/a.jpg": "=1+1"}, tmp_path / "new.xlsx")
    assert "=1+1" in dataset.class_names
    assert openpyxl.load_workbook(tmp_path / "new.xlsx").active["B2"].data_type == "s"


@pytest.mark.parametrize(
    ("name", "original_text", "expected_text"),
    [
        ("l.txt", "a.jpg  0\nb.jpg 1\n", "a.jpg  1\nb.jpg 1\n"),
        ("l.txt", "0 a.jpg\n1 b.jpg", "1 a.jpg\n1 b.jpg"),
        ("l.txt", "a.jpg\nb.jpg 1\n", "a.jpg 1\nb.jpg 1\n"),
        ("l.csv", "a.jpg,['0']\nb.jpg,['1']\n", "a.jpg,['1']\nb.jpg,['1']\n"),
        ("l.json", '{"a.jpg":0,"b.jpg":1}', '{"a.jpg":1,"b.jpg":1}'),
        (
            "l.json",
            '[["file", "label"], ["a.jpg", 0]]',
            '[["file", "label", "confirmed", "label_before_review"], ["a.jpg", 1, true, "0"]]',
        ),
        (
            "_classes.csv",
            "file,0,1\na.jpg,1,0\nb.jpg,0,1",
            "file,0,1,confirmed,original_label\na.jpg,0,1,true,0\nb.jpg,0,1,false,",
        ),
        (
            "l.csv",
            "file,class\na.jpg,0\na.jpg,1\n",
            "file,class,confirmed,original_label\na.jpg,1,true,0\na.jpg,1,true,1\n",
        ),
        (
            "l.jsonl",
            '{"file": "a.jpg", "label": [0]}',
            '{"file": "a.jpg", "label": [1], "confirmed": true, "label_before_review": "0"}',
        ),
    ],
)
def test_corrected_table_keeps_label_encoding(name, original_text, expected_text, tmp_path):
    write_dataset(tmp_path, "a.jpg b.jpg", {name: original_text})
    write_and_read_back(tmp_path / name, {"a.jpg": "1"}, output := tmp_path / f"new{name}")
    assert output.read_text() == expected_text


def test_corrected_table_of_directory_or_export_has_standard_columns(tmp_path):
    export = json.dumps({"labels": {"cat/1": "cat", "dog/2": "dog"}})
    write_dataset(tmp_path, "data/cat/1.jpg data/dog/2.jpg", {"l.json": export})
    expected = (
        "filepath,label,split,confirmed,original_label\n"
        "../data/cat/1.jpg,dog,train,true,cat\n../data/dog/2.jpg,dog,train,false,\n"
    )
    write_and_read_back(tmp_path / "data", {"data/cat/1.jpg": "dog"}, tmp_path / "out/a.csv")
    write_and_read_back(tmp_path / "l.json", {"data/cat/1.jpg": "dog"}, tmp_path / "out/b.csv")
    assert (tmp_path / "out/a.csv").read_text() == (tmp_path / "out/b.csv").read_text() == expected


@pytest.mark.slow
def test_corrected_parquet_keeps_images_and_features(tmp_path):
    import datasets

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["dog", "cat"]))
    columns = {"image": [make_image_bytes(str(row)) for row in range(70)], "label": [0, 1] * 35}
    datasets.Dataset.from_dict(columns, features).to_parquet(input_file := tmp_path / "l.parquet")
    new_labels = {"0": None, "68": "cat"}
    expected = {make_image_bytes(str(row)): "cat" if row % 2 or row == 68 else "dog" for row in range(1, 70)}
    for name in ("new.parquet", "new.csv", "tree"):
        dataset = write_and_read_back(input_file, new_labels, tmp_path / name)
        samples = dataset.get_samples(dataset.train.paths)
        actual = {samples.read(row): dataset.class_names[label] for row, label in enumerate(dataset.train.labels)}
        assert actual == expected
    loaded = datasets.Dataset(parquet.read_table(tmp_path / "new.parquet"))
    added_features = {"confirmed": datasets.Value("bool"), "original_label": datasets.Value("string")}
    assert loaded.features == {**features, **added_features}
    assert (loaded[67]["label"], loaded[67]["confirmed"]) == (1, True)


def test_corrected_table_of_in_memory_images_requires_parquet(tmp_path):
    frame = pandas.DataFrame({"image": [make_image_bytes("a"), make_image_bytes("b")], "label": ["cat", "dog"]})
    correct_images(frame, output := tmp_path / "new.parquet", {"a": None})
    assert dict(read_dataset(output).storage.embedded) == {f"{output}#0": make_image_bytes("b")}
    with pytest.raises(UserError, match="Write Parquet, or a directory"):
        correct_images(frame, tmp_path / "new.csv", {"a": None})


def test_corrected_table_errors_leave_no_file_changed(label_file, tmp_path):
    with pytest.raises(UserError, match="exists already"):
        write_and_read_back(label_file, NEW_LABELS, label_file)
    with pytest.raises(UserError, match=r"\.xlsm is not the input's format"):
        write_and_read_back(label_file, NEW_LABELS, tmp_path / "new.xlsm")
    with pytest.raises(UserError, match="NA would be read back as missing"):
        write_and_read_back(label_file, {"pics/a.jpg": "NA"}, tmp_path / "new.csv")
    assert label_file.read_text("utf-8-sig") == TABLE
    assert sorted(os.listdir(tmp_path)) == ["l.csv", "pics"]


def test_corrected_tree_moves_images_and_renames_collisions(tmp_path):
    write_dataset(tmp_path / "old", "train/a/1.jpg train/b/1.jpg train/b/2.jpg train/3.jpg test/b/1.jpg")
    new_labels = {"train/a/1.jpg": "b", "train/b/2.jpg": None}
    dataset = write_and_read_back(tmp_path / "old", new_labels, tree := tmp_path / "new")
    expected = {"train/b/1.jpg=b", "train/b/1-2.jpg=b", "train/3.jpg=", "test:test/b/1.jpg=b"}
    assert describe_images(dataset, tree) == expected
    assert (tree / "train/b/1-2.jpg").read_bytes() == make_image_bytes("train/a/1.jpg")
    for output, message in {tree: "exists already", tmp_path / "old/new": "part of the dataset"}.items():
        with pytest.raises(UserError, match=message):
            write_and_read_back(tmp_path / "old", {}, output)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Dr. Pepper (0.5 l)", "Dr. Pepper (0.5 l)"),
        ("猫", "猫"),
        ("AC/DC: live?", "AC_DC_ live_"),
        ("etc.", "etc"),
        ("..", "_"),
        (".git", "_git"),
        ("con", "__con"),
        ("Thumbs.db", "__Thumbs.db"),
        ("é" * 300, "é" * 100),
    ],
)
def test_corrected_tree_sanitizes_class_directory_name(label, expected, tmp_path):
    write_dataset(tmp_path, "old/x/0.jpg")
    dataset = write_and_read_back(tmp_path / "old", {"old/x/0.jpg": label}, tmp_path / "new")
    assert (dataset.train.paths, dataset.class_names) == ((f"{tmp_path}/new/{expected}/0.jpg",), (label,))


def test_corrected_tree_escapes_non_utf8_file_name(tmp_path):
    write_dataset(tmp_path, [os.fsdecode(b"old/x/caf\xe9.jpg")])
    (tmp_path / "l.csv").write_bytes(b"file,label\nold/x/caf\xe9.jpg,x\n")
    dataset = write_and_read_back(tmp_path / "l.csv", {}, tmp_path / "new")
    assert describe_images(dataset, tmp_path / "new") == {"x/caf_xe9.jpg=x"}


@given(st.lists(st.sampled_from(UNSAFE_CLASS_NAMES), min_size=3, max_size=3, unique=True))
def test_corrected_tree_keeps_classes_distinct_and_inside_output(tmp_path_factory, class_names):
    write_dataset(directory := tmp_path_factory.mktemp("tree"), "old/x/0.jpg old/x/1.jpg old/x/2.jpg")
    new_labels = {f"old/x/{index}.jpg": name for index, name in enumerate(class_names)}
    dataset = write_and_read_back(directory / "old", new_labels, directory / "new")
    assert sorted(dataset.train.labels) == [0, 1, 2]
    assert sorted(os.listdir(directory)) == ["new", "old"]
