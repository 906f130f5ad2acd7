"""The decisions on whole classes: create, rename, merge and permute. docs/corrections.md specifies the rules."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from noisyprompt.data.classes import normalize_name
from noisyprompt.data.dataset import Dataset, ReviewHistory, Split
from noisyprompt.readers.assemble import get_majority_label
from noisyprompt.readers.review_rules import Decision, get_labels_by_image, is_valid_class_name


@dataclass(frozen=True)
class ClassOperation:
    """One entry of `class_operations` in a decisions file."""

    # Only the newest operation with each identifier counts.
    identifier: str
    # "create", "rename", or "undo", which cancels the operation with the same `identifier`.
    action: str
    # Milliseconds since the Unix epoch.
    time_ms: int
    # The class to create.
    label: str = ""
    # The new name of each class, all replaced simultaneously. Two classes that end with one name are merged.
    new_names: Mapping[str, str] = field(default_factory=dict)
    # By key of `new_names`, digests of images in that class. Used to detect that a rename is already applied.
    example_digests: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of this operation, without its empty fields."""
        optional_fields = {"label": self.label, "names": self.new_names, "examples": self.example_digests}
        entry = {"id": self.identifier, "action": self.action, "time": self.time_ms}
        return entry | {key: value for key, value in optional_fields.items() if value}

    @classmethod
    def from_dict(cls, entry: object) -> ClassOperation:
        """Return the operation in the JSON object `entry`. Raise `ValueError` with the reason if it is invalid."""
        match {"examples": {}} | entry if isinstance(entry, dict) else None:
            case {"time": bool()}:
                pass
            case {"id": str(identifier), "action": "undo", "time": int(time_ms)}:
                return cls(identifier, "undo", time_ms)
            case {"id": str(identifier), "action": "create", "time": int(time_ms), "label": str(label)}:
                if is_valid_class_name(label):
                    return cls(identifier, "create", time_ms, label)
            case {
                "id": str(identifier),
                "action": "rename",
                "time": int(time_ms),
                "names": dict(names),
                "examples": dict(examples),
            } if all(map(is_valid_class_name, names.values())) and all(map(_is_string_list, examples.values())):
                reuses_name = any(old_name != new_name and new_name in names for old_name, new_name in names.items())
                if reuses_name and not any(examples.values()):
                    raise ValueError("it reuses a class's name, which requires `examples`")
                return cls(identifier, "rename", time_ms, "", names, examples)
        raise ValueError("a field is missing or has an invalid value")


def _is_string_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def select_newest_operations(operations: Iterable[ClassOperation]) -> tuple[ClassOperation, ...]:
    """Return the newest of `operations` for each identifier, in the order in which they apply."""
    newest: dict[str, ClassOperation] = {}
    for operation in operations:
        if operation.identifier not in newest or operation.time_ms > newest[operation.identifier].time_ms:
            newest[operation.identifier] = operation
    return tuple(sorted(newest.values(), key=lambda operation: (operation.time_ms, operation.identifier)))


class ClassMatcher:
    """Finds a class by its name in any spelling, since the most frequent spelling may have changed since a review."""

    def __init__(self, class_names: Iterable[str]) -> None:
        self._class_names = dict.fromkeys(class_names)
        self._class_by_normalized_name = {normalize_name(name): name for name in self._class_names}

    def find_class(self, name: str) -> str | None:
        """Return the class that `name` denotes, or None."""
        return name if name in self._class_names else self._class_by_normalized_name.get(normalize_name(name))

    def find_or_add_class(self, name: str) -> str:
        """Return the class that `name` denotes. An unknown `name` is added, in the form that the readers give it."""
        return self.find_class(name) or self._class_by_normalized_name.setdefault(
            normalize_name(name), " ".join(unicodedata.normalize("NFC", name).split())
        )


def compose_renames(
    operations: Sequence[ClassOperation], class_names: Sequence[str], labels_by_digest: Mapping[str, Sequence[str]]
) -> tuple[dict[str, str], list[str]]:
    """Return the new name of each of `class_names` that `operations` change, and messages about `operations`.

    The dataset may be a corrected copy, so the operations resume at the index that leaves the most examples with their
    final names. `labels_by_digest` has the labels of the files with each digest, for the images usable as examples.
    """
    examples: Counter[tuple[str, str]] = Counter()
    for operation in operations:
        for old_name, digests in operation.example_digests.items():
            for label in (label for digest in digests for label in labels_by_digest.get(digest, ())):
                examples[label, old_name] += 1
        renamed_examples: Counter[tuple[str, str]] = Counter()
        for (label, name), count in examples.items():
            renamed_examples[label, operation.new_names.get(name, name)] += count
        examples = renamed_examples

    def count_matches(replay: tuple[dict[str, str], list[str]]) -> int:
        return sum(
            count
            for (label, final_name), count in examples.items()
            if label and normalize_name(replay[0][label]) == normalize_name(final_name)
        )

    best_replay = _replay_renames(operations, 0, class_names)
    if count_matches(best_replay) < examples.total():
        replays = (_replay_renames(operations, index, class_names) for index in range(len(operations) + 1))
        best_replay = max(replays, key=count_matches)
    current_names, messages = best_replay
    return {source: name for source, name in current_names.items() if name != source}, messages


def _replay_renames(
    operations: Sequence[ClassOperation], first_index: int, class_names: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the name of each of `class_names` if `operations` resume at `first_index`, and the skipped entries."""
    current_names, messages = {name: name for name in class_names}, []
    for index, operation in enumerate(operations):
        matcher, requested_names = ClassMatcher(current_names.values()), {}
        for old_name, new_name in operation.new_names.items():
            if (class_name := matcher.find_class(old_name)) is None:
                messages.append(f"Skipped renaming '{old_name}' to '{new_name}': there is no such class.")
            elif index < first_index:
                messages.append(f"Skipped renaming '{old_name}' to '{new_name}': its images are renamed already.")
            else:
                requested_names[class_name] = new_name
        # A renamed class is no match for a new name, so that a class can get another spelling of its own name.
        matcher = ClassMatcher(name for name in current_names.values() if name not in requested_names)
        new_names = {old_name: matcher.find_or_add_class(name) for old_name, name in requested_names.items()}
        current_names = {source: new_names.get(name, name) for source, name in current_names.items()}
    return current_names, messages


def get_current_label(decision: Decision, operations: Sequence[ClassOperation]) -> str:
    """Return the name that the label of `decision` has after `operations`, which are in order."""
    label = decision.label
    first_index = sum(operation.time_ms <= decision.time_ms for operation in operations)
    for index, operation in reversed(list(enumerate(operations[:first_index]))):
        if label == operation.label or label in operation.new_names.values():
            break
        if label in operation.new_names:  # Another reviewer made `operation`, unknown to this one.
            first_index = index
            break
    for operation in operations[first_index:]:
        # A manual label says what the image shows, which a permutation of the classes' names does not change.
        if decision.bulk_action or label not in operation.new_names.values():
            label = operation.new_names.get(label, label)
    return label


def rename_classes(dataset: Dataset, new_names: Mapping[str, str], added_names: Iterable[str] = ()) -> Dataset:
    """Return `dataset` with each class in `new_names` renamed, and with the empty classes `added_names`."""
    renamed_classes = [new_names.get(name, name) for name in dataset.class_names]
    class_names = list(dict.fromkeys([*renamed_classes, *added_names]))
    if tuple(class_names) == dataset.class_names and not new_names:
        return dataset
    if dataset.is_user_data:  # As the readers order the classes of a corrected copy.
        class_names.sort(key=lambda name: (normalize_name(name), name))
    class_indices = {name: index for index, name in enumerate(class_names)}
    new_indices = [class_indices[name] for name in renamed_classes]
    annotations = {
        path: tuple(annotation._replace(label=new_indices[annotation.label]) for annotation in image_annotations)
        for path, image_annotations in dataset.annotations.items()
    }

    def rename_split(split: Split) -> Split:
        labels = (  # A merge may change the majority.
            get_majority_label(annotations[path]) if path in annotations else new_indices[label]
            for path, label in zip(split.paths, split.labels, strict=True)
        )
        return Split(split.paths, tuple(labels))

    renamed = replace(
        dataset,
        class_names=tuple(class_names),
        train=rename_split(dataset.train),
        val=rename_split(dataset.val),
        test=rename_split(dataset.test),
        annotations=annotations,
    )
    original_labels = {path: new_names.get(name, name) for path, name in dataset.review.original_labels.items()}
    # A merge may join an image's label and its original one.
    restored_paths = {
        path for (_, path), label in get_labels_by_image(renamed).items() if original_labels.get(path) == label
    }
    return replace(renamed, review=ReviewHistory(dataset.review.relabeled_paths - restored_paths, original_labels))
