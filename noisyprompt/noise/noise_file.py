"""Noise files: CSV files of training images, their given labels and, optionally, their true labels."""

import io
import os
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from noisyprompt._internal.errors import UserError, make_unknown_name_error
from noisyprompt._internal.files import print_csv, write_bytes
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.data.source import DatasetSource
from noisyprompt.noise.open_set import get_closed_set_labels, hold_out_classes
from noisyprompt.noise.synthetic import NO_CLASS, NO_CLASS_NAME
from noisyprompt.readers.cells import cell_to_text, normalize_column_name
from noisyprompt.readers.delimited import read_delimited_table

COLUMNS = ("filepath", "given_label", "true_label")


class _NoiseRecord(NamedTuple):
    """The cells of one line, as strings."""

    filepath: str
    given_label: str
    true_label: str
    # The line number and the file, for error messages.
    location: str


def format_true_labels(class_names: Sequence[str], true_labels: Sequence[int]) -> list[str]:
    """Return the cells of the column `true_label`: the name in `class_names` of each of `true_labels`, or `(none)`."""
    return [NO_CLASS_NAME if label == NO_CLASS else class_names[label] for label in true_labels]


def write_noise_file(
    path: Path, dataset: Dataset, given_labels: Sequence[int], true_labels: Sequence[int] | None
) -> None:
    """Write `dataset.train` with `given_labels` and `true_labels` to `path`. Rejects a different existing file."""
    class_names = _make_unique_names(dataset.class_names)
    given_cells = [class_names[label] for label in given_labels]
    true_cells = format_true_labels(class_names, true_labels) if true_labels else [""] * len(given_labels)
    stream = io.StringIO()
    print_csv(stream, COLUMNS, zip(_get_relative_paths(dataset), given_cells, true_cells, strict=True))
    content = stream.getvalue().encode(errors="surrogateescape")
    if path.exists() and path.read_bytes() != content:
        raise UserError(f"{path} exists, with other content. Choose another --output, or delete it.")
    write_bytes(path, content)


def read_listed_images(path: str, dataset: Dataset, shots: int) -> Split:
    """Return the images of `dataset.train` that the noise file `path` lists, in file order, with `dataset`'s labels.

    `shots` must be -1, or the file's largest number of images in a class.
    """
    indices = {relative_path: index for index, relative_path in enumerate(_get_relative_paths(dataset))}
    listed_indices: dict[int, None] = {}
    records = _read_records(path)
    for record in records:
        relative_path = _match_path_suffix(record.filepath, indices)
        if relative_path is None:
            raise UserError(
                f"{record.location} lists {record.filepath}, which is not a training image of {dataset.name}. "
                f"Paths must be relative to {dataset.image_root}."
            )
        if indices[relative_path] in listed_indices:
            raise UserError(f"{record.location} lists {record.filepath} again. Keep one line for each image.")
        listed_indices[indices[relative_path]] = None
    split = dataset.train.select(listed_indices)
    # Open-set samples have replaced some of the shots, so only the given labels show the original count.
    is_open_set = any(record.true_label == NO_CLASS_NAME for record in records)
    class_sizes = Counter([record.given_label for record in records] if is_open_set else split.labels)
    max_class_size = max(class_sizes.values())
    if shots >= 1 and shots != max_class_size:
        raise UserError(
            f"{path} has up to {max_class_size} images of a class, but the run has {shots} shots. "
            f"Give --shots {max_class_size} (DATASET.NUM_SHOTS), or -1."
        )
    return split


def read_listed_labels(path: str, dataset: Dataset) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """Return the given labels of `dataset.train` in the noise file `path`, and the true labels if all are known."""
    relative_paths = dict.fromkeys(_get_relative_paths(dataset))
    records = {_match_path_suffix(record.filepath, relative_paths): record for record in _read_records(path)}
    class_names = _make_unique_names(dataset.class_names)
    labels_by_name = {name.strip(): label for label, name in enumerate(class_names)}
    # Other programs write a class as its index. That is ambiguous if a class name is a number too.
    if not any(name.isdecimal() for name in labels_by_name):
        labels_by_name |= {str(label): label for label in range(len(class_names))}

    def parse_label(name: str, record: _NoiseRecord) -> int:
        if name not in labels_by_name:
            error = make_unknown_name_error("class", name, class_names, list_choices=False)
            raise UserError(f"{record.location}: {error} Each label must be one of this run's classes.")
        return labels_by_name[name]

    given_labels, true_labels = [], []
    for relative_path, dataset_label in zip(relative_paths, dataset.train.labels, strict=True):
        record = records[relative_path]
        given_labels.append(parse_label(record.given_label, record))
        if record.true_label == NO_CLASS_NAME and NO_CLASS_NAME not in labels_by_name:
            true_labels.append(NO_CLASS)
        elif record.true_label:
            true_labels.append(parse_label(record.true_label, record))
        elif dataset.provenance.has_true_labels:
            true_labels.append(dataset_label)
    return tuple(given_labels), tuple(true_labels) if len(true_labels) == len(given_labels) else None


def remove_held_out_classes(path: str, dataset: Dataset) -> Dataset:
    """Return `dataset` without its held-out classes if the noise file `path` has open-set noise, and else unchanged."""
    given_labels, true_labels = read_listed_labels(path, dataset)
    if true_labels is None or NO_CLASS not in true_labels or max(given_labels) not in get_closed_set_labels(dataset):
        return dataset
    labels = tuple(given if true == NO_CLASS else true for given, true in zip(given_labels, true_labels, strict=True))
    return hold_out_classes(replace(dataset, train=Split(dataset.train.paths, labels)))


def _read_records(path: str) -> list[_NoiseRecord]:
    table = read_delimited_table(Path(path), DatasetSource(path, path_column=COLUMNS[0], label_column=COLUMNS[1]))
    columns = dict(zip(map(normalize_column_name, table.header), table.columns, strict=False))
    filepaths, given_cells, true_cells = (columns.get(normalize_column_name(name), ()) for name in COLUMNS)
    if not filepaths or not given_cells:
        raise UserError(f"{path} must list images in the columns filepath and given_label, and may add true_label.")
    rows = zip(filepaths, given_cells, true_cells or [""] * len(filepaths), strict=True)
    return [
        _NoiseRecord(cell_to_text(filepath), cell_to_text(given), cell_to_text(true), table.describe_row(index))
        for index, (filepath, given, true) in enumerate(rows)
    ]


def _get_relative_paths(dataset: Dataset) -> list[str]:
    """Return the training paths relative to `dataset.image_root` and with slashes, as they are on every machine."""
    root = os.path.join(dataset.image_root, "")

    def make_relative(path: str) -> str:
        if path.startswith(root) or not os.path.isabs(path):  # An embedded image's name is not an absolute path.
            return path.removeprefix(root)
        return os.path.relpath(path, root)

    return [make_relative(path).replace("\\", "/") for path in dataset.train.paths]


def _match_path_suffix(filepath: str, relative_paths: Container[str]) -> str | None:
    """Return the longest suffix of `filepath` in `relative_paths`, so that another machine's absolute paths match."""
    parts = filepath.replace("\\", "/").split("/")
    is_anchored = not parts[0] or parts[0] == "." or parts[0].endswith(":")
    suffixes = ("/".join(parts[start:]) for start in range(len(parts) if is_anchored else 1))
    return next((suffix for suffix in suffixes if suffix in relative_paths), None)


def _make_unique_names(class_names: Sequence[str]) -> list[str]:
    """Return `class_names` with the index appended to each duplicate name. ImageNet has duplicate class names."""
    counts = Counter(class_names)
    return [name if counts[name] == 1 else f"{name} #{label}" for label, name in enumerate(class_names)]
