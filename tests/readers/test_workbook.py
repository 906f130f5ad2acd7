"""Label files that are Excel workbooks."""

from unittest.mock import Mock

import openpyxl
import pytest

from noisyprompt import UserError
from noisyprompt.readers import header_detection
from tests.support.dataset_builders import (
    describe_images,
    read_dataset,
    write_described_dataset,
)


def test_workbook_requires_exactly_one_sheet_with_labels(tmp_path):
    expected = write_described_dataset(tmp_path, "1.jpg=0 2.jpg=3 3.jpg=")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Labels")
    for row in (["Spring batch"], [], [None, "Image ID", "Class"], [None, 1, 0], [None, 2, 3.0], [None, 3, "#N/A"]):
        sheet.append(row)
    workbook.save(tmp_path / "l.xlsx")
    assert describe_images(read_dataset(tmp_path / "l.xlsx"), tmp_path) == expected
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "l.xlsx")
    with pytest.raises(UserError, match="sheets Labels, Labels Copy"):
        read_dataset(tmp_path / "l.xlsx")


def test_workbook_does_not_examine_each_styled_empty_cell(tmp_path, monkeypatch):
    expected = write_described_dataset(tmp_path, "a.jpg=0 b.jpg=1")
    sheet = (workbook := openpyxl.Workbook()).active
    for row in (["file", "label"], ["a.jpg", 0], ["b.jpg", 1]):
        sheet.append(row)
    for row_number in range(1, 101):
        sheet[f"XFD{row_number}"].number_format = "0.00"
    workbook.save(tmp_path / "l.xlsx")
    monkeypatch.setattr(header_detection, "cell_to_text", counter := Mock(wraps=header_detection.cell_to_text))
    assert describe_images(read_dataset(tmp_path / "l.xlsx"), tmp_path) == expected
    assert counter.call_count < 100 * 300
