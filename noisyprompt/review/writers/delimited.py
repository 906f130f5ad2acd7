"""Edit a delimited text file cell by cell, so that every other byte stays as it is.

`csv` cannot do this: it reports neither a cell's position nor its quoting.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import escape_formula
from noisyprompt.readers.cells import cell_to_text, normalize_column_name
from noisyprompt.readers.table import LabelTable
from noisyprompt.review.writers.edits import TableEdits

LINE_BREAK_PATTERN = re.compile(r"\r\n|\r|\n")
QUOTED_CELL_PATTERN = re.compile(r' *"((?:[^"]|"")*+)"')


class _Line(NamedTuple):
    """One record of the file. A quoted cell may span several physical lines."""

    number: int
    # As written, with their quotes and spaces.
    cells: list[str]
    line_break: str


def can_add_columns(table: LabelTable) -> bool:
    """Return whether the text file of `table` has a header in which to name more columns."""
    return any(table.header) and table.separator != " "


def edit_delimited_file(table: LabelTable, edits: TableEdits, path: Path) -> None:
    """Write the text file of `table` with `edits` to `path`. Columns are added only if `can_add_columns`."""
    lines = list(_split_lines(table))
    line_break = lines[0].line_break or "\n"
    rows = {line_number: row for row, line_number in enumerate(table.line_numbers)}
    if edits.added_rows:
        lines[-1] = lines[-1]._replace(line_break=lines[-1].line_break or line_break)
        lines += [_Line(-row - 1, [""], line_break) for row in edits.added_rows]
        rows |= {-row - 1: row for row in edits.added_rows}
    added_columns = edits.added_columns if can_add_columns(table) else {}
    column_count, header = len(table.header), list(map(normalize_column_name, table.header))
    # A value that the file has without the apostrophe, such as the class `-x`, is written the same way.
    verbatim_values = {cell for column in edits.cells for cell in table.columns[column]}

    def format_cell(value: Any, old_cell: str) -> str:
        text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
        text = text if text in verbatim_values else str(escape_formula(text))
        if QUOTED_CELL_PATTERN.fullmatch(old_cell) or any(character in text for character in f'{table.separator}"\r\n'):
            text = '"' + text.replace('"', '""') + '"'
        return old_cell[: len(old_cell) - len(old_cell.lstrip(" "))] + text

    with path.open("w", encoding=table.encoding, errors="surrogateescape", newline="") as file:
        for line_number, cells, line_break in lines:
            added_values = []
            if (row := rows.get(line_number)) is None:
                if list(map(normalize_column_name, cells[:column_count])) == header:  # A header may be repeated.
                    added_values = list(added_columns)
            elif row in edits.removed_rows:
                continue
            elif table.separator == " ":
                cells[0] = _edit_list_line(table, row, cells[0], edits.get_row(row))
            else:
                added_values = [values[row] for values in added_columns.values()]
                for column, value in edits.get_row(row).items():
                    cells += [""] * (column_count - len(cells))
                    cells[column] = format_cell(value, cells[column])
            if added_values:
                cells += [""] * (column_count - len(cells))
                cells[column_count:column_count] = [format_cell(value, cells[0]) for value in added_values]
            file.write(table.separator.join(cells) + line_break)


def read_exact_columns(table: LabelTable) -> list[list[str]]:
    """Return the columns of the text file of `table`, with the spaces and quotes that its reader drops."""

    def unquote(cell: str) -> str:
        return match[1].replace('""', '"') if (match := QUOTED_CELL_PATTERN.fullmatch(cell)) else cell

    line_numbers = set(table.line_numbers)
    rows = [line.cells for line in _split_lines(table) if line.number in line_numbers]
    return [[unquote(row[column]) if column < len(row) else "" for row in rows] for column in range(len(table.header))]


def _split_lines(table: LabelTable) -> Iterator[_Line]:
    """Split the file of `table` where `csv.reader` with `skipinitialspace` does. A list's line is one cell."""
    text = Path(table.name).read_bytes().decode(table.encoding, errors="surrogateescape")
    cell_pattern = re.compile(
        r"[^\r\n]*" if table.separator == " " else rf' *(?:"(?:[^"]|"")*+")?[^{re.escape(table.separator)}\r\n]*'
    )
    offset, line_number = 0, 1
    while offset < len(text):
        start, cells = offset, []
        while match := cell_pattern.match(text, offset):
            cells.append(match[0])
            offset = match.end()
            if not text.startswith(table.separator, offset):
                break
            offset += 1
        line_break = match[0] if (match := LINE_BREAK_PATTERN.match(text, offset)) else ""
        offset += len(line_break)
        yield _Line(line_number, cells, line_break)
        line_number += len(LINE_BREAK_PATTERN.findall(text, start, offset))


def _edit_list_line(table: LabelTable, row: int, line: str, new_cells: Mapping[int, Any]) -> str:
    """Return `line`, which is `row` of the space-separated `table`, with `new_cells`."""
    offset = 0
    for column in range(max(new_cells, default=-1) + 1):
        if old_text := table.columns[column][row]:
            offset = line.index(old_text, offset)
        else:
            line = line.rstrip() + " "
            offset = len(line)
        text = cell_to_text(new_cells[column]) if column in new_cells else old_text
        # Only the text after an image's name can contain spaces.
        if text != old_text and " " in text and (len(table.header) > 2 or table.columns[0][row].isdecimal()):
            raise UserError(f"The space-separated list {table.name} cannot store '{text}'. Write CSV.")
        line = line[:offset] + text + line[offset + len(old_text) :]
        offset += len(text)
    return line
