"""Creating, renaming, merging and permuting classes."""

import os
import random

import pytest

from noisyprompt import UserError
from noisyprompt.correction import correct
from noisyprompt.data.annotations import Annotation
from noisyprompt.readers.review_rules import get_labels_by_image
from noisyprompt.review.class_operations import ClassOperation
from tests.support.dataset_builders import read_dataset, write_dataset
from tests.support.reviews import make_decision, make_rename, write_decisions

LABELS = {"a.png": "cat", "b.png": "cat", "c.png": "dog", "d.png": "dog", "e.png": "puppy", "f.png": "puppy"}
SWAP = make_rename({"cat": "dog", "dog": "cat"}, 10, cat="b.png", dog="d.png")
MERGE = make_rename({"puppy": "dog"}, 10)


def get_labels(dataset):
    return {os.path.basename(path): label for (_, path), label in get_labels_by_image(dataset).items()}


@pytest.fixture
def label_file(tmp_path):
    write_dataset(tmp_path, LABELS, {"l.csv": "file,label\n" + "".join(f"{n},{c}\n" for n, c in LABELS.items())})
    return tmp_path / "l.csv"


def apply_review(label_file, decisions=(), operations=()):
    return read_dataset(label_file, decisions=write_decisions(label_file.with_name("d.json"), decisions, operations))


@pytest.mark.parametrize(
    ("operations", "decisions", "expected"),
    [
        ([MERGE], [], "cat cat dog dog dog dog"),
        ([SWAP], [], "dog dog cat cat puppy puppy"),
        ([SWAP, {"id": SWAP["id"], "action": "undo", "time": 11}], [], "cat cat dog dog puppy puppy"),
        ([make_rename({"dog": "canine"}, 11), MERGE], [], "cat cat canine canine canine canine"),
        ([make_rename({"cat": "Cat", "PUPPY": "Dog"})], [], "Cat Cat dog dog dog dog"),
        ([], [make_decision("a.png", "fish"), make_decision("b.png", "Fish ")], "fish fish dog dog puppy puppy"),
        ([MERGE], [make_decision("a.png", "puppy", 5)], "dog cat dog dog dog dog"),
        ([MERGE], [make_decision("a.png", "puppy", 20)], "dog cat dog dog dog dog"),
        (
            [MERGE, {"id": "new", "action": "create", "label": "puppy", "time": 15}],
            [make_decision("a.png", "puppy", 20)],
            "puppy cat dog dog dog dog",
        ),
        ([SWAP], [make_decision("e.png", "dog", 5)], "dog dog cat cat dog puppy"),
        ([SWAP], [make_decision("e.png", "dog", 5, bulk="all")], "dog dog cat cat cat puppy"),
        ([SWAP], [make_decision("e.png", "dog", 20, bulk="all")], "dog dog cat cat dog puppy"),
    ],
)
def test_class_operations_give_expected_labels(operations, decisions, expected, label_file):
    reviewed = apply_review(label_file, decisions, operations)
    assert list(get_labels(reviewed).values()) == expected.split()
    assert sorted(reviewed.class_names) == sorted(set(expected.split()))


def test_merge_renames_annotations_and_recomputes_majority(label_file):
    label_file.write_text("file,label\na.png,cat\na.png,dog\na.png,puppy\n")
    reviewed = apply_review(label_file, operations=[MERGE])
    assert get_labels(reviewed) == {"a.png": "dog"}
    assert list(reviewed.annotations.values()) == [(Annotation(0), Annotation(1), Annotation(1))]


def test_stale_names_and_unmatched_decisions_are_reported(label_file):
    decisions = [
        make_decision("a.png", "kitten"),
        make_decision("gone.png", "dog"),
        make_decision("b.png", None, copy="test"),
    ]
    reviewed = apply_review(label_file, decisions, [make_rename({"wolf": "dog"})])
    assert get_labels(reviewed) == LABELS | {"a.png": "kitten"}
    notes = " ".join(reviewed.read_report.notes)
    assert "adds the class(es) 'kitten' (1)" in notes
    assert "Skipped renaming 'wolf' to 'dog': there is no such class" in notes
    assert "2 decision(s) match no image, and were not applied: gone.png (label), b.png (remove)" in notes


@pytest.mark.parametrize("seed", range(12))
def test_decisions_file_is_idempotent_on_data_of_any_round(seed, label_file, tmp_path):
    generator, labels, operations = random.Random(seed), dict(LABELS), []
    decisions = [make_decision("a.png", "bird")]
    inputs = [label_file]
    for time in range(1, 4):
        old_names = sorted(set(labels.values()))
        new_names = generator.sample(old_names, len(old_names))
        new_names[0] = generator.choice([*new_names, f"class {time}"])
        names = dict(zip(old_names, new_names, strict=True))
        operations.append(make_rename(names, time, **{label: name for name, label in labels.items()}))
        labels = {name: names[label] for name, label in labels.items()}
        inputs.append(tmp_path / f"round{time}{generator.choice(['.csv', ''])}")
        correct(label_file, decisions=write_decisions(tmp_path / "d.json", decisions, operations), output=inputs[-1])
    for path in inputs:
        assert get_labels(read_dataset(path, decisions=tmp_path / "d.json")) == labels | {"a.png": "bird"}, path


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (make_rename({"cat": "dog", "dog": "cat"}), "requires `examples`"),
        (make_rename({"cat": " "}), "Class operation 1 of .* is invalid"),
        (MERGE | {"time": True}, "is invalid"),
        (MERGE | {"examples": {"puppy": "ab"}}, "is invalid"),
        ({"id": "x", "action": "create", "time": 1}, "is invalid"),
    ],
)
def test_invalid_class_operation_is_rejected(entry, message, label_file):
    with pytest.raises(UserError, match=message):
        apply_review(label_file, operations=[entry])


def test_class_operation_serialization_round_trips():
    assert ClassOperation.from_dict(SWAP).to_dict() == SWAP
