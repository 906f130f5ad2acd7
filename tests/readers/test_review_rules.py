"""A corrected copy stores the original labels, and so reads as the original data with its decisions applied."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt import UserError
from noisyprompt._internal.hashing import compute_content_digest
from noisyprompt.correction import correct
from noisyprompt.data.annotations import Annotation
from noisyprompt.review.decisions import apply_decisions
from tests.support.dataset_builders import make_image_bytes, read_dataset, write_dataset

IMAGES = [f"{name}.png" for name in "abcdefghij"]
TABLE = """file,label,split,annotator
a.png,cat,train,
b.png,dog,train,
c.png,cat,train,x
d.png,misc,test,
c.png,dog,train,y
c.png,dog,train,z
e.png,,test,
f.png,Cat,val,
g.png,dog,test,x
g.png,cat,test,y
h.png,NA,train,
i.png,cat,train,
j.png,dog,train,
"""
# By image: its new label or None to remove it, and whether that is a bulk decision.
REVIEWS = st.dictionaries(st.sampled_from("abcdefgh"), st.tuples(st.sampled_from(["cat", "dog", None]), st.booleans()))


def write_decisions(review, path):
    entries = [
        {"image": compute_content_digest(make_image_bytes(f"{name}.png")).hex(), "time": 1}
        | {"bulk": "all" if is_bulk else ""}
        | ({"action": "label", "label": label} if label else {"action": "remove"})
        for name, (label, is_bulk) in review.items()
    ]
    path.write_text(json.dumps({"format_version": 1, "decisions": entries}))
    return path


def correct_and_read_back(path, review, output):
    correct(path, decisions=write_decisions(review, path.with_name("decisions.json")), output=output)
    return read_dataset(output)


def extract_label_state(dataset):
    """Return all label information of `dataset` by file stem, so that it is independent of the images' locations."""

    def index_by_stem(pairs):
        return {Path(path).stem: value for path, value in pairs}

    splits = dataset.splits.items()
    return {
        "classes": dataset.class_names,
        "labels": {name: index_by_stem(zip(split.paths, split.labels, strict=True)) for name, split in splits},
        "unlabeled": index_by_stem(dataset.unlabeled.items()),
        "annotations": index_by_stem(dataset.annotations.items()),
        "relabeled": {Path(path).stem for path in dataset.review.relabeled_paths},
        "original_labels": index_by_stem(dataset.review.original_labels.items()),
    }


@pytest.mark.slow
@given(REVIEWS)
def test_corrected_copy_equals_dataset_with_decisions(tmp_path_factory, review):
    write_dataset(directory := tmp_path_factory.mktemp("review"), IMAGES, {"l.csv": TABLE})
    label_file = directory / "l.csv"
    expected = extract_label_state(
        apply_decisions(read_dataset(label_file), write_decisions(review, directory / "d.json"))
    )
    for output in ("new.csv", "new.parquet", "tree"):
        assert extract_label_state(correct_and_read_back(label_file, review, directory / output)) == expected, output
    assert extract_label_state(correct_and_read_back(directory / "tree", {}, directory / "from_tree.csv")) == expected


@pytest.mark.parametrize("first_output", ["first.csv", "first"])
@pytest.mark.parametrize("second_output", ["second.xlsx", "second"])
def test_second_review_keeps_first_original_label(first_output, second_output, tmp_path):
    write_dataset(tmp_path, IMAGES, {"l.csv": TABLE})
    correct_and_read_back(tmp_path / "l.csv", {"d": ("cat", True), "f": ("dog", False)}, tmp_path / first_output)
    second_review = {"d": ("dog", False), "f": ("dog", False)}
    state = extract_label_state(correct_and_read_back(tmp_path / first_output, second_review, tmp_path / second_output))
    assert (state["original_labels"], state["relabeled"]) == ({"d": "misc", "f": "cat"}, {"d", "f"})
    assert state["classes"] == ("cat", "dog")
    assert state["annotations"]["f"] == (Annotation(0), Annotation(1, confirmed=True))


@pytest.mark.parametrize(
    "table",
    [
        "file,pet,split,original_label\na.png,cat,train,dog\nb.png,dog,train,cat\nc.png,dog,test,cat\n",
        "file,pet,split,Original Label,confirmed\na.png,cat,train,tabby,\nb.png,dog,train,pug,\nc.png,dog,test,pug,\n",
    ],
)
def test_user_column_named_original_label_is_ignored_and_preserved(table, tmp_path):
    write_dataset(tmp_path, IMAGES, {"l.csv": table})
    before = extract_label_state(read_dataset(tmp_path / "l.csv"))
    assert (before["classes"], before["relabeled"], before["annotations"]) == (("cat", "dog"), set(), {})
    review = {"a": ("dog", False), "c": ("cat", True)}
    after = extract_label_state(correct_and_read_back(tmp_path / "l.csv", review, tmp_path / "new.csv"))
    assert (after["original_labels"], after["relabeled"]) == ({"a": "cat", "c": "dog"}, {"c"})
    column_before, column_after = (
        [line.split(",")[3] for line in (tmp_path / name).read_text().splitlines()] for name in ("l.csv", "new.csv")
    )
    assert column_before == column_after


def test_original_label_column_is_label_only_if_requested(tmp_path):
    write_dataset(tmp_path, IMAGES, {"l.csv": "file,original_label\na.png,cat\nb.png,dog\n"})
    with pytest.raises(UserError, match="--label-column"):
        read_dataset(tmp_path / "l.csv")
    assert read_dataset(tmp_path / "l.csv", label_column="original_label").class_names == ("cat", "dog")
