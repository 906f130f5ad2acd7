"""Corrected label files keep what the review does not decide, and refuse what their format cannot store."""

import json
import re
import zipfile

import openpyxl
import pandas
import pyarrow
import pytest
from openpyxl.worksheet.table import Table
from pyarrow import parquet

from noisyprompt import UserError
from tests.support.dataset_builders import describe_images, read_dataset, write_dataset
from tests.support.reviews import correct_images, make_rename

NAMES = ["a.png", "b.png", "c.png", "d.png"]
LABELS = ["cat", "cat", "dog", "dog"]
REVIEW = {"a.png": "dog", "b.png": None}
SWAP = make_rename({"cat": "dog", "dog": "cat"}, cat="b.png", dog="d.png")


@pytest.fixture(autouse=True)
def images(tmp_path):
    write_dataset(tmp_path, NAMES)


def correct_text(directory, name, text, labels=(), operations=(), output_name=None):
    """Return the content of the corrected copy of the file `name` with the content `text`, a string or bytes."""
    (directory / name).write_bytes(text.encode() if isinstance(text, str) else text)
    correct_images(directory / name, output := directory / (output_name or f"new-{name}"), labels, operations)
    return output.read_bytes().decode() if isinstance(text, str) else output.read_bytes()


@pytest.mark.parametrize(
    ("labels", "operations", "expected"),
    [
        ({"a.png": "dog"}, [], ["1,a.png,dog,0,A", "0,b.png,cat,1,A", "1,c.png,dog,0,B"]),
        ({"a.png": "fish"}, [], ["2,a.png,fish,0,A", "0,b.png,cat,1,A", "1,c.png,dog,0,B"]),
        ({}, [make_rename({"cat": "lynx"})], ["0,a.png,lynx,1,A", "0,b.png,lynx,1,A", "1,c.png,dog,0,B"]),
        ({}, [SWAP], ["1,a.png,dog,0,A", "1,b.png,dog,0,A", "0,c.png,cat,1,B"]),
    ],
)
def test_columns_that_encode_label_follow_it_and_confounded_column_does_not(labels, operations, expected, tmp_path):
    text = "class id,filepaths,labels,is_cat,site\n0,a.png,cat,1,A\n0,b.png,cat,1,A\n1,c.png,dog,0,B\n1,d.png,dog,0,B\n"
    lines = correct_text(tmp_path, "l.csv", text, labels, operations).splitlines()
    assert [",".join(line.split(",")[:5]) for line in lines[1:4]] == expected


def test_unique_id_and_second_opinion_do_not_follow_label(tmp_path):
    actual = correct_text(
        tmp_path, "l.csv", "id,file,label,class\n1,a.png,cat,dog\n2,b.png,dog,cat\n", {"a.png": "dog"}
    )
    assert actual.splitlines()[1] == "1,a.png,dog,dog,true,cat"


def test_user_column_named_confirmed_is_preserved(tmp_path):
    text = "file,label,confirmed\na.png,cat,2024-03-01 by biopsy\nc.png,dog,\n"
    assert correct_text(tmp_path, "l.csv", text, {"a.png": "dog"}) == (
        "file,label,confirmed,label_confirmed,original_label\n"
        "a.png,dog,2024-03-01 by biopsy,true,cat\nc.png,dog,,false,\n"
    )
    assert read_dataset(tmp_path / "new-l.csv").annotations[f"{tmp_path}/a.png"][-1].confirmed


def test_boolean_column_keeps_its_notation(tmp_path):
    actual = correct_text(tmp_path, "l.csv", "file,label,confirmed\na.png,cat,0\n", {"a.png": "cat"})
    assert actual == "file,label,confirmed,original_label\na.png,cat,1,cat\n"


def test_csv_keeps_every_other_byte(tmp_path):
    text = (
        b'file,label,-dx,\r\na.png, "cat", =1+1,\r\n\r\nb.png,cat,"two\nlines"\r\n'
        b'file,label,-dx\r\nc.png,-x,"Big" cat\r\nd.png,dog,K\xf6ln'
    )
    assert correct_text(tmp_path, "l.csv", text, {"a.png": "-x", "b.png": None}) == (
        b'file,label,-dx,confirmed,original_label,\r\na.png, "-x", =1+1,true,cat,\r\n\r\n'
        b'file,label,-dx,confirmed,original_label\r\nc.png,-x,"Big" cat,false,\r\nd.png,dog,K\xf6ln,false,'
    )


def test_csv_to_tsv_keeps_spaces_and_quotes(tmp_path):
    text = 'file,label,-dx\na.png,cat, =1+1\nc.png,dog,"Big" cat\n'
    correct_text(tmp_path, "l.csv", text, output_name="new.tsv")
    assert pandas.read_csv(tmp_path / "new.tsv", sep="\t")["-dx"].tolist() == [" =1+1", '"Big" cat']


def test_ids_are_not_rewritten_as_paths(tmp_path):
    (tmp_path / "l.csv").write_text(text := "id,label\na,cat\nc,dog\n")
    messages = correct_images(tmp_path / "l.csv", tmp_path / "out/l.csv")
    assert (tmp_path / "out/l.csv").read_text() == text
    assert f"--images {tmp_path}" in messages[-1]


def test_json_lines_keep_nested_image_object(tmp_path):
    text = '{"image": {"path": "a.png", "width": 48}, "label": "cat"}\n'
    actual = json.loads(correct_text(tmp_path, "l.jsonl", text, {"a.png": "dog"}, output_name="out/l.jsonl"))
    assert (actual["image"], actual["label"]) == ({"path": "../a.png", "width": 48}, "dog")


def test_json_keeps_sibling_keys_and_indentation(tmp_path):
    def format_content(names):
        return json.dumps({"licence": "CC0", "images": [{"file": name, "label": "cat"} for name in names]}, indent=4)

    assert correct_text(tmp_path, "l.json", format_content(NAMES), {"a.png": None}) == format_content(NAMES[1:])


def test_label_studio_output_keeps_ids_and_reads_back_as_reviewed(tmp_path):
    def make_task(task_id, name, *choices):
        result = {"id": "r", "from_name": "kind", "to_name": "image", "type": "choices"}
        annotations = [
            {"id": 10 * task_id + index, "completed_by": index, "result": [result | {"value": {"choices": [choice]}}]}
            for index, choice in enumerate(choices)
        ]
        return {"id": task_id, "data": {"image": f"/data/upload/1/{name}"}, "annotations": annotations}

    tasks = [make_task(1, "a.png", "cat", "dog"), make_task(2, "b.png", "cat", "cat"), make_task(3, "c.png")]
    tasks.append(make_task(4, "d.png", "cat"))
    actual = json.loads(correct_text(tmp_path, "l.json", json.dumps(tasks), REVIEW | {"c.png": "cat"}))
    ids = [(task["id"], [annotation.get("id") for annotation in task["annotations"]]) for task in actual]
    assert (ids, actual[-1]) == ([(1, [10, 11]), (3, [None]), (4, [40])], tasks[-1])
    assert actual[1]["annotations"][0]["result"][0]["to_name"] == "image"
    dataset = read_dataset(tmp_path / "new-l.json")
    assert describe_images(dataset, tmp_path) == {"a.png=dog", "c.png=cat", "d.png=cat"}
    assert dataset.review.original_labels == {f"{tmp_path}/a.png": "cat", f"{tmp_path}/c.png": ""}


def make_frame(index):
    labels = pandas.Categorical(LABELS, ["dog", "unused", "cat"], ordered=True)
    columns = {"file": NAMES, "label": labels, "label_id": pandas.array([2, 2, 0, 0], "Int8")}
    return pandas.DataFrame(columns | {"embedding": [[0.5], [1.0], [1.5], [2.0]]}, index)


def make_corrected_frame(index):
    frame = make_frame(index).iloc[[0, 2, 3]]
    labels = pandas.Categorical(["dog", "dog", "fish"], ["dog", "unused", "cat", "fish"], ordered=True)
    review = {"confirmed": [True, False, True], "original_label": ["cat", "", "dog"]}
    return frame.assign(label=labels, label_id=pandas.array([0, 0, 3], "Int8"), **review)


INDEXES = [
    pandas.RangeIndex(100, 104, name="sample_id"),
    pandas.Index([7, 3, 3, 9], name="sample_id"),
    pandas.Index(list("wxyz"), dtype=object, name="sample"),
]


@pytest.mark.parametrize("index", INDEXES)
def test_parquet_keeps_categories_types_and_index(index, tmp_path):
    make_frame(index).to_parquet(tmp_path / "l.parquet", compression="gzip")
    correct_images(tmp_path / "l.parquet", output := tmp_path / "new.parquet", REVIEW | {"d.png": "fish"})
    pandas.testing.assert_frame_equal(pandas.read_parquet(output), make_corrected_frame(index), check_index_type=False)
    assert parquet.read_metadata(output).row_group(0).column(0).compression == "GZIP"


@pytest.mark.parametrize("index", INDEXES)
def test_frame_keeps_categories_types_and_index(index, tmp_path):
    frame = make_frame(index)
    with pytest.warns(UserWarning, match=r"z\.png"):
        actual = correct_images(frame, None, REVIEW | {"d.png": "fish", "z.png": None}, images=tmp_path)
    pandas.testing.assert_frame_equal(actual, make_corrected_frame(index))
    pandas.testing.assert_frame_equal(frame, make_frame(index))


def test_integer_column_refuses_class_name(tmp_path):
    (frame := pandas.DataFrame({"file": NAMES, "label": [0, 0, 1, 1]})).to_parquet(tmp_path / "l.parquet")
    for dataset, output in ((tmp_path / "l.parquet", tmp_path / "new.parquet"), (frame, None)):
        with pytest.raises(UserError, match=r"'label' .*int64, which cannot store all of 'fish'"):
            correct_images(dataset, output, {"a.png": "fish"}, images=tmp_path)


def test_frame_of_path_objects_is_written_with_its_index(tmp_path):
    frame = pandas.DataFrame({"path": [tmp_path / name for name in NAMES], "label": LABELS}, INDEXES[1])
    correct_images(frame, tmp_path / "new.parquet", REVIEW)
    actual = pandas.read_parquet(tmp_path / "new.parquet")
    assert (actual["sample_id"].tolist(), actual["path"][0]) == ([7, 3, 9], f"{tmp_path}/a.png")


def test_list_of_images_is_rejected():
    with pytest.raises(UserError, match="Cannot correct a list"):
        correct_images(NAMES, None)


def make_workbook():
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.append(["file", "label", "number"])
    for line, (name, label) in enumerate(zip(NAMES, LABELS, strict=True), start=2):
        sheet.append([name, label, 5 + line])
        sheet.cell(line, 1).hyperlink = f"https://example.com/{name}"
        sheet.cell(line, 3).number_format = "00000"
        sheet.row_dimensions[line].height = 10 * line
    sheet.add_table(Table(displayName="Images", ref="A1:C5"))
    workbook.create_sheet("Notes")["A1"] = "Collected in May"
    return workbook


@pytest.mark.parametrize("extension", ["xlsx", "xlsm"])
def test_workbook_keeps_sheets_links_and_formats(extension, tmp_path):
    make_workbook().save(tmp_path / f"l.{extension}")
    correct_images(tmp_path / f"l.{extension}", output := tmp_path / f"new.{extension}", REVIEW)
    sheet, notes = openpyxl.load_workbook(output)
    assert list(sheet.values)[1:3] == [("a.png", "dog", 7, True, "cat"), ("c.png", "dog", 9, False, None)]
    assert (sheet["A3"].hyperlink.target, sheet["C3"].number_format) == ("https://example.com/c.png", "00000")
    assert (sheet.row_dimensions[3].height, sheet.max_row, sheet.tables["Images"].ref) == (40, 4, "A1:C4")
    assert notes["A1"].value == "Collected in May"


def test_workbook_keeps_formulas_their_results_and_referenced_rows(tmp_path):
    workbook = make_workbook()
    workbook["Notes"]["A2"] = "=Sheet!C5"
    workbook.save(tmp_path / "formulas.xlsx")
    with zipfile.ZipFile(tmp_path / "formulas.xlsx") as source, zipfile.ZipFile(tmp_path / "l.xlsx", "w") as archive:
        for name in source.namelist():  # As a spreadsheet stores a result.
            archive.writestr(name, re.sub(b"<v ?/>|<v></v>", b"<v>10</v>", source.read(name)))
    correct_images(tmp_path / "l.xlsx", output := tmp_path / "new.xlsx", REVIEW)
    sheet, notes = openpyxl.load_workbook(output, data_only=True)
    assert (notes["A2"].value, sheet["C5"].value) == (10, 10)
    assert openpyxl.load_workbook(output)["Notes"]["A2"].value == "=Sheet!C5"
    assert describe_images(read_dataset(output), tmp_path) == {"a.png=dog", "c.png=dog", "d.png=dog"}


@pytest.mark.parametrize(
    ("value", "extension", "message"),
    [
        (1234567890123456789, "xlsx", "would round 1234567890123456789"),
        ("a\x01", "xlsx", "control characters"),
        ("=1+1", "csv", "would evaluate '=1\\+1'"),
        (float("inf"), "json", "the value inf"),
        ({"mask": b"\0"}, "csv", "it is binary"),
    ],
)
def test_conversion_refuses_value_by_column_name(value, extension, message, tmp_path):
    parquet.write_table(pyarrow.table({"file": ["a.png"], "label": ["cat"], "extra": [value]}), tmp_path / "l.parquet")
    with pytest.raises(UserError, match=f"cannot store the column 'extra': .*{message}"):
        correct_images(tmp_path / "l.parquet", output := tmp_path / f"new.{extension}")
    assert not output.exists()


@pytest.mark.parametrize("extension", ["jsonl", "parquet", "xlsx"])
def test_conversion_refuses_text_that_is_not_utf8(extension, tmp_path):
    with pytest.raises(UserError, match="column 'city': it is not UTF-8"):
        correct_text(tmp_path, "l.csv", b"file,label,city\na.png,cat,K\xf6ln\n", output_name=f"new.{extension}")


def test_conversion_keeps_vectors_and_index_and_writes_nan_as_null(tmp_path):
    columns = {"file": ["a.png"], "label": ["cat"], "embedding": [[0.5, 2.0]], "score": [float("nan")]}
    data = pyarrow.Table.from_pandas(pandas.DataFrame(columns, pandas.RangeIndex(5, 6, name="sample_id")))
    parquet.write_table(data.set_column(3, "score", pyarrow.array(columns["score"])), tmp_path / "l.parquet")
    for extension in ("csv", "json"):
        correct_images(tmp_path / "l.parquet", tmp_path / f"new.{extension}")
    assert (tmp_path / "new.csv").read_text() == 'file,label,embedding,score,sample_id\na.png,cat,"[0.5, 2.0]",,5\n'
    expected = {"file": "a.png", "label": "cat", "embedding": [0.5, 2.0], "score": None, "sample_id": 5}
    assert json.loads((tmp_path / "new.json").read_text()) == [expected]


def test_denying_rows_stay_unless_review_contradicts_them(tmp_path):
    rows = ["a,cat,1", "a,dog,0", "b,cat,1", "b,dog,0", "c,dog,0", "c,fox,0", "d,dog,1"]
    labels, operations = {"a.png": "wolf", "b.png": "fox", "c.png": "cat"}, [make_rename({"dog": "wolf"})]
    text = correct_text(tmp_path, "l.csv", "\n".join(["ImageID,LabelName,Confidence", *rows]), labels, operations)
    expected = ["a,wolf,1", "a,wolf,1", "b,fox,1", "b,wolf,0", "c,cat,1", "c,fox,0", "d,wolf,1"]
    assert [line.rsplit(",", 2)[0] for line in text.splitlines()[1:]] == expected
    actual = describe_images(read_dataset(tmp_path / "new-l.csv"), tmp_path)
    assert actual == {"a.png=wolf", "b.png=fox", "c.png=cat", "d.png=wolf"}
