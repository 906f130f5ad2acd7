"""Reading a decisions file, and applying it to a dataset."""

import itertools
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt import UserError
from noisyprompt._internal.hashing import compute_content_digest
from noisyprompt.data.annotations import Annotation
from noisyprompt.data.dataset import Dataset, ImageStorage, Split
from noisyprompt.readers.review_rules import Decision, make_file_scope
from noisyprompt.review.decisions import apply_decisions

ROOT = Path("/data")
# A file's content is the first letter of its name, so a1, a2 and a3 are identical.
FILE_NAMES = "a1", "a2", "b", "c", "d", "a3", "e", "f"
DATASET = Dataset(
    "/data",
    ("cat", "dog", "misc"),
    ROOT,
    train=Split(("/data/a1", "/data/a2", "/data/b", "/data/c", "/data/d"), (0, 1, 1, 0, 2)),
    test=Split(("/data/a3", "/data/e"), (0, 1)),
    unlabeled={"/data/f": "train"},
    annotations={"/data/b": (Annotation(1, "x"), Annotation(1, "y"), Annotation(2, "z"))},
    storage=ImageStorage(embedded={f"/data/{name}": name[0].encode() for name in FILE_NAMES}),
)


def make_entry(content, action, time=1, **fields):
    return {"image": compute_content_digest(content.encode()).hex(), "action": action, "time": time, **fields}


def get_labels(dataset):
    pairs = [pair for split in dataset.splits.values() for pair in zip(split.paths, split.labels, strict=True)]
    return {Path(path).name: dataset.class_names[label] for path, label in pairs}


@pytest.fixture(scope="module")
def apply_entries(tmp_path_factory):
    """A function that writes its arguments as a decisions file, and returns the dataset with that file applied."""
    path = tmp_path_factory.mktemp("review") / "decisions.json"

    def write_and_apply(*entries, dataset=DATASET):
        path.write_text(json.dumps({"format_version": 1, "decisions": entries}))
        return apply_decisions(dataset, path)

    return write_and_apply


@pytest.mark.parametrize(
    ("entry", "decision"),
    [
        ({"image": "ab", "action": "undo", "time": 0}, Decision("ab", "undo", 0)),
        (
            {"image": "ab", "action": "label", "time": 5, "label": "cat", "bulk": "all", "file": "a.jpg"},
            Decision("ab", "label", 5, label="cat", bulk_action="all", file_name="a.jpg"),
        ),
        ({"image": "ab", "action": "remove", "time": 5, "copy": "test"}, Decision("ab", "remove", 5, scope="test")),
    ],
)
def test_decision_serialization_uses_stored_keys(entry, decision):
    assert Decision.from_dict(entry) == Decision.from_dict(entry | {"unknown_key": 1}) == decision
    assert list(decision.to_dict().items()) == list(entry.items())


def test_apply_decisions_confirms_manual_label_and_keeps_original_annotations(apply_entries):
    reviewed = apply_entries(*(make_entry(content, "label", label="cat") for content in "bcf"))
    assert get_labels(reviewed) == get_labels(DATASET) | {"b": "cat", "f": "cat"}
    confirmed = Annotation(0, confirmed=True)
    assert reviewed.annotations == {
        "/data/b": (*DATASET.annotations["/data/b"], confirmed),
        "/data/c": (Annotation(0), confirmed),
        "/data/f": (confirmed,),
    }
    assert (reviewed.unlabeled, reviewed.review.relabeled_paths) == ({}, frozenset())
    assert reviewed.read_report.notes == ("Reviewed training images: 2 relabelled, 1 confirmed, 0 removed.",)


def test_apply_decisions_neither_confirms_bulk_label_nor_overrides_manual_label(apply_entries):
    bulk_entries = [make_entry(content, "label", 9, label="cat", bulk="all") for content in "bde"]
    reviewed = apply_entries(make_entry("d", "label", label="misc"), *bulk_entries)
    assert get_labels(reviewed) == get_labels(DATASET) | {"b": "cat", "e": "cat"}
    assert reviewed.get_annotations(reviewed.train)[2] == reviewed.get_annotations(reviewed.test)[1] == (Annotation(0),)
    assert reviewed.review.relabeled_paths == {"/data/e"}
    expected_note = "Reviewed test images: 1 relabelled (1 in bulk, unseen), 0 confirmed, 0 removed."
    assert expected_note in reviewed.read_report.notes


def test_apply_decisions_labels_all_identical_files(apply_entries):
    reviewed = apply_entries(make_entry("a", "label", label="dog"))
    assert get_labels(reviewed) == get_labels(DATASET) | {"a1": "dog", "a3": "dog"}
    assert reviewed.review.relabeled_paths == {"/data/a3"}


@pytest.mark.parametrize(
    ("scope", "expected"),
    [("test", {"a3"}), (make_file_scope("train", "/data/a2", ROOT), {"a2"}), ("", {"a1", "a2", "a3"})],
)
def test_apply_decisions_removes_only_files_in_scope(apply_entries, scope, expected):
    reviewed = apply_entries(make_entry("a", "remove", copy=scope))
    assert get_labels(DATASET).keys() - get_labels(reviewed).keys() == expected


def test_apply_decisions_drops_emptied_class_and_its_annotations(apply_entries):
    dataset = replace(DATASET, class_names=("cat", "dog", "misc", "zebra"), val=Split(("/data/f",), (3,)), unlabeled={})
    reviewed = apply_entries(make_entry("d", "remove"), dataset=dataset)
    assert (reviewed.class_names, reviewed.val.labels) == (("cat", "dog", "zebra"), (2,))
    assert reviewed.annotations == {"/data/b": (Annotation(1, "x"), Annotation(1, "y"))}


def test_apply_decisions_removes_unlabeled_image(apply_entries):
    assert apply_entries(make_entry("f", "remove")).unlabeled == {}


def test_apply_decisions_matches_class_in_another_spelling(apply_entries):
    assert get_labels(apply_entries(make_entry("c", "label", label="Dog")))["c"] == "dog"


@given(st.lists(st.tuples(st.sampled_from("bce"), st.sampled_from(["cat", "dog", "remove", "undo"]))), st.randoms())
def test_apply_decisions_uses_newest_decision_in_any_order(apply_entries, steps, generator):
    expected, entries = get_labels(DATASET), []
    for time, (content, choice) in enumerate(steps):
        expected[content] = get_labels(DATASET)[content] if choice == "undo" else choice
        if choice in DATASET.class_names:
            entries.append(make_entry(content, "label", time, label=choice))
        else:
            entries.append(make_entry(content, choice, time))
    generator.shuffle(entries)
    assert get_labels(apply_entries(*entries)) == {name: label for name, label in expected.items() if label != "remove"}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([make_entry("c", "label", label="a\nb")], "requires a class name"),
        ([make_entry("c", "keep")], "requires `copy`"),
        ([make_entry("z", "remove")], "None of the 1 image"),
        ([make_entry(content, "remove") for content in "abcd"], "removes every training image"),
        ([make_entry("c", "remove"), make_entry("c", "label")], "Decision 2 of .* is invalid"),
        ([make_entry("c", "label", label="dog", copy="train")], "is invalid"),
        ([make_entry("c", "remove", "today")], "is invalid"),
        ([make_entry("c", "remove", True)], "is invalid"),
        ([make_entry("c", "remove", bulk=None)], "is invalid"),
        ([make_entry("c", "delete")], "is invalid"),
        ([[]], "is invalid"),
    ],
)
def test_apply_decisions_rejects_invalid_entries(apply_entries, entries, message):
    with pytest.raises(UserError, match=message):
        apply_entries(*entries)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "There is no file"),
        ("filepath,label", "not valid JSON"),
        pytest.param("[" * 200_000, "nested too deeply", id="nested"),
        ("[]", "not a decisions file"),
        ('{"format_version": 3, "decisions": []}', "Upgrade"),
    ],
)
def test_apply_decisions_rejects_invalid_file(text, message, tmp_path):
    path = tmp_path / "decisions.json"
    if text is not None:
        path.write_text(text)
    with pytest.raises(UserError, match=message):
        apply_decisions(DATASET, path)


def test_keep_overrides_only_scoped_removal(apply_entries):
    keep, bulk_removal = make_entry("a", "keep", copy="test"), make_entry("a", "remove", 9, copy="test", bulk="all")
    reviewed = apply_entries(keep, bulk_removal)
    assert (get_labels(reviewed), reviewed.kept_duplicates) == (get_labels(DATASET), {("test", "/data/a3")})
    assert get_labels(apply_entries(keep, make_entry("a", "label", label="dog")))["a3"] == "dog"
    assert "a3" not in get_labels(apply_entries(keep, make_entry("a", "remove")))


def test_file_removals_take_linear_work(apply_entries):
    """Counts function calls and lines, which unlike time do not depend on the machine."""

    def count_events(file_count):
        paths = tuple(f"/data/{index}" for index in range(file_count))
        storage = ImageStorage(embedded=dict.fromkeys(paths, b"a"))
        dataset = Dataset("/data", ("cat",), ROOT, Split(paths, (0,) * file_count), storage=storage)
        entries = [make_entry("a", "remove", copy=make_file_scope("train", path, ROOT)) for path in paths[1:]]
        counter, previous_tracer = itertools.count(), sys.gettrace()

        def trace(*_):
            next(counter)
            return trace

        sys.settrace(trace)
        try:
            assert apply_entries(*entries, dataset=dataset).train.paths == paths[:1]
        finally:
            sys.settrace(previous_tracer)
        return next(counter)

    assert count_events(400) < 4.5 * count_events(100)
