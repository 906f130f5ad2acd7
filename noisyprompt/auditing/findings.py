"""The result of an audit. Does not import torch."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from noisyprompt._internal.errors import UserError
from noisyprompt.auditing.notebook import render_audit_html
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.image_quality import QUALITY_ISSUES

if TYPE_CHECKING:
    import pandas

# A near-duplicate of an image in an earlier split is a leak.
SPLIT_INDICES = {"train": 0, "val": 1, "test": 2}


class LabelFinding(NamedTuple):
    """The findings on one image, under cleanlab's names. Lower scores are more suspect."""

    filepath: str
    # Empty for an unlabeled image.
    given_label: str
    # The class with the highest posterior, which takes the given label into account. Empty for an outlier.
    predicted_label: str
    # The probability that the given label is right. None for an unlabeled image.
    label_score: float | None
    is_label_issue: bool
    split: str
    # The image is out of distribution. An outlier is never a label issue.
    is_outlier_issue: bool = False
    outlier_score: float = 1.0
    is_near_duplicate_issue: bool = False
    # The number of the image's set of near-duplicates, from 1. None if it has no near-duplicate.
    duplicate_set: int | None = None
    # A validation or test image with a near-duplicate in an earlier split.
    is_leakage_issue: bool = False
    # A reviewer has confirmed the label.
    is_confirmed: bool = False
    # The image is of one color, very dark, or very blurred. Only the first that applies is set.
    is_blank_issue: bool = False
    is_dark_issue: bool = False
    is_blurry_issue: bool = False

    @property
    def quality_issue(self) -> str:
        """`blank`, `dark` or `blurry`, or empty if the image is none of these."""
        flags = self.is_blank_issue, self.is_dark_issue, self.is_blurry_issue
        return QUALITY_ISSUES[flags.index(True)] if any(flags) else ""

    @property
    def suggested_label(self) -> str:
        """`predicted_label` if it differs from `given_label`, else empty. A label issue need not have one."""
        return self.predicted_label if self.predicted_label != self.given_label else ""


class ClassFinding(NamedTuple):
    """The number of `images` with a given `label`, and the number of label `issues` among them."""

    label: str
    images: int
    issues: int


@dataclass(frozen=True)
class ClassIssue:
    """A finding about whole classes, or about a cluster within one.

    `mixed_class`: the images `filepaths` of the one class in `classes` show `suggested_name`, which may be a class.
    `name_mismatch`: the images of each of `classes` fit the label that `assignment` maps it to.
    `overlapping_classes`: the first of `classes`, with the images `filepaths`, is a mixture of the others. If there is
    only one other, the two are synonyms, and that one is `suggested_name`.
    """

    type: Literal["mixed_class", "name_mismatch", "overlapping_classes"]
    classes: tuple[str, ...]
    filepaths: tuple[str, ...]
    suggested_name: str = ""
    assignment: Mapping[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values. The keys are a file format."""
        return {
            "type": self.type,
            "classes": list(self.classes),
            "filepaths": list(self.filepaths),
            "suggested_name": self.suggested_name,
            "assignment": dict(self.assignment),
        }


class AnnotatorFinding(NamedTuple):
    """An annotator's number of annotations (`votes`), and the estimated fraction that are right (`reliability`)."""

    name: str
    votes: int
    reliability: float


@dataclass(frozen=True, repr=False)
class Audit:
    """The findings on every image of the dataset `source`."""

    source: Dataset
    backbone: str
    classes: tuple[str, ...]
    # The name of each class in the text prompts.
    class_words: tuple[str, ...]
    # Every image, by ascending `label_score`, with the unlabeled ones last.
    labels: list[LabelFinding]
    # The posterior [image, class], in the order of `labels`: leave-group-out logits and the image's own labels.
    probabilities: np.ndarray
    # The fraction of wrong labels among the labeled images that are not outliers, and its lower and upper bounds.
    estimated_error_rate: float
    error_rate_range: tuple[float, float]
    # Messages about the classes and the fit.
    warnings: tuple[str, ...] = ()
    annotators: list[AnnotatorFinding] = field(default_factory=list)
    class_issues: list[ClassIssue] = field(default_factory=list)
    # [image], in the order of `labels`: the cluster within the given label, from 0 to 3, or -1 without a label.
    cluster_ids: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    # [image], in the order of `labels`: whether the out-of-sample prediction is another class than the given one.
    contradicted: np.ndarray = field(default_factory=lambda: np.empty(0, bool))

    def __repr__(self) -> str:
        low, high = self.error_rate_range
        counts = self.counts | {"warnings": len(self.warnings)}
        fields = ", ".join(f"{name}={count}" for name, count in counts.items() if count or name == "label_issues")
        error_rate = f"{self.estimated_error_rate:.1%} ({low:.1%} to {high:.1%})"
        return f"<Audit of {self.dataset!r}: error rate {error_rate}, {fields}>"

    def _repr_html_(self) -> str:
        return render_audit_html(self)

    def to_dataframe(self) -> pandas.DataFrame:
        """Return `labels` as a pandas frame, with the rows and columns of `issues.csv`."""
        try:
            import pandas
        except ImportError as error:
            raise UserError("Audit.to_dataframe needs the package pandas. Run: pip install pandas") from error
        frame = pandas.DataFrame(self.labels, columns=LabelFinding._fields)
        return frame.astype({"label_score": float, "duplicate_set": "Int64"})

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of images, classes and findings of each kind. The keys are those of `summary.json`."""
        return {
            "images": len(self.labels),
            "classes": len(self.classes),
            "unlabeled": sum(not finding.given_label for finding in self.labels),
            "confirmed": sum(finding.is_confirmed for finding in self.labels),
            "unreadable": len(self.unreadable),
            "label_issues": len(self.issues),
            "class_issues": len(self.class_issues),
            "outliers": len(self.outliers),
            "duplicate_sets": len(self.duplicate_sets),
            "conflicting_duplicates": len(self.conflicting_duplicates),
            "leaks": len(self.leaks),
            **{kind: sum(finding.quality_issue == kind for finding in self.quality_issues) for kind in QUALITY_ISSUES},
        }

    @property
    def dataset(self) -> str:
        """The dataset's name or path."""
        return self.source.name

    @property
    def unreadable(self) -> dict[str, str]:
        """The reason why each unreadable file was skipped, by path."""
        return self.source.read_report.unreadable

    @cached_property
    def issues(self) -> list[LabelFinding]:
        """The images with `is_label_issue`, by ascending `label_score`."""
        return [finding for finding in self.labels if finding.is_label_issue]

    @cached_property
    def outliers(self) -> list[LabelFinding]:
        """The out-of-distribution images, by ascending `outlier_score`."""
        outliers = (finding for finding in self.labels if finding.is_outlier_issue)
        return sorted(outliers, key=lambda finding: finding.outlier_score)

    @cached_property
    def leaks(self) -> list[LabelFinding]:
        """The validation and test images with a near-duplicate in an earlier split."""
        return [finding for finding in self.labels if finding.is_leakage_issue]

    @cached_property
    def quality_issues(self) -> list[LabelFinding]:
        """The blank images, then the very dark ones, then the very blurred ones."""
        findings = (finding for finding in self.labels if finding.quality_issue)
        return sorted(findings, key=lambda finding: QUALITY_ISSUES.index(finding.quality_issue))

    @cached_property
    def duplicate_sets(self) -> list[list[LabelFinding]]:
        """The sets of two or more near-duplicates."""
        sets: dict[int, list[LabelFinding]] = {}
        for finding in self.labels:
            if finding.duplicate_set is not None:
                sets.setdefault(finding.duplicate_set, []).append(finding)
        return list(sets.values())

    @property
    def conflicting_duplicates(self) -> list[list[LabelFinding]]:
        """The sets of near-duplicates whose given labels differ."""
        return [
            members for members in self.duplicate_sets if len({finding.given_label for finding in members} - {""}) > 1
        ]

    @property
    def worst_classes(self) -> list[ClassFinding]:
        """The classes with label issues, by descending fraction of issues."""
        image_counts = Counter(finding.given_label for finding in self.labels)
        issue_counts = Counter(finding.given_label for finding in self.issues)
        classes = [ClassFinding(label, image_counts[label], count) for label, count in issue_counts.items()]
        return sorted(classes, key=lambda finding: (-finding.issues / finding.images, -finding.issues))

    @property
    def confused_pairs(self) -> list[tuple[tuple[str, str], int]]:
        """Each pair (given label, suggested label) with its count, most frequent first."""
        pairs = ((finding.given_label, finding.suggested_label) for finding in self.issues if finding.suggested_label)
        return Counter(pairs).most_common()
