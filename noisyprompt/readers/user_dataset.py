"""Read a user's dataset from a directory or a label file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.assemble import assemble_dataset
from noisyprompt.readers.class_directories import infer_directory_records
from noisyprompt.readers.columns import ROBOFLOW_FILE, detect_column_roles
from noisyprompt.readers.file_listing import can_be_image, list_files
from noisyprompt.readers.hugging_face import list_saved_shards, reject_multiple_configs
from noisyprompt.readers.json_formats import JSON_LINES_EXTENSIONS
from noisyprompt.readers.label_file import (
    ParsedLabelTable,
    attach_reader_settings,
    parse_label_file,
    parse_label_table,
    read_label_table,
)
from noisyprompt.readers.records import LabelRecord, ReaderContext, is_image_name, parse_split_name
from noisyprompt.readers.table import MissingLabelsError

# The label files that Hugging Face, Roboflow and FiftyOne put into a directory of images.
METADATA_FILES = frozenset({"metadata.csv", "metadata.jsonl", "metadata.parquet", ROBOFLOW_FILE, "labels.json"})
# FiftyOne's native export. Either name alone is too common to identify it.
FIFTYONE_SAMPLES_FILE, FIFTYONE_SCHEMA_FILE = "samples.json", "metadata.json"
LABEL_FILE_EXTENSIONS = (
    ".csv",
    ".tsv",
    ".txt",
    ".xlsx",
    ".xlsm",
    ".json",
    *JSON_LINES_EXTENSIONS,
    ".parquet",
    ".arrow",
)


class DatasetTables(NamedTuple):
    """A dataset, and the label files, metadata files or shards that it was read from. Class directories have none."""

    dataset: Dataset
    # The records in these tables have their final splits assigned.
    tables: list[ParsedLabelTable]
    # The tables of `DatasetSource.test_data`.
    test_tables: list[ParsedLabelTable]


def read_user_dataset(source: DatasetSource) -> Dataset:
    """Return the dataset in the directory or label file `source.name`. `source.test_data` replaces its test split."""
    return read_dataset_and_tables(source).dataset


def read_dataset_and_tables(source: DatasetSource) -> DatasetTables:
    """Return `read_user_dataset(source)` with the tables that it was read from, to write them back."""
    source, context = source._replace(images=resolve_image_directory(source.images)), ReaderContext()
    tables: list[ParsedLabelTable] = []
    test_tables: list[ParsedLabelTable] = []
    dataset = _build_dataset(source, _read_records(Path(source.name), source, context, tables), context, test_tables)
    return DatasetTables(attach_reader_settings(dataset, source, tables), tables, test_tables)


def resolve_image_directory(images: str) -> str:
    """Return the absolute path of `images`, the value of --images. An empty string stays empty."""
    if not images:
        return ""
    directory = os.path.abspath(os.path.expanduser(images))
    if not os.path.isdir(directory):
        raise UserError(
            f"--images must be the base directory of the label file's paths, but {directory} is not a directory."
        )
    return directory


def _build_dataset(
    source: DatasetSource, records: list[LabelRecord], context: ReaderContext, test_tables: list[ParsedLabelTable]
) -> Dataset:
    """Assemble the dataset from `records` and from `source.test_data`, whose tables are appended to `test_tables`."""
    path = Path(source.name)
    if source.test_data:
        test_path = Path(source.test_data)
        test_records = [
            record._replace(split="test")
            for record in _read_records(test_path, source, context, test_tables, is_test=True)
        ]
        for table in test_tables:
            table.records[:] = [record._replace(split="test") for record in table.records]
        if not any(record.label for record in test_records):
            raise UserError(
                f"{test_path} contains no labelled images to test on. Give class directories, or a label file."
            )
        records = [record for record in records if record.split != "test"] + test_records
    # Other files outside the class directories, such as archives, are excluded without being opened.
    non_images = {
        record.path
        for record in records
        if record.is_declared
        and not record.label
        and record.path not in context.embedded
        and not can_be_image(os.path.basename(record.path))
    }
    image_records = [record for record in records if record.path not in non_images]
    dataset = assemble_dataset(str(path), path if path.is_dir() else path.parent, image_records, context)
    unreadable = dataset.read_report.unreadable | dict.fromkeys(sorted(non_images), "it is not an image")
    return replace(dataset, read_report=replace(dataset.read_report, unreadable=unreadable))


def _read_records(
    path: Path, source: DatasetSource, context: ReaderContext, tables: list[ParsedLabelTable], *, is_test: bool = False
) -> list[LabelRecord]:
    """Return the records of the directory or label file `path`, and append the tables that list them to `tables`."""
    if not path.is_dir():
        tables.append(parse_label_file(path, source, context))
        return tables[-1].records

    files = list_files(path)
    metadata_files = _find_metadata_files(path, files)
    reject_multiple_configs(path, files, metadata_files)
    if metadata_files:
        directory_records = _infer_unambiguous_records(path, files, is_test)
        has_class_directories = _count_classes(directory_records) > 1
        try:
            tables += _read_metadata_tables(
                path, metadata_files, source, context, can_infer_label=not has_class_directories
            )
            records = [record for table in tables for record in table.records]
            return records + _make_unlisted_records(path, files, records, directory_records)
        except MissingLabelsError:
            if not has_class_directories:
                raise
            context.notes.append(
                f"The classes are the directory names, since {os.path.relpath(metadata_files[0], path)} has no label "
                "column. To use one of its columns, give --label-column."
            )
    records = infer_directory_records(path, files, context.notes, is_test=is_test)
    label_files = [
        file
        for file in files
        if os.path.dirname(file) == str(path)
        and file.endswith(LABEL_FILE_EXTENSIONS)
        and not os.path.basename(file).upper().startswith(("README", "LICENSE"))
    ]
    if label_files and _count_classes(records) < (1 if is_test else 2):
        raise UserError(
            f"{path} has no subdirectory for each class. "
            f"Give its label file instead: {format_truncated_list(label_files)}."
        )
    if (source.label_column or source.path_column) and not source.test_data:
        raise UserError(f"{path} is a directory of classes, which has no columns. Give the label file instead.")
    if label_files and not metadata_files:
        context.notes.append("The classes are the directory names. To use a label file there, give that file instead.")
    return records


def _find_metadata_files(directory: Path, files: list[str]) -> list[str]:
    """Return the `files`, below `directory`, that are label files or contain embedded images."""
    if shards := list_saved_shards(files):
        return shards
    if not any(map(is_image_name, files)) and (shards := [file for file in files if file.endswith(".parquet")]):
        return shards
    if (directory / FIFTYONE_SAMPLES_FILE).is_file() and (directory / FIFTYONE_SCHEMA_FILE).is_file():
        return [str(directory / FIFTYONE_SAMPLES_FILE)]
    return [file for file in files if os.path.basename(file) in METADATA_FILES]


def _count_classes(records: list[LabelRecord]) -> int:
    return len({record.label for record in records if is_image_name(record.path)} - {""})


def _infer_unambiguous_records(directory: Path, files: list[str], is_test: bool) -> list[LabelRecord]:
    """Return the records that the directory names alone imply, or [] if the layout is ambiguous."""
    try:
        return infer_directory_records(directory, files, [], is_test=is_test)
    except UserError:
        return []


def _read_metadata_tables(
    directory: Path, metadata_files: list[str], source: DatasetSource, context: ReaderContext, *, can_infer_label: bool
) -> list[ParsedLabelTable]:
    """Return the tables of `metadata_files`. Without a split column, paths below `directory` determine the splits."""
    tables = []
    for file in metadata_files:
        table = read_label_table(Path(file), source)
        roles = detect_column_roles(table, source)
        if roles.is_label_inferred and not can_infer_label:
            raise MissingLabelsError
        _, roles, file_records = parse_label_table(table, roles, source.images, context)
        if roles.split is None and (split := _find_split_in_path(directory, file)):
            file_records = [record._replace(split=split) for record in file_records]
        elif roles.split is None:
            file_records = _assign_splits_by_directory(directory, file_records)
        tables.append(ParsedLabelTable(table, roles, file_records))
    relative_paths = [os.path.relpath(file, directory) for file in metadata_files]
    files_without_split = [
        relative_path
        for relative_path, table in zip(relative_paths, tables, strict=True)
        if table.roles.split is None and not _find_split_in_path(directory, table.table.name)
    ]
    if 0 < len(files_without_split) < len(tables):
        examples = format_truncated_list(files_without_split, 3)
        context.notes.append(f"No split is named in {examples}, so those are training images.")
    context.notes.append(f"The labels are from {format_truncated_list(relative_paths, 3)}.")
    return tables


def _make_unlisted_records(
    directory: Path, files: list[str], listed_records: list[LabelRecord], directory_records: list[LabelRecord]
) -> list[LabelRecord]:
    """Return records for the images that no metadata file lists: unlabelled, unless in a listed class's directory."""
    listed_paths = {record.path for record in listed_records}
    listed_labels = {record.label for record in listed_records}
    labels = {record.path: record.label for record in directory_records if record.label in listed_labels}
    return [
        LabelRecord(file, labels.get(file, ""), _find_split_in_path(directory, os.path.dirname(file)) or "train")
        for file in files
        if file not in listed_paths and is_image_name(file)
    ]


def _find_split_in_path(directory: Path, path: str) -> str | None:
    return next(filter(None, map(parse_split_name, Path(path).relative_to(directory).parts)), None)


def _assign_splits_by_directory(directory: Path, records: list[LabelRecord]) -> list[LabelRecord]:
    """Take splits from the top-level directories, if all are splits: one file may list `train/` and `test/`."""
    top_level_names = [
        record.path.removeprefix(f"{directory}{os.sep}").rpartition(os.sep)[0].partition(os.sep)[0]
        for record in records
    ]
    splits = {name: parse_split_name(name) for name in set(top_level_names)}
    if None in splits.values() or "train" not in splits.values():
        return records
    return [
        record._replace(split=splits[name] or "train") for record, name in zip(records, top_level_names, strict=True)
    ]
