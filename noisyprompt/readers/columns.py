"""Detect the role of each column of a label table."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.data.images import ImageDecodeError, decode_image
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.cells import (
    FALSE_STRINGS,
    TRUE_STRINGS,
    cell_to_text,
    is_true,
    normalize_column_name,
    parse_tags,
)
from noisyprompt.readers.records import SPLIT_ALIASES, SPLIT_VALUES, is_image_name, parse_split_name
from noisyprompt.readers.table import LabelTable, MissingLabelsError

SAMPLED_ROW_COUNT = 200
SAMPLED_IMAGE_COUNT = 8
MIN_ROWS_TO_DETECT_FREE_TEXT = 50
# Normalized column names, in groups of descending priority.
PATH_COLUMN_NAMES = (
    {"filepath"},
    {"filepaths", "path", "paths", "imagepath", "imagepaths", "imgpath", "impath"},
    {"filename", "filenames", "fname", "file", "image", "images", "imagefile", "imagefilename", "imagename", "img"},
    {"sourceref"},
)
# Binary columns that hold the image itself, rather than a mask or a thumbnail.
IMAGE_BYTES_COLUMN_NAMES = {
    *("jpg", "jpeg", "png", "webp", "bytes", "content", "data", "photo", "picture"),
    *("imagebytes", "imagedata", "imgbytes", "pixelvalues"),
}
ID_COLUMN_NAMES = ({"imageid", "imgid", "imgname", "imageurl", "idcode"}, {"id"})
LABEL_COLUMN_NAMES = (
    {"label"},
    {"labels", "givenlabel", "class", "classname", "category", "target", "labelname"},
    {"choice", "classes", "categoryname", "groundtruth"},
    {"classid", "classindex", "categoryid", "labelid"},
)
SPLIT_COLUMN_NAMES = ("split", "set", "subset", "partition", "dataset", "usage", "phase", "fold")
# Vertex AI's split column, which is empty for an unassigned image, and FiftyOne's tags, which include the split.
ML_USE_COLUMN_NAME, TAGS_COLUMN_NAME = "mluse", "tags"
PRODIGY_ANSWERS = frozenset({"accept", "reject", "ignore"})
# Boolean columns, each with the split for true and the split for false.
BOOLEAN_SPLIT_COLUMNS = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("val", "train")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), ("train", "test")),
    "istest": ("test", "train"),
}
ANNOTATOR_COLUMN_NAMES = {
    stem + suffix for stem in ("annotator", "worker", "rater", "labeler") for suffix in ("", "id", "name")
}
CONFIRMED_COLUMN_NAMES = {"confirmed", "isconfirmed"}
# The column in which `correct` writes the labels before a review, and the fallback if that column name is in use.
ORIGINAL_LABEL_COLUMN, FALLBACK_ORIGINAL_LABEL_COLUMN = "original_label", "label_before_review"
# The column in which `correct` marks confirmed labels, and the fallback name.
CONFIRMED_COLUMN, FALLBACK_CONFIRMED_COLUMN = "confirmed", "label_confirmed"
# These columns cannot change the meaning of a label, so they are ignored without a note.
DESCRIPTIVE_COLUMN_NAMES = {
    *("id", "index", "unnamed0", "indexlevel0", "width", "height"),
    *("annotationid", "createdat", "updatedat", "lastmodifiedat", "leadtime"),  # From Label Studio and FiftyOne.
    *("inputhash", "taskhash", "viewid", "timestamp", "sessionid", "options", "config"),  # From Prodigy.
}
# One of these columns is used as the label column only if --label-column names it.
METADATA_COLUMN_NAMES = {
    *DESCRIPTIVE_COLUMN_NAMES - {"options", "config"},
    *("note", "notes", "comment", "comments", "remark", "remarks", "text", "caption"),
    *("fold", "kfold", "agreement", "predictedlabel", "confidence"),
}
ROBOFLOW_FILE = "_classes.csv"

# The normalized name of each column that has no role yet, by column index.
type UnassignedColumns = dict[int, str]


class ColumnRoles(NamedTuple):
    """The index of the column with each role, or None."""

    path: int
    # The labels are either in one column, or in a one-hot column for each class.
    label: int | None
    one_hot: tuple[int, ...]
    split: int | None
    annotator: int | None
    confirmed: int | None
    # Detected by name only. `parse_label_table` checks that its values are labels before a review.
    original_label: int | None
    # The label column has no known name, and was chosen by elimination.
    is_label_inferred: bool = False
    # Says whether a row's label applies: Open Images' `Confidence`, or Prodigy's `answer`.
    verdict: int | None = None

    @property
    def columns(self) -> set[int]:
        """The indices of all columns that have a role."""
        optional = self.label, self.split, self.annotator, self.confirmed, self.original_label, self.verdict
        return {self.path, *self.one_hot, *(column for column in optional if column is not None)}


def detect_column_roles(table: LabelTable, source: DatasetSource) -> ColumnRoles:
    """Return the roles of `table`'s columns: as `source` names them, else by column name, else by their values."""
    label = _find_requested_column(table, source.label_column, "--label-column")
    if label is None and table.label_field and table.label_field in table.header:
        label = table.header.index(table.label_field)
    unassigned = {column: normalize_column_name(name) for column, name in enumerate(table.header) if column != label}
    path = detect_path_column(table, source, unassigned)
    if path == label:
        raise UserError(
            f"--path-column and --label-column both name {_format_columns(table, [path])}. Name different columns."
        )
    del unassigned[path]

    def assign_column(column: int | None) -> int | None:
        if column is not None:
            del unassigned[column]
        return column

    confirmed_candidates = [
        *_filter_by_name(unassigned, {normalize_column_name(FALLBACK_CONFIRMED_COLUMN)}),
        *_filter_by_name(unassigned, CONFIRMED_COLUMN_NAMES),
    ]
    for column in confirmed_candidates:
        assign_column(column)
    confirmed = next(iter(confirmed_candidates), None)
    original_label_candidates = [
        column
        for name in (FALLBACK_ORIGINAL_LABEL_COLUMN, ORIGINAL_LABEL_COLUMN)
        for column in _filter_by_name(unassigned, {normalize_column_name(name)})
    ]
    for column in original_label_candidates:
        assign_column(column)
    # `correct` always writes both columns.
    original_label = None if confirmed is None else next(iter(original_label_candidates), None)
    # One-hot detection precedes the search by name, since a one-hot class may be named `target` or `set`.
    if label is None and _is_one_hot(table, unassigned) and _is_unambiguous_one_hot(table, unassigned):
        return ColumnRoles(path, None, tuple(unassigned), None, None, confirmed, original_label)
    annotator = assign_column(next(iter(_filter_by_name(unassigned, ANNOTATOR_COLUMN_NAMES)), None))
    if label is None:
        label = assign_column(_find_label_column_by_name(table, unassigned))
    verdict = assign_column(_detect_verdict_column(table, unassigned))
    split = assign_column(_detect_split_column(table, unassigned))
    if label is not None:
        return ColumnRoles(path, label, (), split, annotator, confirmed, original_label, verdict=verdict)

    has_header = any(table.header)
    candidates = [
        column for column, name in unassigned.items() if name not in METADATA_COLUMN_NAMES and (name or not has_header)
    ]
    if _is_one_hot(table, candidates):
        return ColumnRoles(path, None, tuple(candidates), split, annotator, confirmed, original_label, verdict=verdict)
    candidates = [column for column in candidates if any(map(cell_to_text, table.columns[column]))] or candidates
    if len(candidates) > 1:
        raise MissingLabelsError(
            f"Cannot determine which columns of {table.name} to read: the labels could be in "
            f"{_format_columns(table, candidates)}. Name one with --label-column."
        )
    if not candidates or _is_free_text(table, candidates[0]):
        raise MissingLabelsError(
            f"{table.name} has no label column, only {_format_columns(table, range(len(table.header)))}. "
            "Add a column `label`, or name one with --label-column."
        )
    return ColumnRoles(
        path, candidates[0], (), split, annotator, confirmed, original_label, is_label_inferred=True, verdict=verdict
    )


def detect_path_column(table: LabelTable, source: DatasetSource, unassigned: UnassignedColumns | None = None) -> int:
    """Return the index of `table`'s image column: the one that `source` names, or else one of `unassigned`.

    By default, all columns are unassigned.
    """
    if unassigned is None:
        unassigned = dict(enumerate(map(normalize_column_name, table.header)))
    if (column := _find_requested_column(table, source.path_column, "--path-column")) is not None:
        return column
    embedded = [column for column in unassigned if column in table.image_loaders]
    with_image_names = [column for column in unassigned if any(map(is_image_name, _sample_column(table, column)))]
    path_groups = [_filter_by_name(unassigned, names) for names in PATH_COLUMN_NAMES]
    id_groups = [_filter_by_name(unassigned, names) for names in ID_COLUMN_NAMES]
    groups = [[column for column in group if column in embedded] for group in path_groups]
    if embedded and not any(groups):
        # Another binary column may be a checksum or a mask, so files that exist take precedence.
        text_columns = next(filter(None, (*path_groups, with_image_names)), [])
        if not any(_has_existing_files(table, column, source.images) for column in text_columns):
            decodable = [column for column in embedded if _has_decodable_images(table, column)]
            groups.append([column for column in decodable if unassigned[column] in IMAGE_BYTES_COLUMN_NAMES])
            if decodable and not any(groups):
                return _require_single_column(table, sorted(decodable + text_columns), "path")
    for candidates in (*groups, *path_groups, with_image_names, *id_groups, embedded):
        if candidates:
            preferred = [column for column in candidates if column in with_image_names]
            return _require_single_column(table, preferred or candidates, "path")
    raise MissingLabelsError(
        f"Cannot determine which columns of {table.name} to read: none of {_format_columns(table, list(unassigned))} "
        "appears to contain images. Rename one to `filepath`, or name it with --path-column."
    )


def _has_existing_files(table: LabelTable, column: int, image_directory: str) -> bool:
    root = image_directory or table.base_directory
    return any(os.path.isfile(os.path.join(root, name)) for name in _sample_column(table, column))


def _has_decodable_images(table: LabelTable, column: int) -> bool:
    """Return whether one of the first non-empty cells of the embedded `column` is an image or a path."""
    for cell in islice(filter(None, table.image_loaders[column]()), SAMPLED_IMAGE_COUNT):
        with suppress(ImageDecodeError):
            if isinstance(cell, bytes):
                decode_image(cell, table.name)
            return True
    return False


def _find_requested_column(table: LabelTable, name: str, flag: str) -> int | None:
    """Return the column whose name, or else whose 1-based number, is `name`. None if `name` is empty."""
    if not name:
        return None
    normalized_name = normalize_column_name(name)
    header = list(enumerate(table.header))
    matches = (
        [column for column, column_name in header if column_name.strip() == name]
        or [column for column, column_name in header if normalize_column_name(column_name) == normalized_name != ""]
        or [column for column, _ in header if str(column + 1) == name]
    )
    if len(matches) != 1:
        raise UserError(
            f"{table.name} has {len(matches) or 'no'} columns '{name}'. Give {flag} the name or the number of one of "
            f"{_format_columns(table, range(len(table.header)), 20)}."
        )
    return matches[0]


def _find_label_column_by_name(table: LabelTable, unassigned: UnassignedColumns) -> int | None:
    groups = [_filter_by_name(unassigned, names) for names in LABEL_COLUMN_NAMES]
    if "annotationid" in unassigned.values():  # Label Studio exports the annotators' choice and any imported label.
        groups[0] += _filter_by_name(unassigned, {"choice"})
    if "answer" in unassigned.values():  # In Prodigy's choice interface, `label` is only the task's heading.
        groups.insert(0, _filter_by_name(unassigned, {"accept"}))
    groups.append([column for column in unassigned if column in table.class_names])
    return next((_require_single_column(table, group, "label") for group in groups if group), None)


def _detect_verdict_column(table: LabelTable, unassigned: UnassignedColumns) -> int | None:
    for column in _filter_by_name(unassigned, {"answer"}):
        if {cell_to_text(cell).casefold() for cell in table.columns[column]} <= PRODIGY_ANSWERS | {""}:
            return column
    # If the table has a prediction column, a confidence column describes the prediction, not the label.
    if any(name.startswith("pred") for name in unassigned.values()):
        return None
    return next(iter(_filter_by_name(unassigned, {"confidence"})), None)


def _detect_split_column(table: LabelTable, unassigned: UnassignedColumns) -> int | None:
    def get_distinct_values(column: int) -> set[str]:
        return {cell_to_text(cell).casefold() for cell in table.columns[column]}

    for name in (*SPLIT_COLUMN_NAMES, ML_USE_COLUMN_NAME):
        for column in _filter_by_name(unassigned, {name}):
            values = get_distinct_values(column)
            # Numbered partitions are detected so that they are rejected later: which one is the test split is unknown.
            is_numbered = name in ("set", "subset", "partition") and {"0", "1"} <= values <= {"0", "1", "2"}
            is_named = name in ("split", ML_USE_COLUMN_NAME)
            if is_named or is_numbered or values & SPLIT_VALUES.keys() or all(map(parse_split_name, values)):
                return column
    if boolean_columns := _filter_by_name(unassigned, BOOLEAN_SPLIT_COLUMNS):
        return boolean_columns[0]
    for column in _filter_by_name(unassigned, {TAGS_COLUMN_NAME}):
        if any(SPLIT_ALIASES.keys() & parse_tags(cell) for cell in table.columns[column]):
            return column
    for column in unassigned:
        if any(cell.casefold() in SPLIT_VALUES for cell in _sample_column(table, column)):
            splits = {SPLIT_VALUES.get(value) for value in get_distinct_values(column)}
            # Unknown values among `train` and `test` are rejected later. Ignoring them would train on test images.
            if "train" in splits and (None not in splits or not splits.isdisjoint({"val", "test"})):
                return column
    return None


def _is_one_hot(table: LabelTable, columns: Collection[int]) -> bool:
    """Return whether `columns` are two or more named boolean columns."""
    has_names = all(table.header[column].strip() for column in columns)
    cells = (cell.casefold() for column in columns for cell in _sample_column(table, column))
    return len(columns) > 1 and has_names and all(cell in TRUE_STRINGS or cell in FALSE_STRINGS for cell in cells)


def _is_unambiguous_one_hot(table: LabelTable, unassigned: UnassignedColumns) -> bool:
    """Return whether `table` is a Roboflow export, or each row is true in exactly one of the `unassigned` columns."""
    if table.name.endswith(ROBOFLOW_FILE) or "unlabeled" in unassigned.values():
        return True
    rows = zip(*(_sample_column(table, column) for column in unassigned), strict=True)
    return not _filter_by_name(unassigned, BOOLEAN_SPLIT_COLUMNS) and all(sum(map(is_true, row)) == 1 for row in rows)


def _is_free_text(table: LabelTable, column: int) -> bool:
    """Return whether all values of `column` are distinct, as captions and measurements are."""
    return (
        any(table.header)
        and len(table) >= MIN_ROWS_TO_DETECT_FREE_TEXT
        and len(set(map(cell_to_text, table.columns[column]))) == len(table)
    )


def _sample_column(table: LabelTable, column: int) -> list[str]:
    return [cell_to_text(cell) for cell in table.columns[column][:: 1 + len(table) // SAMPLED_ROW_COUNT]]


def _filter_by_name(unassigned: UnassignedColumns, names: Collection[str]) -> list[int]:
    return [column for column, name in unassigned.items() if name in names]


def _require_single_column(table: LabelTable, candidates: list[int], role: str) -> int:
    if len(candidates) > 1:
        names = f"{_format_columns(table, candidates[:-1])} and {_format_columns(table, candidates[-1:])}"
        raise UserError(
            f"In {table.name}, the columns {names} could each be the {role}. Name one with --{role}-column."
        )
    return candidates[0]


def _format_columns(table: LabelTable, columns: Sequence[int], limit: int = 8) -> str:
    names = [f"'{table.header[column]}'" if table.header[column] else f"column {column + 1}" for column in columns]
    return format_truncated_list(names, limit)
