"""Combine label records into a dataset: validate the images, determine the classes, and group the annotations."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.data.annotations import Annotation
from noisyprompt.data.classes import normalize_name
from noisyprompt.data.dataset import Dataset, ImageStorage, ReadReport, Split
from noisyprompt.data.image_validation import find_unreadable_images
from noisyprompt.readers.label_normalization import map_labels_to_classes
from noisyprompt.readers.records import MAX_IMAGES, LabelRecord, ReaderContext
from noisyprompt.readers.review_rules import restore_original_annotations


def assemble_dataset(name: str, image_root: Path, records: Sequence[LabelRecord], context: ReaderContext) -> Dataset:
    """Return the dataset `name` at `image_root`, from `records` and the embedded images and notes of `context`.

    Unreadable images are excluded, and their labels create no class.
    """
    paths = list(dict.fromkeys(record.path for record in records))
    if len(paths) > MAX_IMAGES:
        raise UserError(f"{name} lists {len(paths):,} images, and the limit is {MAX_IMAGES:,}. Use a subset of it.")
    unreadable = find_unreadable_images(paths, context.embedded)
    readable_records = [record for record in records if record.path not in unreadable]
    if any(record.label for record in records) and not any(record.label for record in readable_records):
        examples = format_truncated_list([f"{path} ({reason})" for path, reason in unreadable.items()], 2)
        raise UserError(
            f"No labelled image of {name} can be read: {examples}. "
            "A label file's paths are relative to its directory, or to the one given with --images."
        )
    class_by_label = map_labels_to_classes(name, readable_records, context.notes)
    class_names = tuple(sorted(set(class_by_label.values()) - {""}, key=lambda label: (normalize_name(label), label)))
    if not class_names:
        raise UserError(
            f"{name} contains no labelled images. Give a directory with a subdirectory for each class, or a label file."
        )
    class_indices = {class_name: index for index, class_name in enumerate(class_names)}

    restored_records, review = restore_original_annotations(readable_records, class_by_label)
    if review.relabeled_paths:
        context.notes.append(f"{len(review.relabeled_paths):,} validation or test label(s) differ from their original.")

    all_annotations: dict[str, list[Annotation]] = {}
    labels_by_split: dict[str, dict[str, int]] = {"train": {}, "val": {}, "test": {}}
    # A single anonymous, unconfirmed annotation is fully described by the split's label, and is not stored.
    annotated_paths = set()
    for record in restored_records:
        if class_name := class_by_label[record.label]:
            class_index = class_indices[class_name]
            all_annotations.setdefault(record.path, []).append(
                Annotation(class_index, record.annotator, record.confirmed)
            )
            if record.annotator or record.confirmed or record.path in labels_by_split[record.split]:
                annotated_paths.add(record.path)
            labels_by_split[record.split][record.path] = class_index
    annotations = _clear_conflicting_confirmations(
        {path: tuple(entries) for path, entries in all_annotations.items() if path in annotated_paths}, context.notes
    )

    def build_split(split_name: str) -> Split:
        labels = labels_by_split[split_name]
        return Split(
            tuple(labels),
            tuple(get_majority_label(annotations[path]) if path in annotations else labels[path] for path in labels),
        )

    return Dataset(
        name,
        class_names,
        image_root,
        train=build_split("train"),
        val=build_split("val"),
        test=build_split("test"),
        unlabeled={record.path: record.split for record in readable_records if record.path not in all_annotations},
        annotations=annotations,
        storage=ImageStorage(embedded=context.embedded or {}),
        read_report=ReadReport(unreadable=unreadable, notes=tuple(dict.fromkeys(context.notes))),
        review=review,
    )


def _clear_conflicting_confirmations(
    annotations: dict[str, tuple[Annotation, ...]], notes: list[str]
) -> dict[str, tuple[Annotation, ...]]:
    """Return `annotations` without the confirmations of each image for which different labels are confirmed."""
    cleared = {
        path: tuple(annotation._replace(confirmed=False) for annotation in image_annotations)
        for path, image_annotations in annotations.items()
        if len({annotation.label for annotation in image_annotations if annotation.confirmed}) > 1
    }
    if cleared:
        notes.append(
            f"Different labels are confirmed for {format_truncated_list(list(cleared), 3)}. "
            "They are treated as unconfirmed."
        )
    return annotations | cleared


def get_majority_label(annotations: Sequence[Annotation]) -> int:
    """Return the confirmed label, or else the most frequent one. The first label wins a tie."""
    if len(annotations) == 1:
        return annotations[0].label
    candidates = [annotation for annotation in annotations if annotation.confirmed] or annotations
    return Counter(annotation.label for annotation in candidates).most_common(1)[0][0]
