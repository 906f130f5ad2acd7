"""Edit a JSON or JSON Lines file: tables of records, and the nested exports of labelling tools."""

import json
import re
from collections.abc import Callable
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.readers.label_file import ParsedLabelTable
from noisyprompt.readers.table import JsonPath, LabelTable
from noisyprompt.readers.tool_exports import REVIEW_KEY
from noisyprompt.review.writers import tool_exports
from noisyprompt.review.writers.edits import TableEdits

# A byte-order mark counts as white space.
VALUE_START_PATTERN = re.compile(r"[^\s\ufeff]")


def can_store_reviews(table: LabelTable) -> bool:
    """Return whether the JSON file of `table` can store `confirmed` and `original_label`."""
    return table.json_format != "mapping" and any(table.header)


def edit_json_file(parsed_table: ParsedLabelTable, edits: TableEdits, path: Path) -> None:
    """Write the JSON file of `parsed_table` with `edits` to `path`. An unchanged top-level value keeps its text."""
    table = parsed_table.table
    text = Path(table.name).read_bytes().decode(errors="surrogateescape")
    values, spans, decoder, offset = [], [], json.JSONDecoder(), 0
    while match := VALUE_START_PATTERN.search(text, offset):
        value, offset = decoder.raw_decode(text, match.start())
        values.append(value)
        spans.append((match.start(), offset))

    json_paths = [*table.json_paths, *(_append_item(values, parsed_table, edits, row) for row in edits.added_rows)]
    if table.json_format in EDITORS:
        EDITORS[table.json_format](values, parsed_table, json_paths, edits)
    elif edits.added_rows:
        paths = format_truncated_list([parsed_table.records[row].path for row in edits.added_rows], 3)
        raise UserError(f"{table.name} does not list {paths}, so it cannot store their labels. Write CSV.")
    else:
        TOOL_EDITORS[table.json_format]([_get_item(values, item) for item in json_paths], parsed_table, edits)
    removed_paths = {json_paths[row] for row in edits.removed_rows}
    if table.json_format == "label_studio":  # The image is the whole task.
        removed_paths = {item[:-2] if item[-2:-1] == ("annotations",) else item for item in removed_paths}
    _remove_items(values, {item for item in removed_paths if len(item) > 1})

    parts = [text[: spans[0][0]]]
    next_starts = [*(start for start, _ in spans[1:]), len(text)]
    for index, ((start, end), next_start) in enumerate(zip(spans, next_starts, strict=True)):
        if (index,) not in removed_paths:
            is_unchanged = json.dumps(json.loads(text[start:end])) == json.dumps(values[index])
            parts += (
                text[start:end] if is_unchanged else _format_like(values[index], text[start:end]),
                text[end:next_start],
            )
    for value in values[len(spans) :]:
        parts += "" if parts[-1].endswith("\n") else "\n", _format_like(value, text[slice(*spans[0])]), "\n"
    path.write_bytes("".join(parts).encode(errors="surrogateescape"))


def _format_like(value: Any, example: str) -> str:
    """Serialize `value` with the indentation, spacing, line breaks and escaping of the JSON text `example`."""
    indent = match[1] if (match := re.search(r"\n([ \t]*)", example)) else None
    key_separator = ":" if re.match(r'[^:]*":\S', example) else ": "
    item_separator = ", " if indent is None and key_separator == ": " else ","
    is_escaped = example.isascii() and "\\u" in example
    text = json.dumps(value, indent=indent, separators=(item_separator, key_separator), ensure_ascii=is_escaped)
    return text.replace("\n", "\r\n") if "\r\n" in example else text


def _get_item(values: list[Any], json_path: JsonPath) -> Any:
    return reduce(getitem, json_path, values)  # type: ignore[arg-type]


def _append_item(values: list[Any], parsed_table: ParsedLabelTable, edits: TableEdits, row: int) -> JsonPath:
    """Add an empty item for the added `row` after the table's last one, and return its path."""
    parent_path = parsed_table.table.json_paths[-1][:-1]
    parent = _get_item(values, parent_path)
    if isinstance(parent, dict):
        parent[name := edits.cells[parsed_table.roles.path][row]] = None
        return (*parent_path, name)
    parent.append([] if parsed_table.table.json_format == "rows" else {})
    return (*parent_path, len(parent) - 1)


def _remove_items(values: list[Any], json_paths: set[JsonPath]) -> None:
    keys_by_parent: dict[JsonPath, set[str | int]] = {}
    for json_path in json_paths:
        keys_by_parent.setdefault(json_path[:-1], set()).add(json_path[-1])
    for parent_path, keys in keys_by_parent.items():
        parent = _get_item(values, parent_path)
        if isinstance(parent, list):
            parent[:] = [item for index, item in enumerate(parent) if index not in keys]
        else:
            for key in keys:
                del parent[key]


def _edit_records(
    values: list[Any], parsed_table: ParsedLabelTable, json_paths: list[JsonPath], edits: TableEdits
) -> None:
    for row, json_path in enumerate(json_paths):
        record = _get_item(values, json_path)
        record |= {parsed_table.table.header[column]: value for column, value in edits.get_row(row).items()}
        record |= {name: cells[row] for name, cells in edits.added_columns.items()}


def _edit_rows(
    values: list[Any], parsed_table: ParsedLabelTable, json_paths: list[JsonPath], edits: TableEdits
) -> None:
    table = parsed_table.table
    column_count, added_columns = len(table.header), edits.added_columns if can_store_reviews(table) else {}
    if added_columns:
        _get_item(values, json_paths[0][:-1])[table.header_line_number - 1][column_count:column_count] = added_columns
    for row, json_path in enumerate(json_paths):
        cells, new_cells = _get_item(values, json_path), edits.get_row(row)
        if new_cells or added_columns:
            cells += [None] * (column_count - len(cells))
        for column, value in new_cells.items():
            cells[column] = value
        cells[column_count:column_count] = [added_cells[row] for added_cells in added_columns.values()]


def _edit_mapping(
    values: list[Any], parsed_table: ParsedLabelTable, json_paths: list[JsonPath], edits: TableEdits
) -> None:
    """Edit an object that maps images to labels. Its second column is the label."""
    mapping = _get_item(values, json_paths[0][:-1])
    mapping |= {json_paths[row][-1]: label for row, label in edits.cells.get(1, {}).items()}
    if new_keys := {json_paths[row][-1]: key for row, key in edits.cells.get(0, {}).items()}:
        items = [(new_keys.get(key, key), label) for key, label in mapping.items()]
        mapping.clear()
        mapping.update(items)


def _edit_fiftyone(
    values: list[Any], parsed_table: ParsedLabelTable, json_paths: list[JsonPath], edits: TableEdits
) -> None:
    """Edit a FiftyOne export. The review is recorded under an extra top-level key, which FiftyOne ignores."""
    _edit_mapping(values, parsed_table, json_paths, edits)
    content = values[0]
    if class_names := edits.class_names.get(1):
        old_names = {str(name): name for name in content["classes"]}
        content["classes"] = [old_names.get(name, name) for name in class_names]
    for row, review in edits.reviews.items():
        content.setdefault(REVIEW_KEY, {})[json_paths[row][-1]] = review


# By `LabelTable.json_format`. Each takes the file's top-level values, the table, each row's path, and the edits.
EDITORS: dict[str, Callable[[list[Any], ParsedLabelTable, list[JsonPath], TableEdits], None]] = {
    "records": _edit_records,
    "rows": _edit_rows,
    "mapping": _edit_mapping,
    "fiftyone": _edit_fiftyone,
}
TOOL_EDITORS = {
    "label_studio": tool_exports.edit_label_studio_items,
    "fiftyone_samples": tool_exports.edit_fiftyone_samples,
    "sagemaker": tool_exports.edit_sagemaker_lines,
    "vertex": tool_exports.edit_vertex_lines,
}
