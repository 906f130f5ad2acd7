"""The summary that `noisyprompt audit` prints."""

from noisyprompt._internal.errors import format_truncated_list
from noisyprompt.auditing.findings import Audit, ClassIssue

MAX_LISTED_CLASSES, MAX_LISTED_ISSUES = 10, 5


def format_class_issue(issue: ClassIssue) -> str:
    """Return a sentence that states `issue`."""
    count, (label, *others) = len(issue.filepaths), [f"'{label}'" for label in issue.classes]
    if issue.type == "mixed_class":
        return f"Mixed class: {count:,} images labelled {label} look like '{issue.suggested_name}'."
    if issue.type == "name_mismatch":
        pairs = [f"'{given}' -> '{fitting}'" for given, fitting in issue.assignment.items()]
        return (
            f"Name mismatch: {count:,} images in {len(pairs)} classes fit another class's name: "
            f"{format_truncated_list(pairs, MAX_LISTED_CLASSES)}. If the labels are right, give clearer names in "
            "DATASET.CLASS_NAMES."
        )
    if issue.suggested_name:
        return (
            f"Overlapping classes: {label} and {others[0]} have the same kind of images, so their labels were not "
            "checked against each other. They are one class, or the encoders miss the difference."
        )
    return (
        f"Overlapping classes: the {count:,} images labelled {label} are a mixture of "
        f"{format_truncated_list(others, MAX_LISTED_CLASSES)}, so {label} is not suggested for those classes."
    )


def format_audit_summary(audit: Audit) -> list[str]:
    """Return the class issues of `audit`, its error rate, and a line for each other kind of finding that it has."""
    labeled_count = sum(bool(finding.given_label) for finding in audit.labels)
    uncertain_count = sum(finding.predicted_label == finding.given_label for finding in audit.issues)
    low, high = audit.error_rate_range
    lines = [format_class_issue(issue) for issue in audit.class_issues[:MAX_LISTED_ISSUES]]
    if unlisted_count := len(audit.class_issues[MAX_LISTED_ISSUES:]):
        lines.append(f"The report has {unlisted_count:,} more finding(s) about classes.")
    if len(audit.issues) > uncertain_count or not lines:
        lines.append(
            f"{len(audit.issues) - uncertain_count:,} of {labeled_count:,} labels look wrong"
            + (f", and {uncertain_count:,} more are worth a look." if uncertain_count else ".")
        )
    if audit.class_issues:
        lines.append(
            f"Up to {high:.1%} of the labels may be wrong. Settle the classes, and audit again for an estimate."
        )
    else:
        lines.append(
            f"Estimated error rate: {audit.estimated_error_rate:.1%}. The data allows {low:.1%} to {high:.1%}."
        )
    if audit.confused_pairs:
        pairs = [f"{given} -> {suggested} ({count:,})" for (given, suggested), count in audit.confused_pairs]
        lines.append(f"Given -> suggested: {format_truncated_list(pairs)}.")
    if audit.outliers:
        lines.append(f"{len(audit.outliers):,} image(s) are outliers: they seem to be of none of the classes.")
    if audit.duplicate_sets:
        set_count, conflict_count = len(audit.duplicate_sets), len(audit.conflicting_duplicates)
        lines.append(f"{set_count:,} set(s) of near-duplicates, {conflict_count:,} of them with different labels.")
    if audit.leaks:
        lines.append(f"{len(audit.leaks):,} validation or test image(s) have a near-duplicate in an earlier split.")
    for kind, description in (("blank", "blank (one colour)"), ("dark", "very dark"), ("blurry", "very blurred")):
        if paths := [finding.filepath for finding in audit.quality_issues if finding.quality_issue == kind]:
            lines.append(f"{len(paths):,} image(s) are {description}: {format_truncated_list(paths, 3)}.")
    if unlabeled_count := len(audit.labels) - labeled_count:
        lines.append(f"{unlabeled_count:,} unlabelled image(s) were classified.")
    if audit.annotators:
        annotators = [f"{finding.name} {finding.reliability:.0%} of {finding.votes:,}" for finding in audit.annotators]
        lines.append(f"Estimated annotator accuracy, lowest first: {format_truncated_list(annotators)}.")
    return lines
