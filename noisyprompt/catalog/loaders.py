"""Load the catalog's datasets from CoOp's directory layout."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt._internal.files import read_json
from noisyprompt.catalog.download import fetch_dataset
from noisyprompt.catalog.specs import CATALOG, CLASS_NAMES_FILE, DatasetSpec
from noisyprompt.data.dataset import Dataset, Split

SPLIT_NAMES = ("train", "val", "test")


class _Listing(NamedTuple):
    """What a layout's reader returns."""

    class_names: tuple[str, ...]
    train: Split = Split()
    val: Split = Split()
    test: Split = Split()


def load_benchmark(spec: DatasetSpec, root: Path) -> Dataset:
    """Return the dataset `spec` under `root` with its official splits, downloading what is missing."""
    if spec.layout == "demo":
        from noisyprompt.catalog.demo import load_demo

        return replace(load_demo(), name=spec.name, template=spec.template, provenance=spec.provenance)
    fetch_dataset(spec, root)
    directory = root / spec.directory
    class_names, train, val, test = LAYOUT_READERS[spec.layout](spec, directory)
    image_root = directory / spec.image_base
    return Dataset(
        spec.name, class_names, image_root, train, val, test, template=spec.template, provenance=spec.provenance
    )


def _read_split_json(spec: DatasetSpec, directory: Path) -> _Listing:
    path = directory / spec.split_file
    content = read_json(path)
    try:
        names_by_label = {int(label): str(name) for _, label, name in content["train"]}
        class_names = tuple(names_by_label[label] for label in range(len(names_by_label)))
        splits = [[(str(image), int(label)) for image, label, _ in content[name]] for name in SPLIT_NAMES]
        if any(label not in names_by_label for rows in splits for _, label in rows):
            raise ValueError("a label has no training image")
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not a split file ({error!r}): train, val and test must each list [path, label, class name], "
            "with labels from 0. Delete it to download the official one."
        ) from error
    return _Listing(class_names, *(_make_split(directory / spec.image_base, rows, path) for rows in splits))


def _read_aircraft(spec: DatasetSpec, directory: Path) -> _Listing:
    variants_file = directory / "variants.txt"
    class_names = tuple(" ".join(pair).strip() for pair in _read_key_value_lines(variants_file))
    labels_by_name = {name: label for label, name in enumerate(class_names)}
    splits = []
    for split_name in SPLIT_NAMES:
        path = directory / f"images_variant_{split_name}.txt"
        pairs = _read_key_value_lines(path)
        _check_listed([variant for _, variant in pairs], labels_by_name, variants_file)
        rows = ((f"{image_id}.jpg", labels_by_name[variant]) for image_id, variant in pairs)
        splits.append(_make_split(directory / spec.image_base, rows, path))
    return _Listing(class_names, *splits)


def _read_imagenet(spec: DatasetSpec, directory: Path) -> _Listing:
    train_directory, val_directory = (directory / spec.image_base / name for name in ("train", "val"))
    wordnet_ids, class_names = _read_wordnet_classes(directory, train_directory)
    _check_listed(wordnet_ids, _list_subdirectories(val_directory), val_directory)
    val = _read_class_directories(val_directory, wordnet_ids)
    return _Listing(class_names, train=_read_class_directories(train_directory, wordnet_ids), val=val, test=val)


def _read_wordnet_directories(spec: DatasetSpec, directory: Path) -> _Listing:
    wordnet_ids, class_names = _read_wordnet_classes(directory, directory / spec.image_base)
    return _Listing(class_names, test=_read_class_directories(directory / spec.image_base, wordnet_ids))


def _read_numbered_directories(spec: DatasetSpec, directory: Path) -> _Listing:
    class_names = tuple(name for _, name in _read_key_value_lines(directory / CLASS_NAMES_FILE))
    directory_names = [str(label) for label in range(len(class_names))]
    return _Listing(class_names, test=_read_class_directories(directory / spec.image_base, directory_names))


def _read_food101n(spec: DatasetSpec, directory: Path) -> _Listing:
    """List the web images with their noisy labels as the training split, and Food101's test split."""
    food101 = load_benchmark(CATALOG[spec.tested_on], directory.parent)
    image_root = directory / spec.image_base
    _check_listed(food101.class_names, _list_subdirectories(image_root), image_root)
    train = _read_class_directories(image_root, food101.class_names)
    return _Listing(food101.class_names, train=train, test=food101.test)


# By `DatasetSpec.layout`.
LAYOUT_READERS: dict[str, Callable[[DatasetSpec, Path], _Listing]] = {
    "split_json": _read_split_json,
    "aircraft": _read_aircraft,
    "imagenet": _read_imagenet,
    "wordnet_directories": _read_wordnet_directories,
    "numbered_directories": _read_numbered_directories,
    "food101n": _read_food101n,
}


def _make_split(image_root: Path, rows: Iterable[tuple[str, int]], listed_in: Path) -> Split:
    """Return the split of `rows`, which are labels with paths relative to `image_root`. Errors name `listed_in`."""
    prefix, paths, labels = os.path.join(image_root, ""), [], []
    for path, label in rows:
        if path.startswith(("/", "\\")) or (".." in path and ".." in path.replace("\\", "/").split("/")):
            raise UserError(f"{listed_in} lists {path}, which is outside {image_root}. Restore the official file.")
        paths.append(prefix + path)
        labels.append(label)
    return Split(tuple(paths), tuple(labels))


def _read_key_value_lines(path: Path) -> list[tuple[str, str]]:
    """Return each non-empty line of `path`, split at its first space."""
    lines = (line.strip().partition(" ") for line in path.read_text("utf-8-sig").splitlines() if line.strip())
    return [(key, value) for key, _, value in lines]


def _check_listed(names: Iterable[str], listed_names: Iterable[str], listed_in: Path) -> None:
    if unknown_names := sorted(set(names) - set(listed_names)):
        raise UserError(
            f"{listed_in} does not list {format_truncated_list(unknown_names)}. "
            "Restore the dataset's original files and directories."
        )


def _list_subdirectories(directory: Path) -> list[str]:
    names = sorted(entry.name for entry in os.scandir(directory) if entry.is_dir() and not entry.name.startswith("."))
    if not names:
        raise UserError(f"{directory} has no class directories. Sort its images into one directory for each class.")
    return names


def _read_class_directories(image_root: Path, directory_names: Sequence[str]) -> Split:
    """Return the files in `directory_names`, which are in label order, under `image_root`."""
    rows = []
    for label, directory_name in enumerate(directory_names):
        # Sorted, so that a seed samples the same shots on every machine.
        file_names = sorted(name for name in os.listdir(image_root / directory_name) if not name.startswith("."))
        if not file_names:
            raise UserError(f"{image_root / directory_name} is empty. Extract the dataset again.")
        rows += [(os.path.join(directory_name, name), label) for name in file_names]
    return _make_split(image_root, rows, image_root)


def _read_wordnet_classes(directory: Path, image_root: Path) -> tuple[list[str], tuple[str, ...]]:
    """Return the WordNet ids that name the subdirectories of `image_root`, and their class names in `directory`."""
    names_by_id = dict(_read_key_value_lines(directory / CLASS_NAMES_FILE))
    wordnet_ids = _list_subdirectories(image_root)
    _check_listed(wordnet_ids, names_by_id, directory / CLASS_NAMES_FILE)
    return wordnet_ids, tuple(names_by_id[wordnet_id] for wordnet_id in wordnet_ids)
