"""The findings about classes, as `page/findings.js` reads them."""

from collections.abc import Mapping
from typing import Any

from noisyprompt._internal.hashing import compute_digest
from noisyprompt.auditing.findings import Audit, ClassIssue
from noisyprompt.auditing.messages import format_class_issue


def build_findings_data(audit: Audit, row_indices: Mapping[int, int], state_key: str) -> list[dict[str, Any]]:
    """Return a JSON object for each of `audit.class_issues`. A class is an index into `audit.classes`.

    `row_indices` has the page's row for each listed index into `audit.labels`. `state_key` identifies the audited
    labels, so that two reviewers who settle one finding write one class operation, and a later audit's is another.
    """
    class_indices = {label: index for index, label in enumerate(audit.classes)}
    indices_by_path: dict[str, list[int]] = {}
    for index, finding in enumerate(audit.labels):
        indices_by_path.setdefault(finding.filepath, []).append(index)

    def build_finding_data(issue: ClassIssue) -> dict[str, Any]:
        labels = set(issue.classes)
        # One path may be in two splits, with two labels.
        candidates = (index for path in set(issue.filepaths) for index in indices_by_path[path])
        indices = sorted(index for index in candidates if audit.labels[index].given_label in labels)
        listed_indices = [index for index in indices if index in row_indices]
        classes = [class_indices[label] for label in issue.classes]
        is_parent_class = issue.type == "overlapping_classes" and len(classes) > 2
        return {
            "id": compute_digest([state_key, issue.type, list(issue.classes)]).hex()[:16],
            "type": issue.type,
            "message": format_class_issue(issue).replace("' -> '", "' → '"),
            "classes": classes,
            "suggestedName": issue.suggested_name,
            "suggestedClass": class_indices.get(issue.suggested_name),
            "assignment": [(class_indices[old], class_indices[new]) for old, new in issue.assignment.items()],
            "imageCount": len(indices),
            "rows": [row_indices[index] for index in listed_indices],
            # For each row of a parent class, the most probable of its subclasses.
            "targetClasses": [
                class_indices[label]
                if (label := audit.labels[index].predicted_label) in issue.classes[1:]
                else max(classes[1:], key=audit.probabilities[index].__getitem__)
                for index in (listed_indices if is_parent_class else ())
            ],
        }

    return list(map(build_finding_data, audit.class_issues))
