"""Write a table in a format other than its source's. A value that the format cannot store is an error."""

import csv
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from itertools import batched
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import FORMULA_PREFIXES, escape_formula
from noisyprompt.data.optional_dependencies import import_format_library
from noisyprompt.readers.arrow import IMAGES_PER_BATCH, open_parquet
from noisyprompt.readers.cells import cell_to_text, parse_label
from noisyprompt.readers.columns import CONFIRMED_COLUMN, ORIGINAL_LABEL_COLUMN
from noisyprompt.readers.label_file import ParsedLabelTable
from noisyprompt.readers.records import LabelRecord
from noisyprompt.review.writers.arrow import get_range_index, read_skipped_columns
from noisyprompt.review.writers.delimited import read_exact_columns
from noisyprompt.review.writers.edits import TableEdits
from noisyprompt.review.writers.workbook import set_cell_value

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
TABLE_EXTENSIONS = (*SEPARATORS, ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
# Excel's limits. It stores every number as a float, and shows 15 digits.
MAX_SHEET_ROWS, MAX_CELL_CHARACTERS, MAX_SHEET_INTEGER = 2**20, 32_767, 10**15 - 1
INVALID_XML_PATTERN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f]")
NUMBER_PATTERN = re.compile(r"[-+][\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


@dataclass
class Column:
    """One column of a table to write."""

    name: str
    cells: Sequence[Any]
    # The cells are from a text file, so another text file holds them as they are.
    is_from_text: bool = False
    # The cells are paths or labels, which the readers unescape, so a text file can store them with an apostrophe.
    is_escapable: bool = False
    # Yields the bytes of each row's image, for Parquet. `cells` then has the image names.
    load_images: Callable[[], Iterable[bytes | str | None]] | None = field(default=None, repr=False)


class UnsupportedValueError(UserError):
    """The output's format cannot store a column's value."""


def build_standard_columns(records: Sequence[LabelRecord], path_column: str) -> list[Column]:
    """Return the columns of a table that reads back as `records`, with their paths in `path_column`."""
    fields = {path_column: "path", "label": "label", "split": "split"}
    fields |= {CONFIRMED_COLUMN: "confirmed", ORIGINAL_LABEL_COLUMN: "original_label"}
    if any(record.annotator for record in records):
        fields["annotator"] = "annotator"
    return [
        Column(name, [getattr(record, key) for record in records], is_escapable=True) for name, key in fields.items()
    ]


def build_source_columns(parsed_table: ParsedLabelTable, edits: TableEdits) -> list[Column]:
    """Return the columns of `parsed_table` with `edits`: the table's own in order, and then the added ones."""
    table, roles, _ = parsed_table
    source_columns, added_columns = list(table.columns), dict(edits.added_columns)
    if table.separator not in ("", " "):
        source_columns[:] = read_exact_columns(table)
    elif table.name.lower().endswith((".parquet", ".arrow")):
        skipped = [column for column, cells in enumerate(table.columns) if all(cell is None for cell in cells)]
        for column, cells in read_skipped_columns(table, set(skipped) - {roles.path}).items():
            source_columns[column] = cells
        if table.name.lower().endswith(".parquet"):
            with open_parquet(Path(table.name)) as parquet_file:
                if index := get_range_index(parquet_file.schema_arrow):
                    added_columns[index[0] or "index"] = index[1]
    else:
        for column in table.image_loaders.keys() - {roles.path}:
            source_columns[column] = list(table.image_loaders[column]())
    default_names = {roles.path: "filepath", roles.label: "label", roles.split: "split"}
    columns = []
    for column, name in enumerate(table.header):
        new_cells = edits.cells.get(column, {})
        cells = [new_cells.get(row, cell) for row, cell in enumerate(source_columns[column])]
        if class_names := edits.class_names.get(column, table.class_names.get(column)):
            cells = [parse_label(cell, class_names) for cell in cells]  # The class list is not converted.
        name = name if any(table.header) else default_names.get(column, f"column {column + 1}")
        is_escapable = column in (roles.path, roles.label, roles.original_label)
        is_from_text = bool(table.separator) and not is_escapable
        columns.append(Column(name, list(edits.filter_rows(cells)), is_from_text, is_escapable))
    if load_images := table.image_loaders.get(roles.path):
        columns[roles.path].load_images = lambda: edits.filter_rows(load_images())
    added = (Column(name, list(edits.filter_rows(cells)), is_escapable=True) for name, cells in added_columns.items())
    return [*columns, *added]


def write_columns(columns: Sequence[Column], path: Path, output: Path) -> None:
    """Write `columns` to the temporary `path`, in the format that the extension of `output` names."""
    extension = output.suffix.lower()
    if extension == ".parquet":
        _write_parquet(columns, path, output)
    elif extension == ".xlsx":
        _write_workbook(columns, path, output)
    elif extension in SEPARATORS:
        rows = _convert_rows(columns, _convert_to_text, output, with_header=True)
        with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            csv.writer(file, delimiter=SEPARATORS[extension], lineterminator="\n").writerows(rows)
    else:
        keys = _get_distinct_names(columns)
        rows = _convert_rows(columns, lambda cell, _: _convert_to_json(cell), output)
        lines = [json.dumps(dict(zip(keys, row, strict=True)), ensure_ascii=False) for row in rows]
        text = "[\n" + ",\n".join(lines) + "\n]\n" if extension == ".json" else "\n".join(lines) + "\n"
        path.write_text(text, "utf-8")


def _convert_rows(
    columns: Sequence[Column], convert: Callable[[Any, Column], Any], output: Path, *, with_header: bool = False
) -> Iterator[tuple[Any, ...]]:
    """Return the rows of `columns` after `convert`, which raises `ValueError` for a cell that `output` cannot store."""
    converted_columns = []
    for column in columns:
        try:
            converted_columns.append([convert(cell, column) for cell in [column.name] * with_header + [*column.cells]])
        except ValueError as error:
            reason = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
            raise _make_unsupported_value_error(output, column, reason) from None
    return zip(*converted_columns, strict=True)


def _make_unsupported_value_error(output: Path, column: Column, reason: object) -> UnsupportedValueError:
    return UnsupportedValueError(
        f"{output} cannot store the column '{column.name}': {reason}. Write the format of the input instead."
    )


def _get_distinct_names(columns: Sequence[Column]) -> list[str]:
    """Return a distinct name for each of `columns`, as JSON and Parquet require."""
    first_indices = {column.name: index for index, column in reversed(list(enumerate(columns)))}
    return [
        column.name if column.name and first_indices[column.name] == index else f"column {index + 1}"
        for index, column in enumerate(columns)
    ]


def _convert_to_json(cell: Any) -> Any:
    match cell.tolist() if hasattr(cell, "tolist") else cell:
        case str(text):
            return text.encode().decode()
        case float(number) if math.isinf(number):
            raise ValueError(f"it has the value {number}")
        case float(number):
            return None if math.isnan(number) else number
        case (int() | None) as value:
            return value
        case list(items) | tuple(items):
            return list(map(_convert_to_json, items))
        case dict(items):
            return {_convert_to_json(str(key)): _convert_to_json(value) for key, value in items.items()}
        case bytes():
            raise ValueError("it is binary")
        case date() | time():
            return cell.isoformat()
    return str(cell)


def _convert_to_text(cell: Any, column: Column) -> Any:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return "" if math.isnan(cell) else cell
    if not isinstance(cell, str):
        value = _convert_to_json(cell)
        return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
    if column.is_from_text or not cell.startswith(FORMULA_PREFIXES) or NUMBER_PATTERN.fullmatch(cell):
        return cell
    if column.is_escapable:
        return escape_formula(cell)
    raise ValueError(f"a spreadsheet would evaluate {cell[:40]!r} as a formula")


def _convert_to_sheet_value(cell: Any, _column: Column) -> Any:
    if isinstance(cell, date | time) and not getattr(cell, "tzinfo", None):
        return cell
    value = float(cell) if isinstance(cell, Decimal) and Decimal(repr(float(cell))) == cell else _convert_to_json(cell)
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, int) and abs(value) > MAX_SHEET_INTEGER:
        raise ValueError(f"Excel would round {value} to 15 digits")
    if isinstance(value, str) and (len(value) > MAX_CELL_CHARACTERS or INVALID_XML_PATTERN.search(value)):
        raise ValueError(f"{value[:40]!r} has control characters, or over {MAX_CELL_CHARACTERS:,} characters")
    return value


def _write_workbook(columns: Sequence[Column], path: Path, output: Path) -> None:
    openpyxl = import_format_library(output, "openpyxl")
    if len(columns[0].cells) >= MAX_SHEET_ROWS:
        raise UnsupportedValueError(f"{output} cannot store more than {MAX_SHEET_ROWS:,} rows. Write CSV.")
    rows = _convert_rows(columns, _convert_to_sheet_value, output, with_header=True)
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in rows:
        cells = [openpyxl.cell.WriteOnlyCell(sheet) for _ in row]
        for cell, value in zip(cells, row, strict=True):
            set_cell_value(cell, value)
        sheet.append(cells)
    workbook.save(path)


def _write_parquet(columns: Sequence[Column], path: Path, output: Path) -> None:
    pyarrow, parquet = import_format_library(output, "pyarrow"), import_format_library(output, "pyarrow.parquet")

    def make_array(column: Column) -> Any:
        cells = [os.fspath(cell) if isinstance(cell, os.PathLike) else cell for cell in column.cells]
        if column.is_from_text or (column.is_escapable and len(set(map(type, cells)) - {type(None)}) > 1):
            cells = [cell if isinstance(cell, str) else cell_to_text(cell) for cell in cells]
        elif not all(isinstance(cell, str | None) for cell in cells):  # The reader pads short rows with "".
            cells = [None if isinstance(cell, str) and not cell else cell for cell in cells]
        try:
            return pyarrow.array(cells)
        except (pyarrow.ArrowException, UnicodeError, OverflowError) as error:
            reason = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
            raise _make_unsupported_value_error(output, column, reason) from error

    names = _get_distinct_names(columns)
    data = pyarrow.Table.from_arrays(list(map(make_array, columns)), names)
    image_loaders = [(index, column.load_images) for index, column in enumerate(columns) if column.load_images]
    if not image_loaders:
        parquet.write_table(data, path)
        return
    ((index, load_images),) = image_loaders
    # As Hugging Face stores images.
    image_field = pyarrow.field(names[index], pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()}))
    with parquet.ParquetWriter(path, data.schema.set(index, image_field)) as writer:
        for batch_index, images in enumerate(batched(load_images(), IMAGES_PER_BATCH, strict=False)):
            cells = [{"bytes" if isinstance(image, bytes) else "path": image} for image in images]
            rows = data.slice(batch_index * IMAGES_PER_BATCH, IMAGES_PER_BATCH)
            writer.write_table(rows.set_column(index, image_field, pyarrow.array(cells, image_field.type)))
