"""The comparison of an audit with an earlier one."""

from dataclasses import replace

import numpy as np
import pytest

from noisyprompt import UserError
from noisyprompt.auditing.baseline import compare_with_baseline, read_baseline
from noisyprompt.auditing.findings import ClassIssue
from noisyprompt.auditing.summary import format_comparison, list_failed_checks
from noisyprompt.review.report import write_report
from tests.support.audits import FINDINGS, IMAGE_ROOT, make_audit, make_finding
from tests.support.files import CHECKOUT


def make_mixed_class(root, *names):
    return ClassIssue("mixed_class", ("cat",), tuple(f"{root}/{name}" for name in names), "dog")


def read_baseline_directory(directory):
    return read_baseline(directory / "issues.csv", directory / "summary.json")


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    directory = tmp_path_factory.mktemp("baseline")
    write_report(make_audit(class_issues=[make_mixed_class(IMAGE_ROOT, "s0", "s1")]), directory)
    return read_baseline_directory(directory)


@pytest.mark.parametrize("root", [IMAGE_ROOT, "/ci/job 7/photos", "/somewhere"])
def test_comparison_lists_only_new_findings_at_any_dataset_location(root, baseline):
    resolved, relabeled, _removed, *unchanged = FINDINGS
    findings = [
        resolved._replace(is_label_issue=False),
        relabeled._replace(given_label="dog"),
        *unchanged,
        make_finding("added", "cat", "dog", 0.1, is_issue=True),
        make_finding("leak_val", "dog", "dog", 0.9, "val", duplicate_set=2, is_leakage_issue=True),
    ]
    findings = [finding._replace(filepath=finding.filepath.replace(IMAGE_ROOT, root)) for finding in findings]
    known_issue, new_issue = make_mixed_class(root, "s1", "added"), make_mixed_class(root, "s5")
    audit = make_audit(findings, class_issues=[known_issue, new_issue])
    comparison = compare_with_baseline(audit, baseline)
    assert comparison.to_dict() == {
        "directory": str(baseline.directory),
        "estimated_error_rate": 0.25,
        "added_images": 2,
        "removed_images": 1,
        "new": {
            "label_issues": [f"{root}/s1", f"{root}/added"],
            "outliers": [],
            "near_duplicates": [],
            "blank": [],
            "dark": [],
            "blurry": [],
            "leaks": [f"{root}/leak_val"],
            "class_issues": [new_issue.to_dict()],
        },
        "resolved": {
            "label_issues": 2,
            "outliers": 0,
            "near_duplicates": 0,
            "leaks": 0,
            "blank": 0,
            "dark": 0,
            "blurry": 0,
        },
    }
    assert list_failed_checks(audit, 0.25, comparison) == [
        "1 new class issue(s) (mixed_class)",
        "1 new leak(s) between splits",
    ]


def test_checks_accept_known_class_issues_and_leaks_but_not_error_rate(baseline):
    audit = make_audit(class_issues=[make_mixed_class(IMAGE_ROOT, "s0")])
    comparison = compare_with_baseline(audit, baseline)
    assert format_comparison(audit, comparison)[-1] == "  No finding is new."
    assert list_failed_checks(audit, 0.25) == ["1 class issue(s) (mixed_class)", "1 leak(s) between splits"]
    assert list_failed_checks(audit, 0.25, comparison) == []
    assert list_failed_checks(audit, 0.2, comparison) == ["the estimated error rate 0.25 exceeds --max-error-rate 0.2"]
    assert list_failed_checks(replace(audit, estimated_error_rate=float(np.float32(0.05))), 0.05, comparison) == []


def test_baseline_without_summary_is_read_and_other_dataset_is_reported():
    baseline = read_baseline_directory(CHECKOUT / "tests/stored/format2")
    assert (len(baseline.given_labels), baseline.estimated_error_rate) == (80, None)
    assert baseline.given_labels["/data/example/colors/train/red/8.bmp"] == "red"
    audit = make_audit()
    assert "may be of another dataset" in format_comparison(audit, compare_with_baseline(audit, baseline))[1]


def test_read_baseline_names_missing_file_missing_column_and_foreign_summary(tmp_path):
    with pytest.raises(UserError, match=r"there is no file .*issues\.csv"):
        read_baseline_directory(tmp_path)
    (tmp_path / "issues.csv").write_text("filepath,given_label\na.png,cat\n")
    with pytest.raises(UserError, match="no column 'is_label_issue'"):
        read_baseline_directory(tmp_path)
    (tmp_path / "summary.json").write_text("[]")
    with pytest.raises(UserError, match="is not the summary of an audit"):
        read_baseline(CHECKOUT / "tests/stored/format2/issues.csv", tmp_path / "summary.json")
