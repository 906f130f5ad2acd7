"""A column-oriented table of labels, independent of its file format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError

MAX_FILE_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_CELLS = 200_000_000

type JsonPath = tuple[str | int, ...]


class MissingLabelsError(UserError):
    """The file does not map images to labels."""


@dataclass
class LabelTable:
    """The cells of a label file or an in-memory table, with the formatting details needed to write it back."""

    # The absolute path of the file, or a display name for an in-memory table.
    name: str
    # The column names, which are empty strings if the file has no header.
    header: list[str]
    columns: list[Sequence[Any]]
    # The directory that relative image paths are resolved against.
    base_directory: Path
    # Each row's line in the file. If empty, messages give row numbers instead.
    line_numbers: Sequence[int] = ()
    # By column index: the class names that the column's integers index.
    class_names: dict[int, Sequence[str]] = field(default_factory=dict)
    # By index of a column of embedded images: a function that yields each row's bytes, or else its path.
    image_loaders: dict[int, Callable[[], Iterable[bytes | str | None]]] = field(default_factory=dict)
    # False if the columns were derived from a nested export, which cannot be written back from them.
    has_source_columns: bool = True
    # The rows above the header of a text file or a worksheet.
    title_rows: Sequence[Sequence[Any]] = ()
    # Empty unless the table was read from a delimited text file.
    separator: str = ""
    # "utf-8-sig" if the file has a byte-order mark, which spreadsheet programs need to detect UTF-8.
    encoding: str = "utf-8"
    # The 1-based line or sheet row of the header, or 0.
    header_line_number: int = 0
    # The worksheet that holds the table.
    sheet_name: str = ""
    # The structure of a JSON file: "records", "rows", "mapping", or a tool's export: "label_studio", "fiftyone",
    # "fiftyone_samples", "sagemaker" or "vertex".
    json_format: str = ""
    # For each row of a JSON file, the indices and keys from the file's list of top-level values to the row's item.
    json_paths: Sequence[JsonPath] = ()
    # In a nested export, the field or <Choices> tag that has the labels, and all candidate fields.
    label_field: str = ""
    label_field_choices: Sequence[str] = ()
    # The fields of a nested export that have no column, and messages on what its parser assumed.
    ignored_fields: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def describe_row(self, row_index: int) -> str:
        """Return the location of the row `row_index`, to begin an error message: `Line 3 of labels.csv`."""
        if self.line_numbers:
            return f"Line {self.line_numbers[row_index]} of {self.name}"
        return f"Row {row_index + 1} of {self.name}"


def check_table_size(name: str | Path, row_count: int, column_count: int) -> None:
    """Raise `UserError` if the table `name`, of `row_count` by `column_count` cells, exceeds the limits."""
    if row_count > MAX_ROWS or row_count * column_count > MAX_CELLS:
        raise UserError(f"{name} exceeds the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Use a subset of it.")


def check_line_count(file: Path, *, prefix: bytes = b"", extra_line_count: int = 0) -> None:
    """Raise `UserError` if `file` has too many rows, without the gigabytes that parsing them would take.

    The rows are the non-blank lines that begin with `prefix`, less `extra_line_count`.
    """
    check_file_size(file, byte_count := file.stat().st_size)
    if byte_count > MAX_ROWS:
        with file.open("rb") as stream:
            line_count = sum(line.startswith(prefix) and not line.isspace() for line in stream)
        check_table_size(file, line_count - extra_line_count, 1)


def check_file_size(file: Path, byte_count: int) -> None:
    """Raise `UserError` if `byte_count`, the uncompressed size of `file`, exceeds the limit."""
    if byte_count > MAX_FILE_BYTES:
        raise UserError(f"{file} exceeds the limit of {MAX_FILE_BYTES // 10**6} MB for a label file. Split it.")


def transpose_rows(rows: Sequence[Sequence[Any]], column_count: int) -> list[Sequence[Any]]:
    """Return the first `column_count` columns of `rows`, padding short rows with empty strings."""
    columns: list[Sequence[Any]] = list(zip_longest(*(row[:column_count] for row in rows), fillvalue=""))
    return columns + [("",) * len(rows)] * (column_count - len(columns))


def build_table_from_mappings(name: str, rows: Sequence[Mapping[Any, Any]], base_directory: Path) -> LabelTable:
    """Return the table `name`, with a column for each key in any of `rows` and paths relative to `base_directory`."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    check_table_size(name, len(rows), len(keys))
    return LabelTable(
        name, [str(key) for key in keys], [[row.get(key) for row in rows] for key in keys], base_directory
    )
