"""The record in a decisions file of how its dataset was read. The file may be shared, so it has no absolute path."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from noisyprompt._internal.errors import UserError
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.source import DatasetSource

COLUMN_OPTIONS = ("path_column", "label_column")
# The fields of `DatasetSource` that are paths, each with the name by which the user gives it.
PATH_OPTIONS = {"images": "--images", "test_data": "its test data (--test-data for `correct`, else DATASET.TEST_DATA)"}


class ReaderSettings(NamedTuple):
    """The value of `dataset` in a decisions file."""

    # The last component of the dataset's path.
    name: str
    # The column that the labels were read from, whether requested or detected. Empty for class directories.
    label_column: str
    # The audit's options, by field of `DatasetSource`. A path is relative to the dataset's parent directory, or None.
    options: Mapping[str, str | None]

    @classmethod
    def from_dict(cls, entry: object) -> ReaderSettings:
        """Return the record in the JSON object `entry`. Raise `ValueError` if it is invalid."""
        match {"label_column": "", "options": {}} | entry if isinstance(entry, dict) else None:
            case {"name": str(name), "label_column": str(label_column), "options": dict(options)}:
                if all(value is None or (isinstance(value, str) and "\0" not in value) for value in options.values()):
                    return cls(name, label_column, options)
        raise ValueError("a field is missing or has an invalid value")


def serialize_reader_settings(dataset: Dataset) -> dict[str, Any] | None:
    """Return the JSON object of the `ReaderSettings` of `dataset`, or None if it was not read from a user's data."""
    if (source := dataset.read_report.source) is None:
        return None
    options: dict[str, str | None] = {name: value for name in COLUMN_OPTIONS if (value := getattr(source, name))}
    options |= {name: _make_shareable_path(path, source) for name in PATH_OPTIONS if (path := getattr(source, name))}
    return {"name": os.path.basename(source.name), "label_column": dataset.read_report.label_column, "options": options}


def _make_shareable_path(path: str, source: DatasetSource) -> str | None:
    """Return `path` relative to the parent of `source.name`, or None if that would disclose the machine's layout."""
    if not source.name:
        return None
    directory, absolute_path = Path(source.name).parent, Path(os.path.abspath(path))
    # The root and its children, such as /home, hold the directories of different users.
    is_sibling = len(directory.parent.parts) > 2 and absolute_path.is_relative_to(directory.parent)
    if is_sibling or (len(directory.parts) > 1 and absolute_path.is_relative_to(directory)):
        return absolute_path.relative_to(directory, walk_up=True).as_posix()
    return None


def add_recorded_options(source: DatasetSource, record: ReaderSettings | None, file: Path) -> DatasetSource:
    """Return `source` with its empty options set from `record` (read from `file`), if both name one dataset.

    Other data, such as a corrected copy, may have other columns and paths, so it gets no options.
    """
    if record is None or record.name != os.path.basename(source.name):
        return source
    options = {name: record.options.get(name) or "" for name in COLUMN_OPTIONS if not getattr(source, name)}
    for name, flag in PATH_OPTIONS.items():
        if name in record.options and not getattr(source, name):
            relative_path = record.options[name]
            options[name] = os.path.abspath(os.path.join(os.path.dirname(source.name), relative_path or ""))
            if not relative_path or not os.path.exists(options[name]):
                location = f"is not at {options[name]}" if relative_path else "it does not record"
                raise UserError(f"{file} is from an audit with {flag}, which {location}. Give it again.")
    return source._replace(**options)


def check_label_column(record: ReaderSettings | None, dataset: Dataset, file: Path) -> None:
    """Raise `UserError` if `dataset` has `record.label_column` (recorded in `file`) but used another column."""
    report = dataset.read_report
    if record and record.label_column != report.label_column and record.label_column in set(report.column_names) - {""}:
        raise UserError(
            f"{file} is a review of the column '{record.label_column}', but the labels of {dataset.name} were read "
            f"from '{report.label_column}'. Give --label-column {record.label_column}."
        )
