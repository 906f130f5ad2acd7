"""Detection of separators, headers and columns in text label files."""

import csv

import pytest

from noisyprompt import UserError
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.label_file import parse_label_file
from noisyprompt.readers.records import ReaderContext
from tests.support.dataset_builders import (
    describe_images,
    read_dataset,
    write_dataset,
)

PLAIN_CSV = "filepath,label\npics/a.jpg,cat\npics/b é.JPG,big dog\n"
CSV_VARIANTS = {
    "semicolons": PLAIN_CSV.replace(",", ";"),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "byte-order mark": "\ufeff" + PLAIN_CSV,
    "crlf": PLAIN_CSV.replace("\n", "\r\n"),
    "cr": PLAIN_CSV.replace("\n", "\r"),
    "header case": PLAIN_CSV.replace("filepath,label", "File Path,LABEL"),
    "empty rows": "\n" + PLAIN_CSV.replace("cat\n", "cat\n,\n\n"),
    "title": "My labels, as of March;\n\n" + PLAIN_CSV,
    "sep line": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "spaces": PLAIN_CSV.replace(",", " , "),
    "quotes": '"filepath","label"\n"pics/a.jpg","cat"\n"pics/b é.JPG","big dog"',
    "no header": PLAIN_CSV.partition("\n")[2],
    "foreign header": PLAIN_CSV.replace("filepath,label", "Bild,Klasse"),
    "more columns": ",label,note,filepath,\n0,cat,,pics/a.jpg,\n1,big dog,x,pics/b é.JPG,\n",
    "repeated header": PLAIN_CSV.replace("cat\n", "cat\nfilepath,label\n"),
    "list": "pics/a.jpg cat\npics/b é.JPG  big dog\n",
    "title with known words": "Image class list\n" + PLAIN_CSV,
    "lists of one": 'filepath,label\npics/a.jpg,[\'cat\']\npics/b é.JPG,"[""big dog""]"\n',
    "note of two lines": 'filepath,label,note\npics/a.jpg,cat,"like\nb.jpg"\npics/b é.JPG,big dog,\n',
    "backslashes": PLAIN_CSV.replace("/", "\\"),
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_parse_label_file_gives_same_records_for_csv_variants(text, tmp_path):
    (path := tmp_path / "labels.csv").write_bytes(text.encode())
    expected = [(f"{tmp_path}/pics/a.jpg", "cat", "train"), (f"{tmp_path}/pics/b é.JPG", "big dog", "train")]
    records = parse_label_file(path, DatasetSource(str(path)), ReaderContext()).records
    assert [(record.path, record.label, record.split) for record in records] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN_CSV.encode("cp1252"), "Save it as CSV UTF-8"),
        (PLAIN_CSV.encode("utf-16"), "Save it as CSV UTF-8"),
        (b"a.jpg,cat,dog\n", "Cannot determine which columns"),
        (b"file,class,category\na.jpg,x,y\n", "'class' and 'category' could each be the label"),
        (b"filepath,label\na.jpg,cat, black\n", "Line 2 .* has 3 cells"),
        (b'filepath,label\na.jpg,"cat\nb.jpg,dog\n', "Line 2 .* close its quote"),
        (b"filepath,label,split\na.jpg,cat,later\n", "unknown split"),
        (b'id,label,note\n1,cat,"odd\n2,dog,\n', "Line 2 .* close its quote"),
        (b"filepath,split\na.jpg,train\nb.jpg,test\n", "no label column"),
        (b"filepath,data set\na.jpg,train\nb.jpg,test\n", "no label column"),
        (b"filepath,label,partition\na.jpg,cat,0\nb.jpg,cat,1\n", "unknown split '0' in the column 'partition'"),
        (b"filepath,label\na.jpg,\"['watch', 'laptop']\"\n", r"Line 2 .* several labels \(watch, laptop\)"),
        (b"filepath,label\na.jpg,['watch' 'laptop']\n", "Multi-label"),
        (b'filepath,label\na.jpg,"[watch, laptop]"\n', "Multi-label"),
        (b"filename, cat, dog\na.jpg, 1, 0\nb.jpg, 1, 1\n", "Line 3 .* Multi-label"),
        (b"a.jpg 0 1 0\nb.jpg 1 0 0\n", "Cannot determine which columns"),
        (b"0001,cat\n0002,dog\n", "Add a header"),
        (b"id,breed,colour\n1,pug,black\n", "'breed', 'colour'. Name one with --label-column"),
        (b"annotation_id,choice,image,label\n1,cat,a.jpg,dog\n", "'label' and 'choice' could each be"),
        (b"filepath,label\n", "no labelled images"),
        (b"filepath,label\na.jpg,cat\n", "no such file.*paths are relative to its directory"),
    ],
)
def test_invalid_csv_error_names_cause(content, message, tmp_path):
    (path := tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_dataset(path)


def test_long_cell_is_read_and_process_limit_is_restored(tmp_path):
    write_dataset(tmp_path, "a.jpg b.jpg", {"l.csv": f'file,caption,label\na.jpg,"{"x, " * 50_000}",cat\nb.jpg,,dog'})
    limit = csv.field_size_limit()
    assert describe_images(read_dataset(tmp_path / "l.csv"), tmp_path) == {"a.jpg=cat", "b.jpg=dog"}
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(("name", "line"), [("l.jsonl", b'{"file": "a.jpg"}\n'), ("l.csv", b"a.jpg,cat\n")])
def test_too_many_rows_are_rejected_before_parsing(name, line, tmp_path, monkeypatch):
    monkeypatch.setattr("noisyprompt.readers.table.MAX_ROWS", 1000)
    # The parser would report the null byte.
    (tmp_path / name).write_bytes(b"\0\n" + line * 1200)
    with pytest.raises(UserError, match="exceeds the limit of 1,000 rows"):
        read_dataset(tmp_path / name)
