"""Apply a review's decisions to a dataset. Does not import torch.

docs/corrections.md specifies the file. `readers/review_rules.py` has the rules for images, and `class_operations.py`
those for classes.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.data.annotations import Annotation
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.readers.review_rules import (
    Decision,
    ImageKey,
    Outcomes,
    ReviewOutcome,
    apply_outcomes_to_annotations,
    apply_outcomes_to_history,
    find_applicable_decisions,
    get_labels_by_image,
    group_decisions,
    select_effective_decision,
)
from noisyprompt.review.class_operations import (
    ClassMatcher,
    ClassOperation,
    compose_renames,
    get_current_label,
    rename_classes,
)
from noisyprompt.review.decisions_file import FORMAT_VERSION, DecisionsFile, read_decisions_file
from noisyprompt.review.reader_settings import check_label_column

__all__ = ["FORMAT_VERSION", "ReviewedDataset", "apply_decisions", "apply_decisions_file"]

MAX_LISTED_NAMES = 20


@dataclass(frozen=True)
class ReviewedDataset(Dataset):
    """A dataset with decisions applied. The decisions are kept, so that the next review can resume from them."""

    decisions: tuple[Decision, ...] = ()
    class_operations: tuple[ClassOperation, ...] = ()
    # The new name of each class of the user's files that was renamed or merged.
    new_class_names: dict[str, str] = field(default_factory=dict)
    # The effects of the decisions on images. The outcomes' labels use the new class names.
    outcomes: dict[ImageKey, ReviewOutcome] = field(default_factory=dict)
    # The label of each image in the user's files, removed images included.
    source_labels: dict[ImageKey, str] = field(default_factory=dict)
    # The near-duplicates that the reviewer chose to keep.
    kept_duplicates: frozenset[ImageKey] = frozenset()
    # What the review changed, and which of its entries matched nothing. Both are also in `read_report.notes`.
    change_messages: tuple[str, ...] = ()
    unmatched_messages: tuple[str, ...] = ()


def apply_decisions(dataset: Dataset, path: Path) -> ReviewedDataset:
    """Return `dataset` with the review in the decisions file `path` applied, without any emptied class."""
    return apply_decisions_file(dataset, read_decisions_file(path))


def apply_decisions_file(dataset: Dataset, decisions_file: DecisionsFile) -> ReviewedDataset:
    """Return `dataset` after the class operations of `decisions_file`, and then its decisions on images."""
    check_label_column(decisions_file.reader_settings, dataset, decisions_file.path)
    source_labels = get_labels_by_image(dataset)
    image_digests = dataset.get_samples([path for _, path in source_labels]).get_digests()
    digests = dict(zip(source_labels, map(bytes.hex, image_digests), strict=True))
    decision_groups = group_decisions(decisions_file.decisions)
    applicable = {
        key: decisions
        for key, digest in digests.items()
        if (decisions := find_applicable_decisions(decision_groups.get(digest, {}), key, dataset.image_root))
    }
    new_class_names, skip_messages = compose_renames(
        decisions_file.class_operations,
        dataset.class_names,
        _get_example_labels(source_labels, digests, decisions_file.decisions),
    )
    example_digests = {
        digest
        for operation in decisions_file.class_operations
        for class_digests in operation.example_digests.values()
        for digest in class_digests
    }
    if (named_digests := decision_groups.keys() | example_digests) and named_digests.isdisjoint(digests.values()):
        raise UserError(
            f"None of the {len(named_digests):,} image(s) of {decisions_file.path} is in {dataset.name}. "
            "Decisions are matched by an image's bytes, so give the data that was audited, or omit --decisions."
        )

    renamed = rename_classes(dataset, new_class_names)
    outcomes = _compute_outcomes(renamed, applicable, decisions_file.class_operations)
    new_labels = Counter(outcome.label_after for outcome in outcomes.values() if outcome.label_after)
    added_names = sorted(new_labels.keys() - set(renamed.class_names))
    reviewed = _apply_outcomes(rename_classes(renamed, {}, added_names), outcomes, decisions_file.path)

    messages = _summarize_outcomes(outcomes)
    if new_class_names:
        pairs = [f"'{old_name}' to '{new_name}'" for old_name, new_name in new_class_names.items()]
        messages.append(f"Renamed or merged the class(es) {format_truncated_list(pairs, MAX_LISTED_NAMES)}.")
    messages = messages or ["The review changes nothing."]
    if added_names:
        counts = [f"'{name}' ({new_labels[name]:,})" for name in added_names]
        messages.append(f"The review adds the class(es) {format_truncated_list(counts, MAX_LISTED_NAMES)}.")
    if emptied_classes := sorted(set(renamed.class_names) - set(reviewed.class_names)):
        messages.append(f"The review left no image in the class(es) {format_truncated_list(emptied_classes)}.")
    unmatched_messages = [*skip_messages, *_report_unmatched_decisions(decisions_file.decisions, applicable)]
    return replace(
        ReviewedDataset(**{attribute.name: getattr(reviewed, attribute.name) for attribute in fields(Dataset)}),
        read_report=replace(dataset.read_report, notes=(*dataset.read_report.notes, *messages, *unmatched_messages)),
        decisions=decisions_file.decisions,
        class_operations=decisions_file.class_operations,
        new_class_names=new_class_names,
        outcomes=outcomes,
        source_labels=source_labels,
        kept_duplicates=frozenset(key for key, decisions in applicable.items() if decisions[0].action == "keep"),
        change_messages=tuple(messages),
        unmatched_messages=tuple(unmatched_messages),
    )


def _get_example_labels(
    labels: Mapping[ImageKey, str], digests: Mapping[ImageKey, str], decisions: Iterable[Decision]
) -> dict[str, list[str]]:
    """Return `labels` by digest, without the images whose label in a corrected copy would be one of `decisions`."""
    relabeled_digests = {decision.image_digest for decision in decisions if decision.action == "label"}
    labels_by_digest: dict[str, list[str]] = {}
    for key, digest in digests.items():
        if digest not in relabeled_digests:
            labels_by_digest.setdefault(digest, []).append(labels[key])
    return labels_by_digest


def _compute_outcomes(
    dataset: Dataset, applicable: Mapping[ImageKey, Sequence[Decision]], operations: Sequence[ClassOperation]
) -> dict[ImageKey, ReviewOutcome]:
    """Return the outcome for each image of `dataset` among whose `applicable` decisions is a label or a removal."""
    labels, matcher, outcomes = get_labels_by_image(dataset), ClassMatcher(dataset.class_names), {}
    for key, decisions in applicable.items():
        if decision := select_effective_decision(decisions):
            is_label = decision.action == "label"
            label = matcher.find_or_add_class(get_current_label(decision, operations)) if is_label else None
            outcomes[key] = ReviewOutcome(labels[key], label, is_manual=not decision.bulk_action)
    return outcomes


def _report_unmatched_decisions(
    decisions: Iterable[Decision], applicable: Mapping[ImageKey, Sequence[Decision]]
) -> list[str]:
    matched = {decision for image_decisions in applicable.values() for decision in image_decisions}
    names = [
        f"{decision.file_name or decision.image_digest} ({decision.action})"
        for decision in decisions
        if decision.action != "undo" and decision not in matched
    ]
    if not names:
        return []
    return [
        f"{len(names):,} decision(s) match no image, and were not applied: "
        f"{format_truncated_list(names, MAX_LISTED_NAMES)}. Those files were edited, moved to another split or "
        "removed since the audit, or are in data that was not given."
    ]


def _apply_outcomes(dataset: Dataset, outcomes: Outcomes, path: Path) -> Dataset:
    """Return `dataset` after `outcomes`, without any emptied class. `path` is for error messages."""
    labels_before = get_labels_by_image(dataset)
    labels_after = labels_before | {key: outcome.label_after for key, outcome in outcomes.items()}
    labels = {key: label for key, label in labels_after.items() if label is not None}
    if dataset.train and not any(label for (split, _), label in labels.items() if split == "train"):
        raise UserError(f"{path} removes every training image. Undo some removals on the review page, and save again.")

    emptied_classes = set(labels_before.values()) - set(labels.values()) - {""}
    class_names = tuple(name for name in dataset.class_names if name not in emptied_classes)
    class_indices = {name: index for index, name in enumerate(class_names)}

    def build_split(name: str) -> Split:
        indices = {image: class_indices[label] for (split, image), label in labels.items() if split == name and label}
        return Split(tuple(indices), tuple(indices.values()))

    def reindex_annotations(annotations: Iterable[Annotation]) -> tuple[Annotation, ...]:
        return tuple(
            annotation._replace(label=class_indices[name])
            for annotation in annotations
            if (name := dataset.class_names[annotation.label]) in class_indices
        )

    remaining_paths = {image for _, image in labels}
    return replace(
        dataset,
        class_names=class_names,
        train=build_split("train"),
        val=build_split("val"),
        test=build_split("test"),
        unlabeled={image: split for (split, image), label in labels.items() if not label},
        annotations={
            image: reindex_annotations(annotations)
            for image, annotations in apply_outcomes_to_annotations(dataset, outcomes).items()
            if image in remaining_paths
        },
        review=apply_outcomes_to_history(dataset.review, outcomes, remaining_paths),
    )


def _summarize_outcomes(outcomes: Outcomes) -> list[str]:
    """Return a message for each split that counts its relabelings, confirmations and removals among `outcomes`."""
    messages = []
    for name, split_title in (("train", "training"), ("val", "validation"), ("test", "test")):
        if split_outcomes := [outcome for (split, _), outcome in outcomes.items() if split == name]:
            messages.append(f"Reviewed {split_title} images: {_format_outcome_counts(split_outcomes)}.")
    return messages


def _format_outcome_counts(outcomes: Sequence[ReviewOutcome]) -> str:
    relabelings = [outcome for outcome in outcomes if outcome.is_relabeling]
    bulk_count = sum(not outcome.is_manual for outcome in relabelings)
    bulk_suffix = f" ({bulk_count:,} in bulk, unseen)" if bulk_count else ""
    confirmed_count = sum(outcome.is_manual and outcome.label_after == outcome.label_before for outcome in outcomes)
    removed_count = sum(outcome.is_removal for outcome in outcomes)
    return f"{len(relabelings):,} relabelled{bulk_suffix}, {confirmed_count:,} confirmed, {removed_count:,} removed"
