"""The summary of a dataset that commands print before they process it."""

import re
from collections import Counter

from noisyprompt._internal.errors import format_truncated_list
from noisyprompt.data.dataset import Dataset

MAX_LISTED_CLASSES = 30
CONTROL_CHARACTER_PATTERN = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")


def format_summary(dataset: Dataset) -> str:
    """Return a few lines on `dataset`, whatever its size: images, classes, annotations, exclusions and notes."""
    splits = {name: split for name, split in dataset.splits.items() if split}
    images = _format_count(sum(map(len, splits.values())), "labelled image")
    split_sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
    lines = [
        f"{dataset.name}: {images} ({split_sizes}) in {_format_count(len(dataset.class_names), 'class')}",
        f"Classes: {_format_class_sizes(dataset)}",
    ]
    training_labels = set(dataset.train.labels)
    untrained_classes = [name for label, name in enumerate(dataset.class_names) if label not in training_labels]
    if training_labels and untrained_classes:
        lines.append(f"With no training image: {format_truncated_list(untrained_classes)}")
    if dataset.annotations:
        lines.append(f"Annotations: {_format_annotation_counts(dataset)}")
    if dataset.unlabeled:
        lines.append(f"Unlabelled: {_format_count(len(dataset.unlabeled), 'image')}")
    if excluded := [f"{path} ({reason})" for path, reason in dataset.read_report.unreadable.items()]:
        lines.append(f"Left out {_format_count(len(excluded), 'file')}: {format_truncated_list(excluded, 3)}")
    return "\n  ".join(map(escape_control_characters, (*lines, *dataset.read_report.notes)))


def escape_control_characters(line: str) -> str:
    """Return `line` with its control characters escaped, so that a terminal does not interpret any in a name."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], line)


def _format_count(count: int, noun: str) -> str:
    suffix = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{suffix}"


def _format_class_sizes(dataset: Dataset) -> str:
    """List the classes by descending size. Over `MAX_LISTED_CLASSES`, list only the four largest and four smallest."""
    sizes = Counter(label for split in dataset.splits.values() for label in split.labels)
    labels = sorted(range(len(dataset.class_names)), key=lambda label: -sizes[label])
    entries = [f"{dataset.class_names[label]} ({sizes[label]:,})" for label in labels]
    if len(entries) > MAX_LISTED_CLASSES:
        entries[4:-4] = [f"... {len(entries) - 8:,} more ..."]
    return ", ".join(entries)


def _format_annotation_counts(dataset: Dataset) -> str:
    by_image = dataset.annotations.values()
    total = sum(len(annotations) for split in dataset.splits.values() for annotations in dataset.get_annotations(split))
    annotators = {annotation.annotator for annotations in by_image for annotation in annotations} - {""}
    disputed_count = sum(len({annotation.label for annotation in annotations}) > 1 for annotations in by_image)
    confirmed_count = sum(any(annotation.confirmed for annotation in annotations) for annotations in by_image)
    parts = [f"{total:,} by {_format_count(len(annotators), 'annotator')}" if annotators else f"{total:,}"]
    if disputed_count:
        parts.append(f"they disagree on {_format_count(disputed_count, 'image')}")
    if confirmed_count:
        parts.append(f"{_format_count(confirmed_count, 'image')} confirmed")
    return "; ".join(parts)
