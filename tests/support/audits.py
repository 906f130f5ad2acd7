"""A synthetic `Audit` with every kind of finding, for testing the report without an encoder."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from noisyprompt.auditing.findings import AnnotatorFinding, Audit, LabelFinding
from noisyprompt.data.dataset import Dataset, ImageStorage, ReadReport, Split

# Needs escaping in a spreadsheet, in HTML, in a Jinja template and inside a script element.
MARKUP = "=<img src=x onerror=alert(1)>\"'{{ 1 }}</script>"
CLASSES = ("cat", "dog", "7", MARKUP)
PROMPT_NAMES = ("cat", "dog", "a_very_long_name" * 5, MARKUP)
IMAGE_ROOT = "/somewhere/my secret/photos"


def make_finding(name, given_label, predicted_label, label_score, split="train", *, is_issue=False, **fields):
    return LabelFinding(f"{IMAGE_ROOT}/{name}", given_label, predicted_label, label_score, is_issue, split, **fields)


# Files whose names are equal up to the first underscore have identical bytes.
FINDINGS = [
    make_finding("s0", "cat", "dog", 0.01, is_issue=True),
    make_finding("s1", "cat", "7", 0.02, is_issue=True),
    make_finding("s2", "dog", MARKUP, 0.03, is_issue=True),
    make_finding("s3", "cat", "dog", 0.04, "test", is_issue=True),
    make_finding("s4", "dog", "cat", 0.3, is_issue=True),
    make_finding("twin_wrong", "dog", "cat", 0.4, is_issue=True, duplicate_set=1),
    make_finding("s5", "cat", "cat", 0.74, is_issue=True),
    make_finding("junk0", "cat", "", 0.8, is_outlier_issue=True, outlier_score=0.01),
    make_finding("junk1", "dog", "", 0.8, is_outlier_issue=True, outlier_score=0.2),
    make_finding("twin_right", "cat", "cat", 0.9, duplicate_set=1),
    make_finding("leak_test", "dog", "dog", 0.9, "test", duplicate_set=2, is_leakage_issue=True),
    make_finding("leak_train", "dog", "dog", 0.9, duplicate_set=2),
    make_finding("near0", "7", "7", 0.9, duplicate_set=3),
    make_finding("near1", "7", "7", 0.95, duplicate_set=3),
    *(make_finding(f"fine{index}", CLASSES[index % 4], CLASSES[index % 4], 0.99) for index in range(16)),
    make_finding("new", "", "dog", None),
]


def make_png(path):
    seed = list(Path(path).name.split("_")[0].encode())
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (8, 8, 3), np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def make_dataset(findings=FINDINGS, class_names=CLASSES):
    """Return the dataset that has the images of `findings`, embedded."""

    def make_split(name):
        labeled = [finding for finding in findings if finding.split == name and finding.given_label]
        labels = tuple(class_names.index(finding.given_label) for finding in labeled)
        return Split(tuple(finding.filepath for finding in labeled), labels)

    return Dataset(
        IMAGE_ROOT,
        class_names,
        Path(IMAGE_ROOT),
        make_split("train"),
        test=make_split("test"),
        unlabeled={finding.filepath: finding.split for finding in findings if not finding.given_label},
        storage=ImageStorage(embedded={finding.filepath: make_png(finding.filepath) for finding in findings}),
    )


def make_audit(findings=FINDINGS, dataset=None, **fields):
    """The given label has probability `label_score`. The suggested label, or else an arbitrary one, has the rest."""
    probabilities = np.zeros((len(findings), len(CLASSES)), np.float32)
    for row, finding in zip(probabilities, findings, strict=True):
        if finding.given_label:
            row[CLASSES.index(finding.given_label)] = finding.label_score
        other_label = finding.suggested_label or ("cat" if finding.given_label == "7" else "7")
        row[CLASSES.index(other_label)] = 1 - row.sum()
    dataset, backbone = dataset or make_dataset(findings), f"{IMAGE_ROOT}/weights.pt+dinov2_s"
    return Audit(dataset, backbone, CLASSES, PROMPT_NAMES, findings, probabilities, 0.25, (0.2, 0.3), **fields)


def make_audit_of_dataset(dataset, **fields):
    """Return an audit of `dataset` that flags no image, and estimates no error."""
    names = dataset.class_names
    findings = [
        LabelFinding(path, names[label], names[label], 0.9, False, split_name)
        for split_name, split in dataset.splits.items()
        for path, label in zip(split.paths, split.labels, strict=True)
    ]
    probabilities = 0.9 * np.eye(len(names))[[names.index(finding.given_label) for finding in findings]]
    return Audit(dataset, "rn50", names, names, findings, probabilities, 0.0, (0.0, 0.0), **fields)


def make_audit_with_messages():
    """Return the audit of `FINDINGS` with an annotator, and messages that contain absolute paths and markup."""
    read_report = ReadReport(
        notes=(f"Merged two spellings in {IMAGE_ROOT}/labels.csv.",),
        unreadable={"/somewhere/else/bad.png": "cannot read '/somewhere/else/bad.png'"},
    )
    return make_audit(
        dataset=replace(make_dataset(), read_report=read_report),
        warnings=(f"cat/dog cannot be told apart; see /somewhere/names.json. {MARKUP}",),
        annotators=[AnnotatorFinding("a1", 12, 0.75)],
    )
