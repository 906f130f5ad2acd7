"""Load any dataset: a benchmark of the catalog, or a user's data."""

import os
from pathlib import Path

from noisyprompt._internal.errors import UserError, make_unknown_name_error
from noisyprompt.catalog.loaders import load_benchmark
from noisyprompt.catalog.specs import CATALOG, OWN_DATA, DatasetSpec
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.records import is_image_name
from noisyprompt.readers.user_dataset import read_user_dataset
from noisyprompt.review.decisions import apply_decisions_file
from noisyprompt.review.decisions_file import read_decisions_file
from noisyprompt.review.reader_settings import add_recorded_options


def resolve_dataset_name(name: str, root: str) -> str:
    """Return the catalog's key for `name`, or the absolute path of the user's directory or label file.

    `root` is `DATASET.ROOT`. If `name` is `OwnData`, `root` is the path of the user's data.
    """
    if not name:
        raise UserError("DATASET.NAME is not set. Give --dataset-config-file, or the pair DATASET.NAME caltech101.")
    for spec in CATALOG.values():
        if name.lower() in (spec.name, spec.registry_name.lower()):
            if _is_unrelated_image_directory(name, spec, root):
                raise UserError(
                    f"'{name}' is both a built-in dataset and the directory {os.path.abspath(name)}. Write ./{name} "
                    "for the directory. For the built-in dataset, run the command from another directory."
                )
            return spec.name
    path = root if name == OWN_DATA else os.path.expanduser(name)
    if os.path.exists(path):
        return os.path.abspath(path)
    if os.sep in path or "." in path:
        raise UserError(
            f"There is no file or directory {path}. Give a directory of class directories, or a CSV file of labels."
        )
    raise make_unknown_name_error("dataset", name, [*CATALOG, "the path of a directory or CSV file"])


def _is_unrelated_image_directory(path: str, spec: DatasetSpec, root: str) -> bool:
    """Return whether `path` has images in subdirectories and does not contain the benchmark `spec` under `root`.

    An output directory that is named after the benchmark has no images, so it does not count.
    """
    if spec.directory and Path(root, spec.directory).resolve().is_relative_to(Path(path).resolve()):
        return False
    return any(is_image_name(file) for parent, _, files in os.walk(path) if parent != path for file in files)


def load_dataset(source: DatasetSource) -> Dataset:
    """Return the full dataset at `source`, with its decisions applied. `source.name` is from `resolve_dataset_name`."""
    if not source.decisions:
        return _load_unreviewed_dataset(source)
    decisions_file = read_decisions_file(Path(source.decisions))
    return apply_decisions_file(
        _load_unreviewed_dataset(add_recorded_options(source, decisions_file.reader_settings, decisions_file.path)),
        decisions_file,
    )


def _load_unreviewed_dataset(source: DatasetSource) -> Dataset:
    if source.name not in CATALOG:
        return read_user_dataset(source)
    if source.test_data:
        raise UserError(f"DATASET.TEST_DATA is for your own data; {source.name} has its own test split. Omit it.")
    if source.images or source.path_column or source.label_column:
        raise UserError(
            f"--images, --path-column and --label-column are for your own label files, not for {source.name}. "
            "Omit them."
        )
    return load_benchmark(CATALOG[source.name], Path(source.root))
