"""`write_report` and its output directory."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from noisyprompt import UserError
from noisyprompt.auditing.findings import AnnotatorFinding, LabelFinding
from noisyprompt.review.path_redaction import PathRedactor
from noisyprompt.review.report import write_report
from noisyprompt.review.report_directory import check_report_directory
from tests.support.audits import FINDINGS, IMAGE_ROOT, make_audit, make_audit_with_messages, make_dataset, make_finding


def test_write_report_redacts_absolute_paths_in_page(tmp_path):
    write_report(make_audit_with_messages(), tmp_path)
    assert not re.search("somewhere|my secret", (tmp_path / "report.html").read_text())


def test_write_report_abbreviates_email_addresses_in_page(tmp_path):
    names = ["ann.lee@lab.example.org/icon@2x.png", "ann.lu@lab.example.org.jpg"]
    audit = make_audit(
        [*(make_finding(name, "cat", "dog", 0.1) for name in names), *FINDINGS],
        annotators=[AnnotatorFinding("ann.lee@lab.example.org", 12, 0.75)],
        warnings=("The annotator 'zoë+x@mail.example.org' is unreliable.",),
    )
    write_report(audit, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert not re.search(r"ann\.l|example\.org", page)
    for expected in (r"an\u20261/icon@2x.png", r"an\u20262.jpg", "<td>an…1</td>", "&#39;zo…3&#39;"):
        assert expected in page


@pytest.mark.parametrize(
    ("image_root", "page_directory", "expected"),
    [
        ("/home/ann/data/my #1", "/home/ann/audit", "../data/my%20%231"),
        ("/photos", "/photos/audit", ".."),
        ("/home/ann/photos", "/home/bob/audit", None),
        ("/home/ann/photos", "/tmp/audit", None),
    ],
)
def test_make_directory_url_never_discloses_ancestors(image_root, page_directory, expected):
    redactor = PathRedactor(replace(make_dataset(), image_root=Path(image_root)))
    assert redactor.make_directory_url(image_root, Path(page_directory)) == expected


def test_write_report_writes_every_finding_field_under_stored_column_names(tmp_path):
    write_report(make_audit(), tmp_path)
    header, *lines = (tmp_path / "issues.csv").read_text().splitlines()
    assert header == (
        "filepath,given_label,predicted_label,label_score,is_label_issue,split,is_outlier_issue,outlier_score,"
        "is_near_duplicate_issue,duplicate_set,is_leakage_issue,is_confirmed,"
        "is_blank_issue,is_dark_issue,is_blurry_issue"
    )
    # The manual gives a finding's attributes the names of the columns.
    assert header.split(",") == list(LabelFinding._fields)
    assert lines[-1] == f"{IMAGE_ROOT}/new,,dog,,False,train,False,1.0,False,,False,False,False,False,False"


def test_write_report_keeps_file_edited_during_audit(tmp_path):
    for _ in range(2):
        check_report_directory(tmp_path, IMAGE_ROOT)
        write_report(make_audit(), tmp_path)
    expected = (tmp_path / "issues.csv").read_text()
    (tmp_path / "issues.csv").write_text("my notes")
    with pytest.raises(UserError, match=r"edited during the audit.*audit-2"):
        write_report(make_audit(), tmp_path)
    assert (tmp_path / "issues.csv").read_text() == "my notes"
    assert (tmp_path / "audit-2/issues.csv").read_text() == expected
    assert {path.name for path in tmp_path.iterdir()} == {
        ".audit",
        "audit-2",
        "issues.csv",
        "report.html",
        "summary.json",
    }
    with pytest.raises(UserError, match="is edited"):
        check_report_directory(tmp_path, IMAGE_ROOT)


def test_check_report_directory_rejects_unwritable_path_and_creates_nothing(tmp_path):
    (tmp_path / "file").touch()
    for output_directory in (tmp_path / "file", tmp_path / "file/audit"):
        with pytest.raises(UserError, match="Cannot write to"):
            check_report_directory(output_directory, IMAGE_ROOT)
    check_report_directory(tmp_path / "new/audit", IMAGE_ROOT)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
