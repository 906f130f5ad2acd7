"""Find the class directories of a dataset, and the directory into which each relabelled file moves."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from noisyprompt.readers.records import UNLABELED_PATTERN
from noisyprompt.readers.review_rules import ImageKey, get_labels_by_image
from noisyprompt.review.writers.file_names import PathAllocator, choose_class_directories, sanitize_name
from noisyprompt.review.writers.review_edits import Corrector


def find_class_directories(corrector: Corrector, keys: Iterable[ImageKey], root: Path) -> dict[ImageKey, Path]:
    """Return, for each image in `keys`, the ancestor directory below `root` named for the image's class, if any."""

    @cache
    def find_candidates(directory: str, label: str) -> list[Path]:
        ancestors = (path for path in (Path(directory), *Path(directory).parents) if root in path.parents)
        names = (label, sanitize_name(label))
        return [path for path in ancestors if path.name in names or corrector.get_source_class(path.name) == label][
            ::-1
        ]

    labels = corrector.reviewed.source_labels
    candidates = {key: find_candidates(os.path.dirname(key[1]), labels[key]) for key in keys if labels[key]}
    # In `train/train/`, the class directory is the one with the most sibling classes.
    sibling_counts = Counter(path.parent for path in {path for paths in candidates.values() for path in paths})
    return {key: max(paths, key=lambda path: sibling_counts[path.parent]) for key, paths in candidates.items() if paths}


class MovePlan(NamedTuple):
    """The destinations of the files in a dataset's directory."""

    # By the path of each file that moves.
    new_paths: dict[str, str]
    # By class.
    directory_names: dict[str, str]
    # A split's classes have several parents, as in `l/laptop/`, a scheme that a new name may not follow.
    is_grouped: bool = False


def plan_moves(corrector: Corrector, root: Path, files: Collection[str], tree: Path) -> MovePlan:
    """Return the new path of each of `files`, below `root`, that moves, and each class's directory name.

    Nothing moves unless most labelled images are in their class's directory. Files keep their subdirectories, and
    get distinct names in the copy `tree`.
    """
    reviewed = corrector.reviewed
    labels_before, labels_after = reviewed.source_labels, get_labels_by_image(reviewed)
    keys = [key for key in labels_before if key[1] in files]
    class_directories = find_class_directories(corrector, keys, root)
    if 2 * len(class_directories) <= sum(bool(labels_before[key]) for key in keys):
        return MovePlan({}, {})
    classes = {directory: (key[0], labels_before[key]) for key, directory in class_directories.items()}
    directories = {split_and_class: directory for directory, split_and_class in classes.items()}
    names = {label: directory.name for (_, label), directory in directories.items() if label in reviewed.class_names}
    names |= choose_class_directories(set(reviewed.class_names) - names.keys(), tree, names.values())
    split_directories = {split: directory.parent for (split, _), directory in directories.items()}

    def get_directory(split: str, label: str, parent: Path) -> Path:
        return (
            parent / names[label]
            if parent / names[label] in classes
            else directories.get((split, label), parent / names[label])
        )

    moves = {}
    for key in keys:
        split, path = key
        if not (label := labels_after.get(key)) or label == labels_before[key]:
            continue
        if directory := class_directories.get(key):
            moves[path] = get_directory(split, label, directory.parent) / Path(path).relative_to(directory)
        elif not labels_before[key]:
            parent = Path(path).parent
            parent = split_directories.get(split, parent.parent if UNLABELED_PATTERN.fullmatch(parent.name) else parent)
            moves[path] = get_directory(split, label, parent) / os.path.basename(path)
    image_paths = {path for _, path in keys}
    for path in (path for path in files if path not in image_paths):  # Other files follow their class's renaming.
        if directory := next((parent for parent in Path(path).parents if parent in classes), None):
            split, label = classes[directory]
            if (label := reviewed.new_class_names.get(label, "")) in names:
                moves[path] = get_directory(split, label, directory.parent) / Path(path).relative_to(directory)
    removed_paths = image_paths - {path for _, path in labels_after}
    allocator = PathAllocator(tree, (path for path in files if path not in moves and path not in removed_paths))
    new_paths = {path: allocator.allocate(*os.path.splitext(new_path)) for path, new_path in moves.items()}
    is_grouped = any(directory.parent != split_directories[split] for (split, _), directory in directories.items())
    return MovePlan(new_paths, names, is_grouped)
