"""The exports of labelling tools, written after each tool's documentation."""

import json

import pytest

from noisyprompt import UserError, correct
from noisyprompt._internal.hashing import compute_file_digest
from noisyprompt.data.summary import format_summary
from tests.support.dataset_builders import describe_images, read_dataset, write_dataset, write_described_dataset
from tests.support.tool_exports import (
    format_json_lines,
    make_fiftyone_sample,
    make_label_studio_task,
    make_sagemaker_line,
    make_vertex_line,
)

OPEN_IMAGES_HEADER = "ImageID,Source,LabelName,Confidence\n"
REJECTED_TASK = make_label_studio_task("b", "dog")
REJECTED_TASK["annotations"][0]["last_action"] = "rejected"
FIFTYONE_SAMPLES = [
    make_fiftyone_sample("a", "cat", "train", model="dog"),
    make_fiftyone_sample("b", "dog", "blurry"),
    make_fiftyone_sample("c", "cat", "blurry", "test"),
    make_fiftyone_sample("d", None, "validation"),
]

# Each value has the file's name and text, the description of its images and labels, and a part of the summary.
EXPORTS = {
    "label studio with imported annotations": (
        "project.json",
        json.dumps([make_label_studio_task("a", "cat"), make_label_studio_task("b", "dog", "dog")]),
        "a.jpg=cat b.jpg=dog",
        "2 annotation(s) are marked `ground_truth`",
    ),
    "open images": (
        "labels.csv",
        OPEN_IMAGES_HEADER + "a,crowd,dog,0\na,crowd,cat,1\nb,crowd,dog,1.0\nc,crowd,dog,0.0\nc,crowd,fox,0",
        "a.jpg=cat b.jpg=dog c.jpg=",
        "3 row(s) with '0' in the column 'Confidence' give no label",
    ),
    "confidence as a spreadsheet writes it": (
        "labels.csv",
        "file;label;confidence\na.jpg;cat;0,9\nb.jpg;dog;0,0\nc.jpg;dog;0%",
        "a.jpg=cat b.jpg= c.jpg=",
        "2 row(s) with '0'",
    ),
    "label with attributes": (
        "labels.json",
        '{"labels": {"a": {"label": "cat", "confidence": 0, "attributes": {}}}}',
        "a.jpg=cat",
        "Ignored: 'label.confidence'.",
    ),
    "fiftyone label with tags": (
        "samples.json",
        json.dumps([{"filepath": "a.jpg", "pet": {"_cls": "Classification", "label": "cat", "tags": ["mistake"]}}]),
        "a.jpg=cat",
        "Ignored: 'pet.tags'.",
    ),
    "label studio with a rejected annotation": (
        "project.json",
        json.dumps([make_label_studio_task("a", "cat"), REJECTED_TASK]),
        "a.jpg=cat b.jpg=",
        "1 annotation(s) that a reviewer rejected",
    ),
    "graded confidence": (
        "labels.csv",
        "file,label,confidence\na.jpg,cat,0.9\na.jpg,dog,0.4\nb.jpg,dog,1",
        "a.jpg=cat b.jpg=dog",
        "'confidence' does not weight the labels",
    ),
    "confidence of a prediction": (
        "labels.csv",
        "file,label,prediction,confidence\na.jpg,cat,dog,0\nb.jpg,dog,dog,0.9",
        "a.jpg=cat b.jpg=dog",
        "Ignored: 'prediction', 'confidence'.",
    ),
    "status": (
        "labels.csv",
        "id,file,label,status,owner,empty\n1,a.jpg,cat,approved,x,\n2,b.jpg,dog,Rejected,y,",
        "a.jpg=cat b.jpg=dog",
        "Ignored: 'status' (1 approved, 1 rejected), 'owner'. If one marks labels as wrong",
    ),
    "prodigy classification": (
        "pets.jsonl",
        format_json_lines(
            {"image": "data:image/png;base64,AAAA", "path": f"{name}.jpg", "label": "cat", "answer": answer}
            for name, answer in {"a": "accept", "b": "reject", "c": "ignore"}.items()
        ),
        "a.jpg=cat b.jpg= c.jpg=",
        "2 row(s) with 'ignore' or 'reject' in the column 'answer' give no label",
    ),
    "prodigy choice": (
        "pets.jsonl",
        format_json_lines(
            {"image": f"{name}.jpg", "label": "Which pet?", "accept": choices, "answer": answer, "_annotator_id": "x"}
            for name, choices, answer in [("a", ["cat"], "accept"), ("b", ["dog"], "reject"), ("c", [], "accept")]
        ),
        "a.jpg=cat b.jpg= c.jpg=",
        "Ignored: 'label'.",
    ),
    "fiftyone": (
        "samples.json",
        json.dumps({"samples": FIFTYONE_SAMPLES}),
        "data/a.jpg=cat data/b.jpg=dog test:data/c.jpg=cat val:data/d.jpg=",
        "Ignored the tags 'blurry'",
    ),
    "automl": (
        "data.csv",
        "UNASSIGNED,gs://b/i/a.jpg,cat\nTEST,gs://b/i/b.jpg,dog\n,gs://b/i/c.jpg,dog\nUNASSIGNED,gs://b/i/d.jpg",
        "i/a.jpg=cat test:i/b.jpg=dog i/c.jpg=dog i/d.jpg=",
        "3 row(s) have no assigned split",
    ),
    "automl with few labels": (
        "data.csv",
        "UNASSIGNED,gs://b/a.jpg\nUNASSIGNED,gs://b/b.jpg\nUNASSIGNED,gs://b/c.jpg,cat",
        "a.jpg= b.jpg= c.jpg=cat",
        "Unlabelled: 2 images",
    ),
    "sagemaker": (
        "output.manifest",
        format_json_lines(
            [
                make_sagemaker_line("a", "cat"),
                make_sagemaker_line("b", "dog", **{"human-annotated": "no"}) | {"check": 1, "check-metadata": {}},
                {"source-ref": "s3://bucket/images/c.jpg", "pet-metadata": {"failure-reason": "ClientError"}},
            ]
        ),
        "images/a.jpg=cat images/b.jpg=dog images/c.jpg=",
        "Ignored: 'check'",
    ),
    "sagemaker multi-label job with one class": (
        "output.manifest",
        json.dumps(make_sagemaker_line("a", "cat", **{"class-map": {"3": "fox"}}) | {"pet": [3]}),
        "images/a.jpg=fox",
        "fox (1)",
    ),
    "vertex": (
        "data.jsonl",
        format_json_lines(
            [
                make_vertex_line("a", "cat", "training"),
                make_vertex_line("b", "dog", "test"),
                {"imageGcsUri": "gs://bucket/c.jpg", "classificationAnnotations": [{"displayName": "dog"}]},
                {"imageGcsUri": "gs://bucket/d.jpg", "boundingBoxAnnotations": []},
            ]
        ),
        "a.jpg=cat test:b.jpg=dog c.jpg=dog d.jpg=",
        "Ignored: 'boundingBoxAnnotations'",
    ),
}


@pytest.mark.parametrize(("name", "text", "description", "summary_part"), EXPORTS.values(), ids=EXPORTS)
def test_export_gives_unconfirmed_labels_splits_and_note(name, text, description, summary_part, tmp_path):
    expected = write_described_dataset(tmp_path, description, {name: text})
    dataset = read_dataset(tmp_path / name)
    assert describe_images(dataset, tmp_path) == expected
    assert summary_part in format_summary(dataset)
    assert not any(entry.confirmed for annotations in dataset.annotations.values() for entry in annotations)


@pytest.mark.parametrize(("name", "text", "description"), [export[:3] for export in EXPORTS.values()], ids=EXPORTS)
def test_corrected_export_differs_only_in_decided_label(name, text, description, tmp_path):
    entries = write_described_dataset(tmp_path, description, {name: text})
    for index, entry in enumerate(sorted(entries)):
        image = entry.partition("=")[0]
        digest = compute_file_digest(str(tmp_path / image.rpartition(":")[2])).hex()
        decision = {"image": digest, "action": "label", "label": "zebra", "time": 1}
        (tmp_path / "decisions.json").write_text(json.dumps({"format_version": 1, "decisions": [decision]}))
        correct(tmp_path / name, decisions=tmp_path / "decisions.json", output=(output := tmp_path / f"{index}{name}"))
        assert describe_images(read_dataset(output), tmp_path) == entries - {entry} | {f"{image}=zebra"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.json", json.dumps([make_label_studio_task("a", "cat", "dog")]), r"several labels \(cat, dog\)"),
        ("l.csv", OPEN_IMAGES_HEADER + "a,crowd,cat,1\nb,crowd,cat,0\na,crowd,dog,1", r"Line 4 .*\(cat, dog\)"),
        ("l.csv", "filename,class,xmin\na.jpg,cat,1\na.jpg,dog,5", "Line 3 .* Multi-label"),
        ("l.csv", "a.jpg,cup|indoor\nb.jpg,laptop", r"'cup\|indoor' .* Multi-label"),
        ("l.csv", "file,label\na.jpg,cup;indoor\nb.jpg,laptop;indoor", "'cup;indoor' .* Multi-label"),
        ("l.csv", "TRAIN,gs://b/a.jpg,cat\nTEST,gs://b/b.jpg,cat\nTEST,gs://b/c.jpg,cat,dog", "Line 3 .* Several"),
        ("l.csv", "file,label,part\na.jpg,cat,train\nb.jpg,dog,test\nc.jpg,dog,holdout", "unknown split 'holdout'"),
        ("l.json", json.dumps({"samples": [make_fiftyone_sample("a", "cat", "train", "test")]}), "test and train"),
        ("l.json", json.dumps([make_fiftyone_sample("a", None, x="cat", y="dog")]), "are x, y. Name one"),
        ("l.manifest", json.dumps(make_sagemaker_line("a", "cat", type="groundtruth/object-detection")), "no image cl"),
        ("l.jsonl", '{"imageGcsUri": "gs://b/a.jpg", "classificationAnnotation": "cat"}', "not a valid Vertex AI"),
    ],
)
def test_export_error_names_cause(name, text, message, tmp_path):
    write_dataset(tmp_path, "a.jpg b.jpg c.jpg", {name: text})
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize(
    "labels", [["mammal;cat", "mammal;dog"], ["1,5", "2,5"], ["crane", "crane, machine"], ["AC/DC", "AC/AC"]]
)
def test_class_name_with_separator_is_one_class(labels, tmp_path):
    write_dataset(tmp_path, "a.jpg b.jpg", {"l.json": json.dumps(dict(zip(["a.jpg", "b.jpg"], labels, strict=True)))})
    assert set(read_dataset(tmp_path / "l.json").class_names) == set(labels)


def test_fiftyone_directory_is_read_and_label_column_selects_field(tmp_path):
    files = {"samples.json": json.dumps({"samples": FIFTYONE_SAMPLES}), "metadata.json": "{}"}
    expected = write_described_dataset(tmp_path, EXPORTS["fiftyone"][2], files)
    assert describe_images(read_dataset(tmp_path), tmp_path) == expected
    assert read_dataset(tmp_path, label_column="model").class_names == ("dog",)


def test_chained_sagemaker_jobs_require_label_column(tmp_path):
    line = make_sagemaker_line("a", "cat") | make_sagemaker_line("a", "dog", attribute_name="second")
    write_dataset(tmp_path, "images/a.jpg", {"output.manifest": json.dumps(line)})
    with pytest.raises(UserError, match=r"are pet, second\. Name one with --label-column"):
        read_dataset(tmp_path / "output.manifest")
    assert read_dataset(tmp_path / "output.manifest", label_column="second").class_names == ("dog",)
