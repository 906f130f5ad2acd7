"""A decisions file records how its dataset was read."""

import json

import pytest

from noisyprompt import UserError
from noisyprompt.review.reader_settings import serialize_reader_settings
from tests.support.dataset_builders import describe_images, read_dataset, write_dataset
from tests.support.reviews import correct_images, make_decision, write_decisions

FILES = {
    "data/l.csv": "file,label,expert\na.png,cat,cat\nb.png,cat,dog\n",
    "data/t.csv": "file,expert,note\nc.png,cat,x\nd.png,dog,x\n",
}


@pytest.fixture
def label_file(tmp_path):
    write_dataset(tmp_path, files=FILES)
    write_dataset(tmp_path / "images", "a.png b.png c.png d.png")
    return tmp_path / "data/l.csv"


def test_correct_and_load_take_options_from_record(label_file, tmp_path):
    options = {"label_column": "expert", "images": tmp_path / "images", "test_data": tmp_path / "data/t.csv"}
    reader_settings = serialize_reader_settings(read_dataset(label_file, **options))
    assert reader_settings["options"] == {"label_column": "expert", "images": "../images", "test_data": "t.csv"}
    correct_images(
        label_file, tmp_path / "data/new.csv", {"a.png": "dog", "c.png": None}, reader_settings=reader_settings
    )
    expected = "file,label,expert,confirmed,original_label\na.png,cat,dog,true,cat\nb.png,cat,dog,false,\n"
    assert (tmp_path / "data/new.csv").read_text() == expected
    assert (tmp_path / "data/new-test.csv").read_text() == "file,expert,note\nd.png,dog,x\n"
    decisions = write_decisions(tmp_path / "d.json", [make_decision("c.png", None)], reader_settings=reader_settings)
    actual = describe_images(read_dataset(label_file, decisions=decisions), tmp_path / "images")
    assert actual == {"a.png=cat", "b.png=dog", "test:d.png=dog"}


@pytest.mark.parametrize(("audited", "requested"), [("expert", "label"), ("", "expert")])
def test_correct_rejects_other_label_column(audited, requested, label_file, tmp_path):
    reader_settings = serialize_reader_settings(
        read_dataset(label_file, label_column=audited, images=tmp_path / "images")
    )
    with pytest.raises(UserError, match=f"is a review of the column '{audited or 'label'}'"):
        correct_images(
            label_file, tmp_path / "new.csv", {"a.png": "dog"}, reader_settings=reader_settings, label_column=requested
        )


def test_record_omits_distant_path_and_correct_asks_for_it(label_file, tmp_path):
    write_dataset(tmp_path, files={"x/y/l.csv": FILES["data/l.csv"]})
    reader_settings = serialize_reader_settings(
        read_dataset(distant_file := tmp_path / "x/y/l.csv", images=tmp_path / "images")
    )
    assert tmp_path.name not in json.dumps(reader_settings)
    with pytest.raises(UserError, match="audit with --images, which it does not record"):
        correct_images(distant_file, tmp_path / "new.csv", reader_settings=reader_settings)
    assert correct_images(
        distant_file, tmp_path / "new.csv", reader_settings=reader_settings, images=tmp_path / "images"
    )
