"""An audit in a pipeline: `summary.json`, the changes since a baseline, and the checks of `--max-error-rate`."""

from typing import Any

from noisyprompt._internal.errors import format_truncated_list
from noisyprompt.auditing.baseline import BaselineComparison
from noisyprompt.auditing.findings import Audit, LabelFinding
from noisyprompt.auditing.messages import format_class_issue

FORMAT_VERSION = 1
MAX_LISTED_IMAGES = 3
# Rates are computed in float32, where 5 of 100 exceeds 0.05.
RATE_DECIMALS = 6


def build_summary(audit: Audit, comparison: BaselineComparison | None = None) -> dict[str, Any]:
    """Return the content of `summary.json` for `audit` and its `comparison`. The keys are a file format."""
    return {
        "format_version": FORMAT_VERSION,
        "dataset": audit.dataset,
        "backbone": audit.backbone,
        "estimated_error_rate": round(audit.estimated_error_rate, RATE_DECIMALS),
        "error_rate_range": [round(rate, RATE_DECIMALS) for rate in audit.error_rate_range],
        "warnings": list(audit.warnings),
        "notes": list(audit.source.read_report.notes),
        "counts": audit.counts,
        "class_issues": [issue.to_dict() for issue in audit.class_issues],
        "baseline": comparison and comparison.to_dict(),
    }


def format_comparison(audit: Audit, comparison: BaselineComparison) -> list[str]:
    """Return the lines that state the `comparison` of `audit` with its baseline."""

    def format_finding(finding: LabelFinding) -> str:
        suggestion = f" ({finding.given_label} -> {finding.suggested_label})" if finding.suggested_label else ""
        return finding.filepath + suggestion

    baseline, added_count = comparison.baseline, comparison.added_image_count
    lines = [f"Since {baseline.directory}: {added_count:,} image(s) added, {comparison.removed_image_count:,} removed."]
    if added_count == audit.counts["images"]:
        lines.append("  No image has its path in that audit, which may be of another dataset.")
    if baseline.estimated_error_rate is not None:
        lines.append(
            f"  Estimated error rate: {baseline.estimated_error_rate:.1%} -> {audit.estimated_error_rate:.1%}."
        )
    for kind, findings in comparison.new_findings.items():
        if findings or comparison.resolved_counts[kind]:
            examples = format_truncated_list(list(map(format_finding, findings)), MAX_LISTED_IMAGES)
            counts = f"{comparison.resolved_counts[kind]:,} resolved, {len(findings):,} new"
            lines.append(f"  {kind.replace('_', ' ').capitalize()}: {counts}{examples and ': '}{examples}.")
    lines += [f"  New: {format_class_issue(issue)}" for issue in comparison.new_class_issues]
    if not comparison.new_class_issues and not any(comparison.new_findings.values()):
        lines.append("  No finding is new.")
    return lines


def list_failed_checks(audit: Audit, max_error_rate: float, comparison: BaselineComparison | None = None) -> list[str]:
    """Return a clause for each failed check of `audit`: a rate over `max_error_rate`, class issues, and leaks.

    With `comparison`, the class issues and leaks of its baseline are accepted.
    """
    class_issues = comparison.new_class_issues if comparison else audit.class_issues
    leaks = comparison.new_findings["leaks"] if comparison else audit.leaks
    qualifier = "new " if comparison else ""
    failures = []
    if (error_rate := round(audit.estimated_error_rate, RATE_DECIMALS)) > max_error_rate:
        failures.append(f"the estimated error rate {error_rate:g} exceeds --max-error-rate {max_error_rate:g}")
    if class_issues:
        types = ", ".join(sorted({issue.type for issue in class_issues}))
        failures.append(f"{len(class_issues):,} {qualifier}class issue(s) ({types})")
    if leaks:
        failures.append(f"{len(leaks):,} {qualifier}leak(s) between splits")
    return failures
