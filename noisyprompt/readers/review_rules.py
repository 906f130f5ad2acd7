"""The rules of a review: which decision applies to an image, and what it does to the image's labels.

A review has two representations, which give equal datasets: the decisions applied to the original data, and a
corrected label file with the columns `confirmed` and `original_label`. The readers decode the corrected file, so this
module is a lower layer than `review/`. `review/page/decisions.js` implements the same precedence in the browser.
"""

import os
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from noisyprompt._internal.hashing import compute_digest
from noisyprompt.data.annotations import Annotation
from noisyprompt.data.classes import normalize_name
from noisyprompt.data.dataset import Dataset, ReviewHistory
from noisyprompt.readers.label_normalization import MISSING_VALUES
from noisyprompt.readers.records import LabelRecord

# The `original_label` of an image that had no label. An empty cell means that the row was not reviewed.
UNLABELED_ORIGINAL = "unlabeled"

# A split name and an image path. One path may occur in two splits.
type ImageKey = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Decision:
    """One entry of `decisions.json`."""

    # The hexadecimal digest of the image's bytes.
    image_digest: str
    # "label", "remove", "keep" for a near-duplicate, or "undo", which cancels the decision with the same `merge_key`.
    action: str
    # Milliseconds since the Unix epoch.
    time_ms: int
    label: str = ""
    # Empty for all files with this digest. `remove` and `keep` may name a split, or a file by `make_file_scope`.
    scope: str = ""
    # The name of the bulk action that made the decision. Empty for a manual decision on one image.
    bulk_action: str = ""
    # Informational: decisions are matched by digest.
    file_name: str = ""

    @property
    def merge_key(self) -> tuple[str, str, bool]:
        """Only the newest decision with each key counts. A bulk decision never replaces a manual one."""
        return self.image_digest, self.scope, bool(self.bulk_action)

    def to_dict(self) -> dict[str, str | int]:
        """Return the JSON object of this decision, without its empty strings."""
        entry: dict[str, str | int] = {
            "image": self.image_digest,
            "action": self.action,
            "time": self.time_ms,
            "label": self.label,
            "copy": self.scope,
            "bulk": self.bulk_action,
            "file": self.file_name,
        }
        return {key: value for key, value in entry.items() if value != ""}

    @classmethod
    def from_dict(cls, entry: object) -> Decision:
        """Return the decision in the JSON object `entry`. Raise `ValueError` if it is invalid."""
        match {"label": "", "copy": "", "bulk": "", "file": ""} | entry if isinstance(entry, dict) else None:
            case {
                "image": str(image_digest),
                "action": "label" | "remove" | "keep" | "undo" as action,
                "time": int(time_ms),
                "label": str(label),
                "copy": str(scope),
                "bulk": str(bulk_action),
                "file": str(file_name),
            } if not isinstance(time_ms, bool):
                if action == "label" and (scope or not is_valid_class_name(label)):
                    raise ValueError("the action `label` requires a class name as `label`, and no `copy`")
                if action == "keep" and not scope:
                    raise ValueError("the action `keep` requires `copy`")
                return cls(image_digest, action, time_ms, label, scope, bulk_action, file_name)
        raise ValueError("a field is missing or has an invalid value")


def is_valid_class_name(name: object) -> bool:
    """Return whether `name` is a string that a label file can store: not blank, on one line, and valid Unicode."""
    return isinstance(name, str) and bool(name.strip()) and not re.search("[\0\r\n\ud800-\udfff]", name)


class ReviewOutcome(NamedTuple):
    """The effect of the applicable decision on one image."""

    # Empty for an unlabelled image.
    label_before: str
    # None for a removed image.
    label_after: str | None
    # The reviewer decided on this image individually, not in bulk. Only a manual decision confirms a label.
    is_manual: bool

    @property
    def is_removal(self) -> bool:
        return self.label_after is None

    @property
    def is_relabeling(self) -> bool:
        return self.label_after not in (None, self.label_before)

    @property
    def is_effective(self) -> bool:
        """False for a bulk decision that keeps the label, which neither changes nor confirms anything."""
        return self.is_manual or self.label_after != self.label_before


type Outcomes = Mapping[ImageKey, ReviewOutcome]


# Precedence among decisions.


def make_file_scope(split: str, path: str, image_root: Path) -> str:
    """Return the `Decision.scope` of the file `path` in `split`: a digest, which does not disclose `path`.

    The path is taken relative to `image_root`, so the dataset may move.
    """
    relative_path = os.path.relpath(path, image_root) if os.path.isabs(path) else path
    return f"{split}/{compute_digest(relative_path.replace(os.sep, '/')).hex()[:12]}"


def select_newest_decisions(decisions: Iterable[Decision]) -> tuple[Decision, ...]:
    """Return the newest of `decisions` for each merge key. The first wins a tie."""
    newest: dict[tuple[str, str, bool], Decision] = {}
    for decision in decisions:
        if decision.merge_key not in newest or decision.time_ms > newest[decision.merge_key].time_ms:
            newest[decision.merge_key] = decision
    return tuple(newest.values())


def group_decisions(decisions: Iterable[Decision]) -> dict[str, dict[str, list[Decision]]]:
    """Return the `decisions` that are not undone, by image digest and then by scope."""
    groups: dict[str, dict[str, list[Decision]]] = {}
    for decision in decisions:
        if decision.action != "undo":
            groups.setdefault(decision.image_digest, {}).setdefault(decision.scope, []).append(decision)
    return groups


def find_applicable_decisions(
    decisions_by_scope: Mapping[str, Sequence[Decision]], key: ImageKey, image_root: Path
) -> list[Decision]:
    """Return the decisions on one digest that apply to the file `key` below `image_root`, in order of precedence.

    Scoped decisions precede image-level ones, and manual decisions precede bulk ones.
    """
    split, path = key
    scopes = ["", split]
    if any("/" in scope for scope in decisions_by_scope):
        scopes.insert(1, make_file_scope(split, path, image_root))
    applicable = (decision for scope in scopes for decision in decisions_by_scope.get(scope, ()))
    return sorted(applicable, key=lambda decision: (not decision.scope, bool(decision.bulk_action)))


def select_effective_decision(applicable_decisions: Sequence[Decision]) -> Decision | None:
    """Return the highest-precedence label or removal in a file's ordered `applicable_decisions`, or None."""
    if applicable_decisions[0].action != "keep":
        return applicable_decisions[0]
    return next((decision for decision in applicable_decisions if not decision.scope), None)


# A review applied to a dataset.


def get_labels_by_image(dataset: Dataset) -> dict[ImageKey, str]:
    """Return the class name of each image of `dataset`, which is empty for an unlabelled image."""
    labels = {
        (split_name, path): dataset.class_names[label]
        for split_name, split in dataset.splits.items()
        for path, label in zip(split.paths, split.labels, strict=True)
    }
    return labels | {(split_name, path): "" for path, split_name in dataset.unlabeled.items()}


def apply_outcomes_to_annotations(dataset: Dataset, outcomes: Outcomes) -> dict[str, tuple[Annotation, ...]]:
    """Return `dataset.annotations` after `outcomes`.

    A manual label is confirmed, and the earlier annotations remain unconfirmed. A bulk relabeling discards them.
    """
    class_indices = {name: index for index, name in enumerate(dataset.class_names)}
    annotations = dict(dataset.annotations)
    for (_, path), outcome in outcomes.items():
        if outcome.label_after and outcome.is_manual:
            given = [Annotation(class_indices[outcome.label_before])] if outcome.label_before else []
            annotations[path] = (
                *(annotation._replace(confirmed=False) for annotation in dataset.annotations.get(path) or given),
                Annotation(class_indices[outcome.label_after], confirmed=True),
            )
        elif outcome.is_relabeling:
            annotations.pop(path, None)  # The old annotations' majority would override the new label.
    return annotations


def find_relabeled_evaluation_paths(outcomes: Outcomes) -> frozenset[str]:
    """Return the validation and test images that `outcomes` relabel. Relabeling biases a split's accuracy."""
    return frozenset(path for (split, path), outcome in outcomes.items() if split != "train" and outcome.is_relabeling)


def apply_outcomes_to_history(
    history: ReviewHistory, outcomes: Outcomes, remaining_paths: Container[str]
) -> ReviewHistory:
    """Return `history` extended by `outcomes`. Each of `remaining_paths` keeps the label before its first review."""
    original_labels = {
        path: outcome.label_before
        for (_, path), outcome in outcomes.items()
        if outcome.is_effective and not outcome.is_removal
    }
    original_labels |= {path: label for path, label in history.original_labels.items() if path in remaining_paths}
    return ReviewHistory(history.relabeled_paths | find_relabeled_evaluation_paths(outcomes), original_labels)


# A review encoded in the records of a corrected label file.


def mark_record_reviewed(record: LabelRecord, label: str, *, confirmed: bool) -> LabelRecord:
    """Return `record` with the review's `label` and `confirmed`, and the label before its first review."""
    original_label = record.original_label or record.label or UNLABELED_ORIGINAL
    return record._replace(label=label, confirmed=confirmed, original_label=original_label)


def apply_outcomes_to_record(record: LabelRecord, outcomes: Outcomes) -> LabelRecord | None:
    """Return `record` as a corrected label file stores it after `outcomes`, or None if its image is removed."""
    outcome = outcomes.get((record.split, record.path))
    if outcome is None or not outcome.is_effective:
        return record
    if outcome.label_after is None:
        return None
    return mark_record_reviewed(record, outcome.label_after, confirmed=outcome.is_manual)


def convert_dataset_to_records(dataset: Dataset) -> list[LabelRecord]:
    """Return a record for each annotation of `dataset`. The inverse of `restore_original_annotations`."""
    records = []
    for (split, path), label in get_labels_by_image(dataset).items():
        annotated = [
            LabelRecord(path, dataset.class_names[annotation.label], split, annotation.annotator, annotation.confirmed)
            for annotation in dataset.annotations.get(path, ())
        ]
        if path not in dataset.review.original_labels:
            records += annotated or [LabelRecord(path, label, split)]
            continue
        before_review = [record for record in annotated if not record.confirmed]
        before_review = before_review or [LabelRecord(path, dataset.review.original_labels[path], split)]
        confirmed = any(record.confirmed for record in annotated)
        records += [mark_record_reviewed(record, label, confirmed=confirmed) for record in before_review]
    return records


def is_original_label_column(values: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether `values` can be the `labels` before a review: at most half are other strings, such as breeds."""
    known_names = {normalize_name(label) for label in {*labels, UNLABELED_ORIGINAL}}
    unknown_count = sum(
        count for value, count in Counter(values).items() if value and normalize_name(value) not in known_names
    )
    return unknown_count <= len(values) / 2


def restore_original_annotations(
    records: Sequence[LabelRecord], class_by_label: Mapping[str, str]
) -> tuple[list[LabelRecord], ReviewHistory]:
    """Decode the reviewed `records` into the annotations and the history that applying the decisions gives.

    `class_by_label` maps each label to its class name. An original label never adds a class.
    """
    class_by_normalized_name = {normalize_name(name): name for name in class_by_label.values()}

    def get_original_class(original_label: str) -> str:
        if original_label in class_by_label:
            return class_by_label[original_label]
        is_missing = original_label in MISSING_VALUES or original_label == UNLABELED_ORIGINAL
        return class_by_normalized_name.get(normalize_name(original_label), "" if is_missing else original_label)

    reviewed_records: dict[ImageKey, list[LabelRecord]] = {}
    for record in records:
        if record.original_label and class_by_label[record.label]:
            reviewed_records.setdefault((record.split, record.path), []).append(record)

    label_by_class = {class_name: label for label, class_name in class_by_label.items() if class_name}
    replacements, original_labels, relabeled_paths = {}, {}, set()
    for (split, path), image_records in reviewed_records.items():
        outcomes = [
            ReviewOutcome(get_original_class(record.original_label), class_by_label[record.label], record.confirmed)
            for record in image_records
        ]
        if not any(outcome.is_effective for outcome in outcomes):
            continue
        earlier_annotations = [
            LabelRecord(path, label_by_class[outcome.label_before], split, record.annotator)
            for record, outcome in zip(image_records, outcomes, strict=True)
            if outcome.is_manual and outcome.label_before in label_by_class  # The review may have emptied that class.
        ]
        # The reviewer gave the new label once, however many rows repeat it.
        review_annotations = dict.fromkeys(
            LabelRecord(path, label_by_class[class_by_label[record.label]], split, confirmed=record.confirmed)
            for record in image_records
        )
        replacements[split, path] = [*earlier_annotations, *review_annotations]
        original_counts = Counter(outcome.label_before for outcome in outcomes)
        original_labels[path] = next((name for name, _ in original_counts.most_common() if name), "")
        if split != "train" and any(outcome.label_after != original_labels[path] for outcome in outcomes):
            relabeled_paths.add(path)

    replaced_keys = set(replacements)
    restored_records: list[LabelRecord] = []
    for record in records:
        is_replaced = record.original_label and (record.split, record.path) in replaced_keys
        restored_records += replacements.pop((record.split, record.path), []) if is_replaced else [record]
    return restored_records, ReviewHistory(frozenset(relabeled_paths), original_labels)
