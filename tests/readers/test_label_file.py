"""Label files in the layouts and export formats of common tools."""

import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt import UserError
from noisyprompt._internal.files import print_csv, write_csv
from noisyprompt.auditing.findings import LabelFinding
from noisyprompt.data.annotations import Annotation
from noisyprompt.readers.file_listing import list_files
from noisyprompt.review.report import ISSUES_COLUMNS
from tests.support.dataset_builders import (
    describe_images,
    read_dataset,
    write_dataset,
    write_described_dataset,
)

TWO_TRAIN_ONE_TEST = "a.jpg=cat b.jpg=dog test:c.jpg=cat"
FUZZ_TOKENS = [*',;\t "\n[]{}:\\', "a.jpg", "filepath", "label", "split", "train", "1", "null", '"labels"', "é"]


def make_label_studio_task(image, *choices, **annotation_fields):
    results = [[{"from_name": "animal", "type": "choices", "value": {"choices": [choice]}}] for choice in choices]
    annotations = [
        {"completed_by": 7 + index, "result": result, **annotation_fields} for index, result in enumerate(results)
    ]
    return {"id": 1, "data": {"image": image, "label": "old"}, "annotations": annotations, "predictions": []}


# Each value has the label file, and the description of the images to write and of the expected result.
LABEL_FILES = {
    **{
        column_name: (
            {"l.csv": f"file,label,{column_name}\na.jpg,cat,train\nb.jpg,dog,Training\nc.jpg,cat,TEST\n"},
            TWO_TRAIN_ONE_TEST,
        )
        for column_name in ("set", "subset", "partition", "Teil")
    },
    "split with no header": ({"l.csv": "a.jpg,cat,train\nb.jpg,dog,train\nc.jpg,cat,test\n"}, TWO_TRAIN_ONE_TEST),
    "is_valid": ({"l.csv": "path,label,is_valid\na.jpg,cat,False\nb.jpg,dog,True\n"}, "a.jpg=cat val:b.jpg=dog"),
    "dev": ({"l.csv": "path,label,split\na.jpg,cat,train\nb.jpg,dog,dev\n"}, "a.jpg=cat val:b.jpg=dog"),
    "set that is no split": ({"l.csv": "path,label,set\na.jpg,cat,Jungle\nb.jpg,dog,Base\n"}, "a.jpg=cat b.jpg=dog"),
    "integers": ({"l.csv": "a.jpg,1\nb.jpg,1.0\nc.jpg,1.5\n"}, "a.jpg=1 b.jpg=1 c.jpg=1.5"),
    "numpy's numbers": ({"l.txt": "a.jpg,1.00e+00\nb.jpg,\uff11\nc.jpg,1\n"}, "a.jpg=1 b.jpg=1 c.jpg=1"),
    "one-hot with a known column name": (
        {"l.csv": "file,target,miss\na.jpg,1,0\nb.jpg,0,1"},
        "a.jpg=target b.jpg=miss",
    ),
    "superscript": ({"l.csv": "a.jpg,2\nb.jpg,²\n"}, "a.jpg=2 b.jpg=²"),
    "letters": ({"l.csv": "1.jpg,A\n2.jpg,a\n3.jpg,B\n4.jpg,b\n"}, "1.jpg=A 2.jpg=a 3.jpg=B 4.jpg=b"),
    "grades": ({"l.csv": "1.jpg,A\n2.jpg,a\n3.jpg,B\n4.jpg,A\n"}, "1.jpg=A 2.jpg=A 3.jpg=B 4.jpg=A"),
    "labels that are directories": ({"l.csv": "Cat/1.jpg,Cat\ncat/1.jpg,cat\n"}, "Cat/1.jpg=Cat cat/1.jpg=cat"),
    "minus one beside one": ({"l.csv": "a.jpg,-1\nb.jpg,1\n"}, "a.jpg=-1 b.jpg=1"),
    "none": ({"l.csv": "a.jpg,none\nb.jpg,rock\n"}, "a.jpg=none b.jpg=rock"),
    "kaggle": (
        {"train.csv": "image_id,label\n1.jpg,0\n2.jpg,3\n"},
        "train_images/1.jpg=0 train_images/2.jpg=3 +test_images/1.jpg",
    ),
    "kaggle with no extension": (
        {"train.csv": "image_id,label\n1,0\nb.2,3\n"},
        "train_images/1.png=0 train_images/b.2.JPG=3 +test_images/1.png",
    ),
    "breeds": ({"labels.csv": "id,breed\nf0,pug\nf1,dingo\n"}, "train/f0.jpg=pug train/f1.jpg=dingo +test/f2.jpg"),
    "names in class directories": ({"l.csv": "file,label\n1.jpg,cat\n1.jpg,dog\n"}, "x/cat/1.jpg=cat x/dog/1.jpg=dog"),
    "birds": (
        {"birds.csv": "class id,filepaths,labels,data set\n0,a.jpg,cat,train\n1,b.jpg,dog,train\n0,c.jpg,cat,test\n"},
        TWO_TRAIN_ONE_TEST,
    ),
    "another machine": (
        {"l.csv": "path,label\nC:\\Users\\x\\cats\\1.jpg,cat\n/home/x/dogs/1.jpg,dog\n"},
        "pics/cats/1.jpg=cat pics/dogs/1.jpg=dog",
    ),
    "case of names": ({"l.csv": "a.JPG,cat\nb.jpg,dog\n"}, "a.jpg=cat b.jpg=dog"),
    "list": ({"train.txt": "a.jpg 0\nb.jpg 1\n"}, "a.jpg=0 b.jpg=1"),
    "list with the label first": ({"train.txt": "0 a.jpg\n1 b.jpg\n"}, "a.jpg=0 b.jpg=1"),
    "one-hot": (
        {"_classes.csv": "filename, Unlabeled, set, target\na.jpg, 0, 1, 0\nb.jpg, 0, 0, 1\nc.jpg, 1, 0, 0\n"},
        "a.jpg=set b.jpg=target c.jpg=",
    ),
    "json lines": (
        {"metadata.jsonl": '{"file_name": "a.jpg", "label": 0}\n\n{"file_name": "b.jpg", "label": null}\n'},
        "a.jpg=0 b.jpg=",
    ),
    "json object": ({"l.json": '{"a.jpg": "cat", "b.jpg": "dog"}'}, "a.jpg=cat b.jpg=dog"),
    "fiftyone": (
        {"labels.json": '{"classes": ["None", "dog"], "labels": {"a": 0, "x/b": {"label": 1}, "c": null}}'},
        "data/a.jpg=None data/x/b.png=dog data/c.jpg=",
    ),
    "fiftyone with no classes": (
        {"labels.json": '{"classes": null, "labels": {"a": "cat", "b": ["dog"]}}'},
        "data/a.jpg=cat data/b.jpg=dog",
    ),
    "label studio csv": (
        {
            "project.csv": '"annotation_id","annotator","choice","created_at","id","image","lead_time","updated_at"\n'
            '1,1,"cat","2024",1,"/data/upload/3/0a1b2c3d-a.jpg",1.5,"2024"\n'
            '2,1,"dog","2024",2,"/data/local-files/?d=b%C3%A9.jpg",2.5,"2024"\n'
        },
        "photos/a.jpg=cat photos/bé.jpg=dog",
    ),
    "label studio json": (
        {
            "project.json": json.dumps(
                [
                    make_label_studio_task("/data/upload/3/0a1b2c3d-a.jpg", "dog", "cat", "cat"),
                    make_label_studio_task("s3://bucket/b.jpg?signature=1", "dog"),
                    make_label_studio_task("/data/upload/3/4a1b2c3d-c.jpg", "dog", was_cancelled=True),
                ]
            )
        },
        "photos/a.jpg=cat photos/b.jpg=dog photos/c.jpg=",
    ),
}


@pytest.mark.parametrize(("files", "description"), LABEL_FILES.values(), ids=LABEL_FILES)
def test_label_file_gives_labels_and_splits(files, description, tmp_path):
    expected = write_described_dataset(tmp_path, description, files)
    dataset = read_dataset(tmp_path / next(iter(files)))
    assert (describe_images(dataset, tmp_path), dataset.read_report.unreadable) == (expected, {})


@pytest.mark.parametrize(
    ("images", "name", "text", "message"),
    [
        ("x/1.jpg y/1.jpg", "l.csv", "id,label\n1,a", "x/1.jpg, .*y/1.jpg. Give its directory with --images"),
        ("1.jpg 1.png", "l.csv", "id,label\n1,a", "Write its full name"),
        ("p/1.jpg", "l.csv", "/a/1.jpg,a\n/b/1.jpg,b", "both resolve to"),
        ("1.jpg 2.jpg 3.jpg", "l.csv", "1.jpg,a\n2.jpg,b\n3.jpg,a|b", "Multi-label"),
        ("", "l.json", '{"a.jpg": "cat", "a.jpg": "dog"}', "'a.jpg' occurs twice"),
        ("", "l.json", '{"classes": ["a"], "labels": {"1": 4}}', "label 4, but its class list has 1"),
        ("", "l.json", '{"classes": [{}], "labels": {"1": 0}}', "not a list of names"),
        ("", "l.json", '{"images": [], "annotations": []}', "lists no images with labels"),
        ("", "l.jsonl", '{"file": "a.jpg"}\n{"file"', "not valid JSON .*line 2"),
        ("", "l.xlsx", "a.jpg,cat", "cannot be read as a workbook"),
        ("", "l.parquet", "a.jpg,cat", "cannot be read as Parquet"),
    ],
)
def test_label_file_error_names_cause(images, name, text, message, tmp_path):
    write_dataset(tmp_path, images, {name: text})
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize(("name", "package"), [("l.parquet", "pyarrow"), ("l.xlsx", "openpyxl")])
def test_label_file_error_names_missing_extra(name, package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UserError, match=rf"{package}.*\.\[formats\]"):
        read_dataset(tmp_path / name)


def test_path_search_does_not_replace_missing_image_by_same_name_in_other_split(tmp_path):
    files = {"train.csv": "id,label\n1,a\n2,b\n3,b", "paths.csv": "/old/train/1.jpg,a\n/old/train/2.jpg,b"}
    write_dataset(tmp_path, "train/1.jpg train/3.jpg test/1.jpg test/2.jpg", files)
    for name, expected in {"train.csv": {"train/1.jpg=a", "train/3.jpg=b"}, "paths.csv": {"train/1.jpg=a"}}.items():
        dataset = read_dataset(tmp_path / name)
        assert (describe_images(dataset, tmp_path), len(dataset.read_report.unreadable)) == (expected, 1)


def test_reader_flags_select_image_directory_and_columns(tmp_path, run_cli):
    write_dataset(tmp_path, "x/1.jpg x/2.jpg y/1.jpg y/2.jpg", {"l.csv": "Nr,Tier,Farbe\n1,Hund,rot\n2,Katze,blau"})
    command = "data", "check", tmp_path / "l.csv", "--images", tmp_path / "y", "--path-column", "nr", "--label-column"
    assert "Classes: blau (1), rot (1)" in run_cli(*command, "Farbe")
    assert "'Nr', 'Tier', 'Farbe'" in run_cli(*command, "Art", fails=True)
    assert "no columns" in run_cli(*command, "4", fails=True)
    dataset = read_dataset(tmp_path / "l.csv", images=tmp_path / "y", path_column="Nr", label_column="2")
    assert describe_images(dataset, tmp_path) == {"y/1.jpg=Hund", "y/2.jpg=Katze"}


def test_label_file_round_trips_non_utf8_paths(tmp_path):
    latin1_name = os.fsdecode(b"caf\xe9")
    write_dataset(tmp_path, [f"{latin1_name}/{latin1_name}.jpg", "tea/é.jpg"])
    dataset = read_dataset(tmp_path)
    assert dataset.class_names == ("caf\\xe9", "tea")
    with open(tmp_path / "printed.csv", "w", encoding="ascii", errors="backslashreplace") as stdout:
        print_csv(stdout, ["filepath", "label"], zip(list_files(tmp_path)[1:], dataset.class_names, strict=True))
    assert b"/caf\xe9.jpg," in (tmp_path / "printed.csv").read_bytes()
    assert read_dataset(tmp_path / "printed.csv").train == dataset.train


def test_audit_outputs_are_read_as_label_files(tmp_path):
    expected = write_described_dataset(tmp_path, "a.jpg=-x b.jpg=dog test:c.jpg=dog d.jpg=")
    rows = [("a", "-x", "train"), ("b", "dog", "train"), ("c", "dog", "test"), ("d", "", "train")]
    rows = [(f"{tmp_path}/{name}.jpg", label, split) for name, label, split in rows]
    findings = [
        LabelFinding(path, label, "cow", 0.5, True, split, is_confirmed=label == "-x") for path, label, split in rows
    ]
    issue_rows = [[getattr(finding, column) for column in ISSUES_COLUMNS] for finding in findings]
    write_csv(tmp_path / "audit/issues.csv", list(ISSUES_COLUMNS), issue_rows)
    write_csv(tmp_path / "audit/corrected.csv", ["\ufefffilepath", "label", "split"], rows)
    issues, corrected = read_dataset(tmp_path / "audit/issues.csv"), read_dataset(tmp_path / "audit/corrected.csv")
    assert describe_images(issues, tmp_path) == describe_images(corrected, tmp_path) == expected
    assert issues.annotations == {f"{tmp_path}/a.jpg": (Annotation(0, "", True),)}


@given(st.lists(st.sampled_from(FUZZ_TOKENS), max_size=20), st.sampled_from(["l.csv", "l.json"]))
def test_arbitrary_text_is_read_or_raises_user_error(tmp_path_factory, tokens, name):
    write_dataset(directory := tmp_path_factory.getbasetemp() / "fuzz", "a.jpg", {name: "".join(tokens)})
    try:
        dataset = read_dataset(directory / name)
    except UserError as error:
        assert name in str(error)
    else:
        assert {path for split in dataset.splits.values() for path in split.paths} == {f"{directory}/a.jpg"}
