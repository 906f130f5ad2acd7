"""Compare an audit with the files of an earlier one. Does not import torch."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import read_json
from noisyprompt.auditing.findings import Audit, ClassIssue, LabelFinding
from noisyprompt.data.image_quality import QUALITY_ISSUES
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.cells import cell_to_text, is_true
from noisyprompt.readers.delimited import read_delimited_table

# The column of `issues.csv` that marks each kind of finding. The keys are those of `summary.json`.
FLAG_COLUMNS = {
    "label_issues": "is_label_issue",
    "outliers": "is_outlier_issue",
    "near_duplicates": "is_near_duplicate_issue",
    "leaks": "is_leakage_issue",
    "blank": "is_blank_issue",
    "dark": "is_dark_issue",
    "blurry": "is_blurry_issue",
}


class Baseline(NamedTuple):
    """The findings of the earlier audit in `directory`, under the paths that its images had then."""

    directory: Path
    given_labels: dict[str, str]
    # By key of `FLAG_COLUMNS`.
    flagged_paths: dict[str, set[str]]
    # None and empty for an audit that wrote no `summary.json`.
    estimated_error_rate: float | None
    class_issues: list[ClassIssue]


@dataclass(frozen=True)
class BaselineComparison:
    """The differences between an audit and its `baseline`. The dictionaries have the keys of `FLAG_COLUMNS`."""

    baseline: Baseline
    added_image_count: int
    removed_image_count: int
    # By ascending `label_score`.
    new_findings: dict[str, list[LabelFinding]]
    resolved_counts: dict[str, int]
    new_class_issues: list[ClassIssue]

    def to_dict(self) -> dict[str, Any]:
        """Return the value of `baseline` in `summary.json`. The keys are a file format."""
        new_paths = {kind: [finding.filepath for finding in findings] for kind, findings in self.new_findings.items()}
        return {
            "directory": str(self.baseline.directory.absolute()),
            "estimated_error_rate": self.baseline.estimated_error_rate,
            "added_images": self.added_image_count,
            "removed_images": self.removed_image_count,
            "new": new_paths | {"class_issues": [issue.to_dict() for issue in self.new_class_issues]},
            "resolved": self.resolved_counts,
        }


def read_baseline(issues_path: Path, summary_path: Path) -> Baseline:
    """Return the audit that wrote `issues_path` and `summary_path`. The second file is optional."""
    if not issues_path.is_file():
        raise UserError(f"--baseline must be the output directory of an audit, but there is no file {issues_path}.")
    table = read_delimited_table(issues_path, DatasetSource(""))
    columns = dict(zip(table.header, table.columns, strict=True))
    for kind in QUALITY_ISSUES:  # The audits of 0.3.0 lack these columns.
        columns.setdefault(FLAG_COLUMNS[kind], [""] * len(columns.get("filepath", ())))
    if missing := [name for name in ("filepath", "given_label", *FLAG_COLUMNS.values()) if name not in columns]:
        raise UserError(f"{issues_path} has no column '{missing[0]}'. Give --baseline an audit with all its columns.")
    paths = list(map(cell_to_text, columns["filepath"]))
    given_labels = dict(zip(paths, map(cell_to_text, columns["given_label"]), strict=True))
    flagged_paths = {
        kind: {path for path, cell in zip(paths, columns[column_name], strict=True) if is_true(cell)}
        for kind, column_name in FLAG_COLUMNS.items()
    }
    if not summary_path.is_file():
        return Baseline(issues_path.parent, given_labels, flagged_paths, None, [])
    summary = read_json(summary_path)
    try:
        error_rate = float(summary["estimated_error_rate"])
        class_issues = [
            ClassIssue(issue["type"], tuple(issue["classes"]), tuple(issue["filepaths"]))
            for issue in summary["class_issues"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{summary_path} is not the summary of an audit ({error!r}). Restore or delete it.") from error
    return Baseline(issues_path.parent, given_labels, flagged_paths, error_rate, class_issues)


def compare_with_baseline(audit: Audit, baseline: Baseline) -> BaselineComparison:
    """Return what `audit` finds and `baseline` did not, and the reverse.

    A label issue is also new if the image's label has changed. A class issue is known if `baseline` has one of the same
    type and classes that shares an image with it.
    """
    old_paths = _match_paths([finding.filepath for finding in audit.labels], baseline.given_labels)
    new_findings, resolved_counts = {}, {}
    for kind, column_name in FLAG_COLUMNS.items():
        flagged = [finding for finding in audit.labels if getattr(finding, column_name)]
        new_findings[kind] = [
            finding
            for finding in flagged
            if (old_path := old_paths[finding.filepath]) not in baseline.flagged_paths[kind]
            or (kind == "label_issues" and baseline.given_labels[old_path] != finding.given_label)
        ]
        resolved_counts[kind] = len(baseline.flagged_paths[kind] - {old_paths[finding.filepath] for finding in flagged})

    known_members: dict[tuple[str, frozenset[str]], set[str]] = {}
    for issue in baseline.class_issues:
        known_members.setdefault((issue.type, frozenset(issue.classes)), set()).update(issue.filepaths)
    new_class_issues = [
        issue
        for issue in audit.class_issues
        if known_members.get((issue.type, frozenset(issue.classes)), set()).isdisjoint(
            map(old_paths.get, issue.filepaths)
        )
    ]
    shared_count = len(baseline.given_labels.keys() & old_paths.values())
    added_count, removed_count = len(old_paths) - shared_count, len(baseline.given_labels) - shared_count
    return BaselineComparison(baseline, added_count, removed_count, new_findings, resolved_counts, new_class_issues)


def _match_paths(paths: Sequence[str], baseline_paths: Collection[str]) -> dict[str, str]:
    """Map each of `paths` to the path that it would have among `baseline_paths`, if the dataset has been moved since.

    The earlier root directory is the one under which the most relative paths are in `baseline_paths`.
    """
    root = os.path.commonpath(set(map(os.path.dirname, paths))).rstrip(os.sep)
    suffixes = {path.removeprefix(root) for path in paths}
    # The current root is first, so that it wins a tie.
    match_counts = Counter({root: 0})
    for path in baseline_paths:
        offset = path.find(os.sep)
        while offset >= 0:
            if path[offset:] in suffixes:
                match_counts[path[:offset]] += 1
            offset = path.find(os.sep, offset + 1)
    baseline_root = match_counts.most_common(1)[0][0]
    return {path: baseline_root + path.removeprefix(root) for path in paths}
