"""Write a corrected label file in the format that it was read from."""

import os
from collections.abc import Mapping
from pathlib import Path

from noisyprompt._internal.files import FORMULA_PREFIXES
from noisyprompt.readers.cells import cell_to_text
from noisyprompt.readers.label_file import ParsedLabelTable
from noisyprompt.review.writers import arrow, delimited, json_file, workbook
from noisyprompt.review.writers.edits import TableEdits


def edit_label_file(parsed_table: ParsedLabelTable, edits: TableEdits, path: Path, messages: list[str]) -> None:
    """Write the file of `parsed_table` with `edits` to `path`, and append messages for the user to `messages`."""
    table, can_store_reviews = parsed_table.table, True
    if table.json_format:
        can_store_reviews = json_file.can_store_reviews(table)
        json_file.edit_json_file(parsed_table, edits, path)
    elif table.separator:
        can_store_reviews = delimited.can_add_columns(table)
        delimited.edit_delimited_file(table, edits, path)
    elif table.sheet_name:
        can_store_reviews = any(table.header)
        workbook.edit_workbook(parsed_table, edits, path, messages)
    elif table.name.lower().endswith(".arrow"):
        arrow.edit_arrow_file(table, edits, path)
    else:
        arrow.edit_parquet_file(table, edits, path)
    if edits.reviews and not can_store_reviews:
        messages.append(
            f"The format of {os.path.basename(table.name)} has no place for `confirmed` and `original_label`. To keep "
            "them, write another format, or give --decisions to the next audit."
        )


def make_relative_path(path: str | Path, directory: Path) -> str:
    """Return `path` relative to `directory`, in a form that a spreadsheet does not parse as a formula."""
    try:
        relative_path = Path(os.path.relpath(path, directory)).as_posix()
    except ValueError:  # On another drive.
        return str(path)
    return f"./{relative_path}" if relative_path.startswith(FORMULA_PREFIXES) else relative_path


def rewrite_paths(
    parsed_table: ParsedLabelTable, edits: TableEdits, directory: Path, new_paths: Mapping[str, str | Path]
) -> bool:
    """Add to `edits` the relative paths that change when `parsed_table` is in `directory` and images at `new_paths`.

    Returns False if some cells are ids, URLs or names that the reader searched for. Such cells are left unchanged.
    """
    table, roles, records = parsed_table
    has_only_paths = True
    for row, (cell, record) in enumerate(zip(table.columns[roles.path], records, strict=False)):
        text = cell_to_text(cell.get("path") if isinstance(cell, dict) else cell)
        new_path = str(new_paths.get(record.path, record.path))
        if os.path.normpath(os.path.join(directory, text)) == new_path:
            continue
        if text and os.path.normpath(os.path.join(table.base_directory, text)) == record.path:
            text = make_relative_path(new_path, directory)
            edits.cells.setdefault(roles.path, {})[row] = cell | {"path": text} if isinstance(cell, dict) else text
        elif not record.path.startswith(f"{table.name}#"):
            has_only_paths = False
    return has_only_paths
