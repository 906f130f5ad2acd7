"""Infer labels and splits from directory names."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.readers.records import SPLIT_ALIASES, UNLABELED_PATTERN, LabelRecord, is_image_name, parse_split_name

WRAPPER_DIRECTORY_NAMES = frozenset({"images", "imgs", "data"})

# The components of a relative directory path, outermost first.
type PathParts = tuple[str, ...]


def infer_directory_records(
    directory: Path, files: Sequence[str], notes: list[str], *, is_test: bool = False
) -> list[LabelRecord]:
    """Return a record for each of `files`, labelled by its path below `directory`, and append assumptions to `notes`.

    `is_test` means that `directory` is a test split, which may contain a single class.
    """
    parents = [os.path.dirname(path) for path in files]
    parts_by_parent = {parent: Path(parent).relative_to(directory).parts for parent in set(parents)}
    image_parents = {parent for parent, path in zip(parents, files, strict=True) if is_image_name(path)}
    image_directories = {parts_by_parent[parent] for parent in image_parents or parts_by_parent}

    prefix = _find_wrappers(image_directories, directory.name) if is_test else _find_archive_prefix(image_directories)
    image_directories = {parts[len(prefix) :] for parts in image_directories}
    descendants: dict[str, list[PathParts]] = {}
    for parts in image_directories - {()}:
        descendants.setdefault(parts[0], []).append(parts[1:])
    wrappers = {name: _find_wrappers(subdirectories, name) for name, subdirectories in descendants.items()}
    splits = _detect_split_directories(directory, image_directories, wrappers)
    if prefix:
        notes.append(f"All images are in {os.path.join(*prefix)}, so its subdirectories were read.")
    if aliases := [f"{name} as {split}" for name, split in splits.items() if name.casefold() != split]:
        notes.append(f"Interpreted the directories {format_truncated_list(aliases)}.")

    has_inner_splits = not splits and _has_splits_inside_classes(Path(directory, *prefix), image_directories)
    if has_inner_splits:
        notes.append("The subdirectories of the classes are the splits.")

    def get_class_parts_and_split(parts: PathParts) -> tuple[PathParts, str]:
        """Return `parts` from the class directory on, and their split."""
        parts = parts[len(prefix) :] if parts[: len(prefix)] == prefix else parts
        if not parts or (splits and parts[0] not in splits):
            return (), "train"
        if splits:
            return parts[1 + len(wrappers[parts[0]]) :], splits[parts[0]]
        if has_inner_splits and len(parts) > 1 and (split := parse_split_name(parts[1])):
            return parts[:1], split
        return parts, "train"

    locations = {parent: get_class_parts_and_split(parts) for parent, parts in parts_by_parent.items()}
    for split in {split for _, split in locations.values()}:
        initials = _find_initial_directories(
            {locations[parent][0] for parent in image_parents if locations[parent][1] == split}
        )
        if initials:
            notes.append("The classes are grouped into directories by their first letter.")
        locations |= {
            parent: (parts[1:], split)
            for parent, (parts, parent_split) in locations.items()
            if parent_split == split and parts and parts[0] in initials
        }
    notes += _describe_class_directories({locations[parent][0] for parent in image_parents} - {()})
    labels = {parent: _parse_class_name(parts[0]) if parts else "" for parent, (parts, _) in locations.items()}
    return [
        LabelRecord(path, labels[parent], locations[parent][1], is_declared=True)
        for path, parent in zip(files, parents, strict=True)
    ]


def _has_splits_inside_classes(directory: Path, image_directories: Collection[PathParts]) -> bool:
    """Return whether `image_directories`, in `directory`, are `<class>/<split>`. Deeper splits raise `UserError`."""
    splits_by_parent: dict[PathParts, dict[str, str]] = {}
    for parts in image_directories:
        for depth, name in enumerate(parts[1:], 1):
            if split := parse_split_name(name):
                splits_by_parent.setdefault(parts[:depth], {})[split] = name
    # A single split-like directory name may be a subclass, as in `vehicles/train`.
    parents = sorted(parent for parent, splits in splits_by_parent.items() if "train" in splits and len(splits) > 1)
    if not parents:
        return False
    deep_directories = sorted(
        parts
        for parts in image_directories
        if any(map(parse_split_name, parts[1:]))
        and not all(name.casefold() in WRAPPER_DIRECTORY_NAMES for name in parts[2:])
    )
    if deep_directories:
        example = deep_directories[0]
        split_depth = next(depth for depth, name in enumerate(example) if depth and parse_split_name(name))
        raise UserError(
            f"{directory} has splits inside its subdirectories, as in {os.path.join(*example)}, so more than one level "
            f"could be the class. Give one subdirectory, such as {Path(directory, *example[:split_depth])}, or a label "
            "file with the columns `filepath`, `label` and `split`."
        )
    return True


def _find_initial_directories(class_directories: Collection[PathParts]) -> set[str]:
    """Return the single letters that only group `class_directories` by initial, as in SUN397's `l/laptop`."""
    lettered = [parts for parts in class_directories if parts and len(parts[0]) == 1 and parts[0].isalpha()]
    # `a/a_01` and `A/A` belong to a dataset of letters.
    is_index = all(
        len(parts) > 1 and re.match(rf"{parts[0]}(-|[^\W\d_])", parts[1], re.IGNORECASE) for parts in lettered
    )
    return {parts[0] for parts in lettered} if is_index else set()


def _describe_class_directories(class_directories: Collection[PathParts]) -> list[str]:
    """Return a note on each kind of name in `class_directories` that is not read as a class."""
    notes = []
    if names := sorted(
        {parts[0] for parts in class_directories if UNLABELED_PATTERN.fullmatch(parts[0])} - {"_unlabeled"}
    ):
        notes.append(f"Treated {format_truncated_list(names)} as unlabelled. If that is a class, rename the directory.")
    nested_directories = {
        os.path.join(*parts[:2])
        for parts in class_directories
        if len(parts) > 1 and parts[1].casefold() not in WRAPPER_DIRECTORY_NAMES
    }
    if nested_directories:
        notes.append(
            f"Subdirectories are part of the class above them: {format_truncated_list(sorted(nested_directories), 3)}. "
            "If they are the classes, give a label file."
        )
    return notes


def _parse_class_name(directory_name: str) -> str:
    if UNLABELED_PATTERN.fullmatch(directory_name):
        return ""
    # Prompts and JSON files cannot contain bytes that are not UTF-8.
    return os.fsencode(directory_name).decode(errors="backslashreplace")


def _get_descendants(directories: Collection[PathParts], name: str) -> set[PathParts]:
    """Return the `directories` inside the top-level directory `name`, as paths relative to `name`."""
    return {parts[1:] for parts in directories if parts[:1] == (name,)}


def _get_common_parent(directories: Collection[PathParts]) -> str | None:
    """Return the top-level directory that contains all of `directories`, or None."""
    names = {parts[0] if parts else None for parts in directories}
    return names.pop() if len(names) == 1 else None


def _find_archive_prefix(directories: Collection[PathParts]) -> PathParts:
    """Return the path prefix that encloses the whole dataset, such as an extracted archive's root directory."""
    name = _get_common_parent(directories)
    if name is None or name.casefold() in SPLIT_ALIASES or () in (descendants := _get_descendants(directories, name)):
        return ()
    return (name, *_find_archive_prefix(descendants))


def _find_wrappers(directories: Collection[PathParts], split_directory: str) -> PathParts:
    """Return the directories between `split_directory` and its classes, as in `seg_train/seg_train`, `test/images`."""
    name = _get_common_parent(directories)
    if name and (
        name == split_directory
        or name.casefold() in WRAPPER_DIRECTORY_NAMES
        or parse_split_name(name) == (parse_split_name(split_directory) or "")
    ):
        return (name, *_find_wrappers(_get_descendants(directories, name), split_directory))
    return ()


def _detect_split_directories(
    directory: Path, image_directories: Collection[PathParts], wrappers: dict[str, PathParts]
) -> dict[str, str]:
    """Map each top-level split directory to its split. Empty if the directories are classes, even a `train`."""
    splits = {name: split for name in sorted(wrappers) if (split := parse_split_name(name))}
    other_names = sorted(name for name in wrappers if name not in splits and not UNLABELED_PATTERN.fullmatch(name))
    names_with_classes = {parts[0] for parts in image_directories if parts and len(parts) > 1 + len(wrappers[parts[0]])}
    train_names = [name for name, split in splits.items() if split == "train"]
    has_multiple_splits = len(set(splits.values())) > 1
    if has_multiple_splits and not other_names and (train_names or names_with_classes):
        return splits
    if names_with_classes.isdisjoint(train_names):
        return {}
    if not has_multiple_splits and not any(name.casefold() in SPLIT_ALIASES for name in train_names):
        return splits if len(train_names) == 1 and not other_names else {}  # With `car`, `freight_train` is a class.
    # As a sibling of split directories, a directory without classes contains unlabelled images for prediction.
    if ambiguous_names := [name for name in other_names if name in names_with_classes or not has_multiple_splits]:
        raise UserError(
            f"{directory} contains `{train_names[0]}`, which has subdirectories, and also "
            f"{format_truncated_list(ambiguous_names)}. If `{train_names[0]}` is a split, give that directory (and the "
            "test directory as DATASET.TEST_DATA). If it is a class, put its images directly in it."
        )
    return splits
