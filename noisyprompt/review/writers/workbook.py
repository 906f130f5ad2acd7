"""Edit an Excel workbook with openpyxl, which keeps its other sheets, formats, links and macros."""

import io
import re
import warnings
import zipfile
from collections.abc import Mapping
from copy import copy
from datetime import date, time, timedelta
from itertools import accumulate
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.readers.cells import normalize_column_name
from noisyprompt.readers.label_file import ParsedLabelTable
from noisyprompt.review.writers.edits import TableEdits

# Directories of a workbook's archive whose content openpyxl drops without a warning.
UNSUPPORTED_PARTS = {
    "xl/slicers/": "slicers",
    "xl/threadedComments/": "threaded comments",
    "xl/richData/": "pictures in cells",
    "xl/embeddings/": "embedded objects",
}
# A formula's cell as openpyxl writes it: its coordinate, its other attributes, and the formula.
FORMULA_CELL_PATTERN = re.compile(r'<c r="([A-Z]+[0-9]+)"([^>]*)>(<f[^>]*/>|<f[^>]*>[^<]*</f>)<v(?: ?/>|></v>)</c>')


def edit_workbook(parsed_table: ParsedLabelTable, edits: TableEdits, path: Path, messages: list[str]) -> None:
    """Write the workbook of `parsed_table` with `edits` to `path`, and append messages for the user to `messages`."""
    table, roles, _ = parsed_table
    workbook = _load_workbook(Path(table.name))
    sheet = workbook[table.sheet_name]
    results = _read_formula_results(workbook, Path(table.name))
    for column, cells in edits.cells.items():
        for row, value in cells.items():
            cell = sheet.cell(table.line_numbers[row], column + 1)
            if cell.data_type == "f" and column not in (roles.label, roles.path, *roles.one_hot):
                results[sheet.title][cell.coordinate] = value  # The formula derives this value from the label.
            else:
                set_cell_value(cell, value)
    if edits.added_columns and any(table.header):
        _add_columns(sheet, parsed_table, edits)
    if removed_lines := {table.line_numbers[row] for row in edits.removed_rows}:
        if _has_cell_references(workbook, sheet, results, min(removed_lines)):
            _clear_rows(sheet, removed_lines)
            messages.append("The rows of removed images are empty, not deleted, since the workbook refers to cells.")
        else:
            _delete_rows(sheet, removed_lines)
    workbook.save(stream := io.BytesIO())
    if workbook.vba_archive:
        workbook.vba_archive.close()
    _write_with_formula_results(stream, {sheet.path[1:]: results[sheet.title] for sheet in workbook.worksheets}, path)


def set_cell_value(cell: Any, value: Any) -> None:
    """Store `value` in the openpyxl `cell`. A string stays text, even if it looks like a formula."""
    cell.value = None if value == "" else value
    if isinstance(cell.value, str):
        cell.data_type = "s"


def _load_workbook(file: Path) -> Any:
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        lost = {part for prefix, part in UNSUPPORTED_PARTS.items() if any(name.startswith(prefix) for name in names)}
        drawings = (archive.read(name) for name in names if re.fullmatch(r"xl/drawings/\w+\.xml", name))
        lost |= {"shapes" for drawing in drawings if re.search(rb"<(\w+:)?sp[ >]", drawing)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        workbook = openpyxl.load_workbook(file, keep_vba=file.suffix.lower() == ".xlsm", rich_text=True)
    lost |= {match[1] for warning in caught if (match := re.match("(.*) is not supported", str(warning.message)))}
    if lost:
        raise UserError(
            f"A copy of {file} would lose its {format_truncated_list(sorted(lost))}, which openpyxl cannot write. "
            "Write CSV, and paste its columns into the workbook."
        )
    return workbook


def _read_formula_results(workbook: Any, file: Path) -> dict[str, dict[str, Any]]:
    """Return the stored result of each formula of `workbook`, loaded from `file`, by sheet title and coordinate."""
    import openpyxl

    # `iter_rows` would create every empty cell of the used range.
    formulas = {
        sheet.title: [cell.coordinate for cell in sheet._cells.values() if cell.data_type == "f"]
        for sheet in workbook.worksheets
    }
    values = openpyxl.load_workbook(file, data_only=True) if any(formulas.values()) else workbook
    return {title: {key: values[title][key].value for key in coordinates} for title, coordinates in formulas.items()}


def _write_with_formula_results(stream: io.BytesIO, results: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """Copy the workbook `stream` to `path` with the `results` of its formulas, by sheet file and coordinate.

    openpyxl saves a formula without its result, which every program but a spreadsheet then reads as an empty cell.
    """
    from openpyxl.utils.datetime import to_excel

    def insert_result(match: re.Match[str]) -> str:
        if (value := results[member.filename].get(match[1])) is None:
            return match[0]
        cell_type = "b" if isinstance(value, bool) else "str" if isinstance(value, str) else "n"
        value = to_excel(value) if isinstance(value, date | time | timedelta) else value
        text = escape(str(int(value) if isinstance(value, bool) else value))
        return f'<c r="{match[1]}"{match[2]} t="{cell_type}">{match[3]}<v>{text}</v></c>'

    with zipfile.ZipFile(stream) as source, zipfile.ZipFile(path, "w") as destination:
        for member in source.infolist():
            content = source.read(member)
            if results.get(member.filename):
                content = FORMULA_CELL_PATTERN.sub(insert_result, content.decode()).encode()
            destination.writestr(member, content)


def _add_columns(sheet: Any, parsed_table: ParsedLabelTable, edits: TableEdits) -> None:
    table, _, _ = parsed_table
    column_count, header = len(table.header), list(map(normalize_column_name, table.header))
    other_lines = sorted({line for line, _ in sheet._cells} - set(table.line_numbers))
    header_lines = [
        line
        for line in other_lines
        if line == table.header_line_number
        or [normalize_column_name(sheet.cell(line, column + 1).value) for column in range(column_count)] == header
    ]
    for column, (name, values) in enumerate(edits.added_columns.items(), start=column_count + 1):
        for line in header_lines:
            set_cell_value(cell := sheet.cell(line, column), name)
            cell._style = copy(sheet.cell(line, column_count)._style)
        for line, value in zip(table.line_numbers, values, strict=True):
            set_cell_value(sheet.cell(line, column), value)


def _has_cell_references(workbook: Any, sheet: Any, results: Mapping[str, Mapping[str, Any]], first_line: int) -> bool:
    """Return whether moving the rows of `sheet` from `first_line` on could change what something refers to."""
    return bool(
        any(results.values())
        or workbook.defined_names
        or workbook.chartsheets
        or any(other._charts or other._pivots for other in workbook.worksheets)
        or sheet._images
        or sheet.conditional_formatting
        or any(cell_range.max_row >= first_line for cell_range in sheet.merged_cells.ranges)
    )


def _clear_rows(sheet: Any, lines: set[int]) -> None:
    for (line, _), cell in sheet._cells.items():
        if line in lines and cell.value is not None:
            cell.hyperlink = cell.comment = cell.value = None


def _delete_rows(sheet: Any, lines: set[int]) -> None:
    """Delete the rows `lines` of `sheet`.

    `Worksheet.delete_rows` takes quadratic time, and does not move links, row heights or table ranges.
    """
    from openpyxl.worksheet.cell_range import CellRange

    deleted_counts = list(accumulate(line in lines for line in range(max(lines) + 1)))

    def get_new_line(line: int) -> int:
        return line - deleted_counts[min(line, len(deleted_counts) - 1)]

    cells = [cell for (line, _), cell in sheet._cells.items() if line not in lines]
    for cell in cells:
        cell.row = get_new_line(cell.row)
        if cell.hyperlink:
            cell.hyperlink.ref = cell.coordinate
    sheet._cells = {(cell.row, cell.column): cell for cell in cells}
    dimensions = [dimension for line, dimension in sheet.row_dimensions.items() if line not in lines]
    sheet.row_dimensions.clear()
    for dimension in dimensions:
        dimension.index = get_new_line(dimension.index)
        sheet.row_dimensions[dimension.index] = dimension
    for ranged in (sheet.auto_filter, *sheet.tables.values(), *(table.autoFilter for table in sheet.tables.values())):
        if ranged and ranged.ref:
            cell_range = CellRange(ranged.ref)
            cell_range.max_row = max(get_new_line(cell_range.max_row), cell_range.min_row)
            ranged.ref = cell_range.coord
