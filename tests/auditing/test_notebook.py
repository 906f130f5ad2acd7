"""An `Audit` as a frame, as text and as HTML."""

import base64
import io
import re
from dataclasses import replace

import pandas
from PIL import Image

from noisyprompt.auditing.findings import ClassIssue
from noisyprompt.data.dataset import ImageStorage
from noisyprompt.review.report import write_report
from tests.support.audits import IMAGE_ROOT, MARKUP, make_audit, make_audit_with_messages, make_dataset


def test_to_dataframe_equals_issues_file(tmp_path):
    write_report(audit := make_audit(), tmp_path)
    expected = pandas.read_csv(tmp_path / "issues.csv", dtype={"duplicate_set": "Int64"})
    for name in ("given_label", "predicted_label"):
        expected[name] = expected[name].fillna("").str.removeprefix("'")
    pandas.testing.assert_frame_equal(audit.to_dataframe(), expected)


def test_repr_has_error_rate_and_nonzero_counts():
    assert repr(make_audit()) == (
        f"<Audit of '{IMAGE_ROOT}': error rate 25.0% (20.0% to 30.0%), images=31, classes=4, unlabeled=1, "
        "label_issues=7, outliers=2, duplicate_sets=3, conflicting_duplicates=1, leaks=1>"
    )


def test_html_shows_suspect_images_and_escapes_user_text():
    class_issue = ClassIssue("mixed_class", (MARKUP,), (f"{IMAGE_ROOT}/s0",), MARKUP)
    html = replace(make_audit_with_messages(), class_issues=[class_issue])._repr_html_()
    thumbnails = re.findall(r'base64,([^"]+)"', html)
    assert [Image.open(io.BytesIO(base64.b64decode(thumbnail))).size for thumbnail in thumbnails] == [(8, 8)] * 7
    assert html.count("<img") == 7
    assert html.count("&lt;img src=x") == 4
    assert "cat → <b>dog</b><br>score 0.01" in html


def test_html_renders_after_images_are_deleted():
    assert "label issues: 7" in make_audit(dataset=replace(make_dataset(), storage=ImageStorage()))._repr_html_()
