"""Label files that are Excel workbooks."""

import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.data.optional_dependencies import import_format_library
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.header_detection import build_table_from_lines
from noisyprompt.readers.table import LabelTable, MissingLabelsError, check_file_size

EMPTY_CELL_BLOCK = (None,) * 256


def read_workbook_table(file: Path, source: DatasetSource) -> LabelTable:
    """Return the table in the one visible sheet of `file` that lists images. `source` may name the columns."""
    openpyxl = import_format_library(file, "openpyxl")
    tables: dict[str, LabelTable] = {}
    last_error = MissingLabelsError(f"{file} has no visible sheet. Unhide the one with the labels.")
    with file.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # openpyxl warns of styles and extensions, which are not read.
        try:
            check_file_size(file, sum(member.file_size for member in zipfile.ZipFile(stream).infolist()))
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as workbook:
                for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
                    sheet.reset_dimensions()  # Some programs declare dimensions that are too small.
                    try:
                        tables[sheet.title] = build_table_from_lines(
                            file, enumerate(map(_trim_row, sheet.values), 1), source
                        )
                        tables[sheet.title].sheet_name = sheet.title
                    except MissingLabelsError as error:
                        last_error = error
        except UserError, MemoryError:
            raise
        except Exception as error:  # A corrupt workbook fails in zipfile, zlib, the XML parser or openpyxl.
            raise UserError(f"{file} cannot be read as a workbook ({error}). Save it again, or as CSV.") from error
    if len(tables) > 1:
        raise UserError(
            f"The sheets {format_truncated_list(list(tables))} of {file} each contain labels. Hide all but one."
        )
    if not tables:
        raise last_error
    return next(iter(tables.values()))


def _trim_row(cells: tuple[Any, ...]) -> tuple[Any, ...]:
    """Drop whole blocks of trailing empty `cells`. A style in the last column pads a row to 16,384 cells."""
    cell_count, block_size = len(cells), len(EMPTY_CELL_BLOCK)
    while cell_count > block_size and cells[cell_count - block_size : cell_count] == EMPTY_CELL_BLOCK:
        cell_count -= block_size
    return cells[:cell_count]
