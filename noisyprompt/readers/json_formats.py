"""JSON label files: arrays of objects, JSON Lines, and the exports of labelling tools."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.delimited import read_utf8_text
from noisyprompt.readers.header_detection import build_table_from_lines
from noisyprompt.readers.records import is_image_name
from noisyprompt.readers.table import (
    JsonPath,
    LabelTable,
    MissingLabelsError,
    build_table_from_mappings,
    check_line_count,
)
from noisyprompt.readers.tool_exports import REVIEW_COLUMNS, REVIEW_KEY, get_review_cells, parse_tool_export

NON_WHITESPACE_PATTERN = re.compile(r"\S")
JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson", ".manifest")


def read_json_table(file: Path, source: DatasetSource) -> LabelTable:
    """Return the table in `file`, detecting the format from its structure. `source` may name the columns."""
    values = _read_json_values(file)
    is_json_lines = file.suffix.lower() in JSON_LINES_EXTENSIONS
    is_single_document = len(values) == 1 and (isinstance(values[0], list) or not is_json_lines)
    content = values[0] if is_single_document else values
    content_path: JsonPath = (0,) if is_single_document else ()
    if isinstance(content, dict):
        if isinstance(content.get("labels"), dict):
            return _parse_fiftyone_export(file, content)
        if any(map(is_image_name, content)):
            table = _build_two_column_table(file, content, file.parent)
            return replace(table, json_format="mapping", json_paths=[(0, key) for key in content])
        if len(list_keys := [key for key, value in content.items() if isinstance(value, list)]) == 1:
            content, content_path = content[list_keys[0]], (0, list_keys[0])
    if isinstance(content, list) and content:
        if all(isinstance(item, list) for item in content):
            table = build_table_from_lines(file, enumerate(content, 1), source)
            json_paths = [(*content_path, line_number - 1) for line_number in table.line_numbers]
            return replace(table, json_format="rows", json_paths=json_paths)
        if all(isinstance(item, dict) for item in content):
            if (export := parse_tool_export(file, content, content_path, source)) is not None:
                return export
            table = build_table_from_mappings(str(file), content, file.parent)
            return replace(table, json_format="records", json_paths=[(*content_path, row) for row in range(len(table))])
    raise MissingLabelsError(
        f'{file} lists no images with labels. Give records such as {{"filepath": "a.jpg", "label": "cat"}}, or the '
        "export of a classification task from Label Studio, FiftyOne, SageMaker or Vertex AI."
    )


def _read_json_values(file: Path) -> list[Any]:
    """Return the one or more concatenated JSON values in `file`."""
    check_line_count(file, prefix=b"{")
    text, decoder = read_utf8_text(file), json.JSONDecoder(object_pairs_hook=_reject_conflicting_keys)
    values, offset = [], 0
    try:
        while match := NON_WHITESPACE_PATTERN.search(text, offset):
            value, offset = decoder.raw_decode(text, match.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON ({error}). Repair it, or export it again.") from error
    return values


def _reject_conflicting_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict. By default, `json` would silently keep the last of an image's two labels."""
    content = dict(pairs)
    for key, value in pairs if len(content) < len(pairs) else ():
        if content[key] != value:
            raise ValueError(f"the key '{key}' occurs twice in one object")
    return content


def _build_two_column_table(file: Path, label_by_path: dict[str, Any], base_directory: Path) -> LabelTable:
    paths, labels = list(label_by_path), list(label_by_path.values())
    return LabelTable(str(file), ["filepath", "label"], [paths, labels], base_directory, has_source_columns=False)


def _parse_fiftyone_export(file: Path, content: dict[str, Any]) -> LabelTable:
    """The keys of `content["labels"]` are the names of the images in `data/`, without their extensions."""
    data_directory = file.parent / "data"
    table = _build_two_column_table(file, content["labels"], data_directory if data_directory.is_dir() else file.parent)
    if classes := content.get("classes"):
        if not isinstance(classes, list) or not all(isinstance(name, str | int) for name in classes):
            raise UserError(f"The classes in {file} are not a list of names. Export it again.")
        table.class_names[1] = [str(name) for name in classes]
    if isinstance(reviews := content.get(REVIEW_KEY), dict):
        review_cells = [get_review_cells(reviews.get(name)) for name in content["labels"]]
        table.header += REVIEW_COLUMNS
        table.columns += [[cells.get(column_name) for cells in review_cells] for column_name in REVIEW_COLUMNS]
    return replace(table, json_format="fiftyone", json_paths=[(0, "labels", name) for name in content["labels"]])
