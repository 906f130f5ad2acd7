"""Convert a label file, or any other table, to label records."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.arrow import read_arrow_table, read_parquet_table
from noisyprompt.readers.cells import (
    FALSE_STRINGS,
    TRUE_STRINGS,
    InvalidLabelError,
    cell_to_text,
    is_true,
    make_multi_label_error,
    normalize_column_name,
    parse_label,
    parse_tags,
)
from noisyprompt.readers.columns import (
    BOOLEAN_SPLIT_COLUMNS,
    FALLBACK_ORIGINAL_LABEL_COLUMN,
    ML_USE_COLUMN_NAME,
    TAGS_COLUMN_NAME,
    ColumnRoles,
    detect_column_roles,
    detect_path_column,
)
from noisyprompt.readers.delimited import read_delimited_table
from noisyprompt.readers.json_formats import JSON_LINES_EXTENSIONS, read_json_table
from noisyprompt.readers.path_resolution import EMBEDDED_ROW_PATTERN, resolve_image_paths
from noisyprompt.readers.qualifiers import clear_denied_labels, describe_ignored_columns, reject_multi_label_rows
from noisyprompt.readers.records import (
    SPLIT_ALIASES,
    UNASSIGNED_SPLIT,
    UNLABELED_PATTERN,
    LabelRecord,
    ReaderContext,
    parse_split_name,
)
from noisyprompt.readers.review_rules import is_original_label_column
from noisyprompt.readers.table import LabelTable
from noisyprompt.readers.workbook import read_workbook_table

# Surrogates stand for bytes that were not valid UTF-8.
SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
# The null character, and the surrogates that `os.fsencode` rejects.
INVALID_PATH_PATTERN = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


class ParsedLabelTable(NamedTuple):
    """A table with its interpretation: `records[i]` is row `i`, with its image path resolved."""

    table: LabelTable
    roles: ColumnRoles
    records: list[LabelRecord]

    @property
    def label_column(self) -> str:
        """The name of the column, field or tag that has the labels. Empty for one-hot columns."""
        return self.table.label_field or ("" if self.roles.label is None else self.table.header[self.roles.label])


def attach_reader_settings(dataset: Dataset, source: DatasetSource, tables: Sequence[ParsedLabelTable]) -> Dataset:
    """Return `dataset` with the `source` and the columns of the `tables` that it was read from in its report."""
    report = replace(dataset.read_report, source=source)
    if tables:
        column_names = (*tables[0].table.header, *tables[0].table.label_field_choices)
        report = replace(report, label_column=tables[0].label_column, column_names=column_names)
    return replace(dataset, read_report=report)


def read_label_table(file: Path, source: DatasetSource) -> LabelTable:
    """Return the table in `file`, in the format that its extension names. `source` may name the columns."""
    extension = file.suffix.lower()
    if extension == ".parquet":
        return read_parquet_table(file)
    if extension == ".arrow":
        return read_arrow_table(file)
    if extension in (".xlsx", ".xlsm"):
        return read_workbook_table(file, source)
    if extension in (".json", *JSON_LINES_EXTENSIONS):
        return read_json_table(file, source)
    return read_delimited_table(file, source)


def parse_label_file(file: Path, source: DatasetSource, context: ReaderContext) -> ParsedLabelTable:
    """Read `file` with the options of `source`, adding its embedded images and notes to `context`."""
    table = read_label_table(file, source)
    return parse_label_table(table, detect_column_roles(table, source), source.images, context)


def parse_label_table(
    table: LabelTable, roles: ColumnRoles, image_directory: str, context: ReaderContext
) -> ParsedLabelTable:
    """Convert each row of `table` to a record by its columns' `roles`. No image is decoded, and no label normalized.

    `image_directory`, if not empty, is the base of relative paths. Embedded images and notes are added to `context`.
    """
    if roles.label is None:
        labels = _parse_one_hot_labels(table, roles.one_hot)
    else:
        labels = _parse_labels(table, roles.label)
        if roles.is_label_inferred and table.header[roles.label]:
            context.notes.append(f"Used the column '{table.header[roles.label]}' as the labels.")
    if roles.verdict is not None:
        labels = clear_denied_labels(table, roles.verdict, labels, context.notes)
    if roles.path in table.image_loaders and len(table.image_loaders) > 1:
        context.notes.append(f"Used the column '{table.header[roles.path]}' as the images.")
    annotators = [""] * len(table) if roles.annotator is None else _get_column_strings(table, roles.annotator)
    confirmed = repeat(False) if roles.confirmed is None else map(is_true, table.columns[roles.confirmed])
    is_declared = roles.label is None or roles.label in table.class_names
    splits = _parse_splits(table, roles.split, context.notes)
    names = _read_image_names(table, roles.path, context)
    if roles.original_label is not None and not _has_original_labels(table, roles.original_label, labels):
        roles = roles._replace(original_label=None)
    original_labels = repeat("") if roles.original_label is None else _get_column_strings(table, roles.original_label)
    records = list(map(LabelRecord, names, labels, splits, annotators, confirmed, repeat(is_declared), original_labels))

    file_rows = [row for row, name in enumerate(names) if name not in context.embedded]
    file_records = [records[row] for row in file_rows]
    paths = resolve_image_paths(file_records, table.base_directory, image_directory, table.name, context.notes)
    for row, path in zip(file_rows, paths, strict=True):
        if not path.isascii() and SURROGATE_PATTERN.search(path) and not os.path.isfile(path):
            raise _make_encoding_error(table, row)
        records[row] = LabelRecord(path, *records[row][1:])
    _load_referenced_embedded_images(paths, context)
    for values in (labels, annotators):
        if undecodable := [value for value in dict.fromkeys(values) if SURROGATE_PATTERN.search(value)]:
            raise _make_encoding_error(table, values.index(undecodable[0]))
    reject_multi_label_rows(table, roles, records)
    context.notes += table.notes + describe_ignored_columns(table, roles)
    return ParsedLabelTable(table, roles, records)


def _has_original_labels(table: LabelTable, column: int, labels: Sequence[str]) -> bool:
    """Return whether `correct` wrote `column`. A user's column may also be named `original_label`."""
    if table.header[column] == FALLBACK_ORIGINAL_LABEL_COLUMN:
        return True
    return is_original_label_column(_get_column_strings(table, column), labels)


def _make_encoding_error(table: LabelTable, row: int) -> UserError:
    return UserError(f"{table.describe_row(row)} is not UTF-8 text. Save it as CSV UTF-8.")


def _get_column_strings(table: LabelTable, column: int) -> list[str]:
    return list(map(cell_to_text, table.columns[column]))


def _read_image_names(table: LabelTable, column: int, context: ReaderContext) -> list[str]:
    """Return each row's path as written. An embedded image is added to `context` under the name `TABLE#ROW`."""
    names = []
    cells = table.image_loaders[column]() if column in table.image_loaders else table.columns[column]
    for row, cell in enumerate(cells):
        if isinstance(cell, bytes):
            context.embedded.add_image(name := f"{table.name}#{row}", cell)
        else:
            name = cell_to_text(cell.get("path") if isinstance(cell, dict) else cell)
        if not name or INVALID_PATH_PATTERN.search(name):
            raise UserError(f"{table.describe_row(row)} has no image path; add it or delete the line.")
        names.append(name)
    if len(names) != len(table):
        raise UserError(f"{table.name} has {len(names):,} images in {len(table):,} rows. Export it again.")
    return names


def _load_referenced_embedded_images(paths: Iterable[str], context: ReaderContext) -> None:
    """Add to `context` the images of each file that `paths` reference as `file.parquet#ROW`, as `issues.csv` does."""
    matches = (EMBEDDED_ROW_PATTERN.fullmatch(path) for path in paths if "#" in path and path not in context.embedded)
    for file in sorted({Path(match[1]) for match in matches if match}):
        if os.path.isfile(file):
            table = read_label_table(file, source := DatasetSource(str(file)))
            _read_image_names(table, detect_path_column(table, source), context)


def _parse_labels(table: LabelTable, column: int) -> list[str]:
    class_names = table.class_names.get(column, ())
    label_cache: dict[str, str] = {}
    labels: list[str] = []
    try:
        for cell in table.columns[column]:
            if not isinstance(cell, str):
                labels.append(parse_label(cell, class_names))
                continue
            if cell not in label_cache:
                label_cache[cell] = parse_label(cell, class_names)
            labels.append(label_cache[cell])
    except InvalidLabelError as error:
        raise UserError(f"{table.describe_row(len(labels))} {error}") from None
    except RecursionError:
        raise UserError(f"{table.describe_row(len(labels))} has nested lists as its label. Write one class.") from None
    return labels


def _parse_one_hot_labels(table: LabelTable, columns: Sequence[int]) -> list[str]:
    labels = [""] * len(table)
    for column in columns:
        class_name = table.header[column]
        for row, value in enumerate(_get_column_strings(table, column)):
            if value.casefold() in FALSE_STRINGS:
                continue
            if value.casefold() not in TRUE_STRINGS:
                raise UserError(
                    f"{table.describe_row(row)} has '{value}' in the column '{class_name}', where 0 or 1 is expected."
                )
            if labels[row]:
                raise UserError(f"{table.describe_row(row)} {make_multi_label_error([labels[row], class_name])}")
            if not UNLABELED_PATTERN.fullmatch(class_name):  # Roboflow adds a column for unlabelled images.
                labels[row] = class_name
    return labels


def _parse_splits(table: LabelTable, column: int | None, notes: list[str]) -> list[str]:
    if column is None:
        return ["train"] * len(table)
    column_name = table.header[column]
    values = _parse_labels(table, column) if column in table.class_names else _get_column_strings(table, column)
    if normalize_column_name(column_name) == TAGS_COLUMN_NAME:
        values = _get_split_tags(table, column, notes)
    # AutoML's files have no header.
    if normalize_column_name(column_name) in (ML_USE_COLUMN_NAME, TAGS_COLUMN_NAME, ""):
        values = [value or UNASSIGNED_SPLIT for value in values]
    unassigned_count = sum(value.casefold() == UNASSIGNED_SPLIT for value in values)
    known_splits = {UNASSIGNED_SPLIT: "train"}
    if boolean_splits := BOOLEAN_SPLIT_COLUMNS.get(normalize_column_name(column_name)):
        true_split, false_split = boolean_splits
        known_splits = dict.fromkeys(TRUE_STRINGS, true_split) | dict.fromkeys(FALSE_STRINGS, false_split)
    split_by_value = {}
    for value in dict.fromkeys(values):
        if (split := known_splits.get(value.casefold()) or parse_split_name(value)) is None:
            raise UserError(
                f"{table.describe_row(values.index(value))} has the unknown split '{value}' in the column "
                f"'{column_name or column + 1}'. Write train, val or test, or remove the column if it has no splits."
            )
        split_by_value[value] = split
    if normalize_column_name(column_name) != "split":
        notes.append(f"Used the column '{column_name or column + 1}' as the split.")
    if 0 < unassigned_count < len(values):
        notes.append(f"{unassigned_count:,} row(s) have no assigned split, and are training images.")
    return [split_by_value[value] for value in values]


def _get_split_tags(table: LabelTable, column: int, notes: list[str]) -> list[str]:
    """Return the split among each row's tags in `column`, or "". The other tags are reported in `notes`."""
    splits: list[str] = []
    other_tags: set[str] = set()
    for row, cell in enumerate(table.columns[column]):
        tags = set(parse_tags(cell)) - {""}
        other_tags |= tags - SPLIT_ALIASES.keys()
        if len(row_splits := sorted({SPLIT_ALIASES[tag] for tag in tags if tag in SPLIT_ALIASES})) > 1:
            raise UserError(f"{table.describe_row(row)} has the tags {' and '.join(row_splits)}. Keep one split.")
        splits += row_splits or [""]
    if other_tags:
        notes.append(f"Ignored the tags {format_truncated_list([f"'{tag}'" for tag in sorted(other_tags)], 20)}.")
    return splits
