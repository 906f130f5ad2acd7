"""Parsing of single cells: strings, booleans, column names and labels."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt._internal.files import unescape_formula

TRUE_STRINGS = frozenset({"true", "yes", "y", "1", "1.0"})
FALSE_STRINGS = frozenset({"false", "no", "n", "0", "0.0", ""})
QUOTED_STRING_PATTERN = re.compile(r"'([^']*)'|\"([^\"]*)\"")


class InvalidLabelError(UserError):
    """A cell does not hold one label. The message lacks its subject: the caller prepends the row's location."""


def cell_to_text(cell: Any) -> str:
    """Return `cell` as the user typed it. A missing value becomes an empty string, and the float 1.0 becomes `1`."""
    if isinstance(cell, str):
        return unescape_formula(cell.strip())
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else str(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def is_true(cell: Any) -> bool:
    """Return whether `cell` is true, yes or 1."""
    return cell_to_text(cell).casefold() in TRUE_STRINGS


def normalize_column_name(cell: Any) -> str:
    """Return the header cell `cell` in lower case with only its letters and digits, for comparison."""
    return re.sub(r"[\W_]", "", cell_to_text(cell).casefold())


def make_multi_label_error(labels: Sequence[object]) -> InvalidLabelError:
    """Return the error for an image that has all of `labels`."""
    return InvalidLabelError(
        f"gives one image several labels ({format_truncated_list(labels)}). Multi-label data is not supported: keep "
        "one label for each image, or one column for each task and select it with --label-column."
    )


def parse_label(cell: Any, class_names: Sequence[str] = ()) -> str:
    """Return the label in `cell`, or an empty string. Exports may wrap the label in a list or an object.

    If `class_names` is not empty, an integer is an index into `class_names`, and -1 means unlabelled.
    """
    if isinstance(cell, str):
        cell = _parse_container(cell_to_text(cell))
    elif hasattr(cell, "tolist"):  # Arrays and tensors.
        cell = cell.tolist()
    if isinstance(cell, Mapping):
        # Label Studio uses "choices", and FiftyOne "label".
        if (key := next((key for key in ("choices", "label") if key in cell), None)) is None:
            raise InvalidLabelError(
                "has an object where a class is expected. Export the labels of a classification task."
            )
        return parse_label(cell[key], class_names)
    if isinstance(cell, list | tuple | set):
        # Label Studio lists a class once for each region of that class.
        if len(cell) > 1 and not (all(isinstance(item, str) for item in cell) and len(set(cell)) == 1):
            raise make_multi_label_error(list(cell))
        return parse_label(next(iter(cell), None), class_names)
    if class_names and isinstance(cell, int):
        if not -1 <= cell < len(class_names):
            raise InvalidLabelError(
                f"has the label {cell}, but its class list has {len(class_names)} entries. Export it again."
            )
        return "" if cell == -1 else class_names[cell]
    label = cell_to_text(cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else cell)
    if "\n" in label:
        raise InvalidLabelError("has a label that spans several lines; close its quote.")
    return label


def parse_tags(cell: Any) -> list[str]:
    """Return the case-folded tags in `cell`, which is a list, a printed list or comma-separated text."""
    tags = _parse_container(cell_to_text(cell)) if isinstance(cell, str) else cell
    if isinstance(tags, str):
        tags = tags.split(",")
    return [cell_to_text(tag).casefold() for tag in tags] if isinstance(tags, list | tuple | np.ndarray) else []


def _parse_container(text: str) -> Any:
    """Return the list or object that JSON, Python or NumPy printed as `text`, or else `text` itself."""
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return text
    try:
        return json.loads(text)
    except ValueError:
        body = text[1:-1].strip()
    if body.startswith(("'", '"')) and (matches := QUOTED_STRING_PATTERN.findall(body)):
        return [single_quoted or double_quoted for single_quoted, double_quoted in matches]
    items = body.split() if re.fullmatch(r"[\d\s.]+", body) else body.split(",")
    return [item.strip() for item in items] if len(items) > 1 and text.startswith("[") else text
