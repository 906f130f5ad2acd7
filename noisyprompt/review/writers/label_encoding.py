"""Encode a new label as a table's columns encode its other labels."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from noisyprompt.readers.cells import FALSE_STRINGS, TRUE_STRINGS, cell_to_text, is_true, normalize_column_name

# The words of which the name of a column that encodes the label consists, such as `class id` or `coarse_label`.
CLASS_WORDS = "label|class|category|target|synset|wnid"
ENCODING_WORDS = "id|idx|index|code|encoded|enc|int|num|number|no|name|text|str|y|fine|coarse|super|parent|s"


def encode_label(label: Any, template: Any) -> Any:
    """Return `label` in the type and the nesting of the cell `template`: a number, a boolean, a list or an object."""
    if isinstance(template, Mapping):
        key = "choices" if "choices" in template else "label"
        return {**template, key: encode_label(label, template.get(key))}
    if hasattr(template, "tolist"):
        template = template.tolist()
    if isinstance(template, list | tuple):
        return [encode_label(label, next(iter(template), None))]
    if not isinstance(label, str):  # An index into a class list.
        return label
    if isinstance(template, str) and re.fullmatch(r"""\[\s*["'\d].*\]|\{\s*".*\}""", template.strip()):
        try:
            return json.dumps(encode_label(label, json.loads(template)), ensure_ascii=False)
        except ValueError:  # As Python prints a list.
            return repr([label])
    if isinstance(template, bool):
        return {"True": True, "False": False}.get(label, label)
    if isinstance(template, int | float) and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", label):
        return float(label) if "." in label else type(template)(label)
    return label


def is_empty_cell(cell: Any) -> bool:
    """Return whether `cell` is missing, blank or an empty container."""
    return cell_to_text(cell) in ("", "[]", "{}")


def is_boolean_column(cells: Sequence[Any]) -> bool:
    """Return whether each of `cells` is true, false or empty."""
    return {cell_to_text(cell).casefold() for cell in cells} <= TRUE_STRINGS | FALSE_STRINGS


def get_boolean_cells(cells: Sequence[Any]) -> dict[bool, Any]:
    """Return the cell for false and for true in the notation of the boolean column `cells`, such as 0 and 1."""
    examples = {is_true(cell): cell for cell in cells if not is_empty_cell(cell)}
    example = next(iter(examples.values()), None)
    if example is None and any(isinstance(cell, str) for cell in cells):
        example = "true"
    if not isinstance(example, str):
        cell_type = bool if example is None else type(example)
        return {False: cell_type(0), True: cell_type(1)} | examples
    notations = [("false", "true"), ("no", "yes"), ("n", "y"), ("0", "1"), ("0.0", "1.0")]
    notation = next(pair for pair in notations if cell_to_text(example).casefold() in pair)
    return dict(zip((False, True), notation, strict=True)) | examples


def find_cell_by_class(cells: Sequence[Any], classes: Sequence[str]) -> dict[str, Any] | None:
    """Return the one value in `cells` of each of the rows' `classes`, or None unless the class determines the value.

    An unlabelled row has the class "". A constant column has no such values either.
    """
    cell_by_class: dict[str, Any] = {}
    for cell, class_name in zip(cells, classes, strict=True):
        if class_name and not isinstance(cell, str | int | float | None):
            return None
        if class_name and cell_by_class.setdefault(class_name, cell) != cell:
            return None
    return cell_by_class if len(set(cell_by_class.values())) > 1 else None


def get_indicated_class(column_name: str, cell_by_class: Mapping[str, Any]) -> str | None:
    """Return the class of which the column `column_name`, such as `cat` or `is_cat`, is the indicator, or None."""
    true_classes = [class_name for class_name, cell in cell_by_class.items() if is_true(cell)]
    if len(true_classes) != 1 or not is_boolean_column(list(cell_by_class.values())):
        return None
    return (
        true_classes[0] if normalize_column_name(column_name).endswith(normalize_column_name(true_classes[0])) else None
    )


def is_encoding_name(column_name: str, label_column_name: str, *, has_repeated_class: bool) -> bool:
    """Return whether `column_name` says that the column is the label in another encoding, as `species_id` does.

    The values alone cannot tell: a camera or a hospital may be confounded with the class. A bare `id` or `code` counts
    only if `has_repeated_class`, since otherwise the class determines every column.
    """
    class_words = "|".join(
        filter(None, [CLASS_WORDS, re.sub(f"({ENCODING_WORDS})$", "", normalize_column_name(label_column_name))])
    )
    name = normalize_column_name(column_name)
    has_only_known_words = re.fullmatch(f"(?:{class_words}|{ENCODING_WORDS}){{1,4}}", name)
    return bool(has_only_known_words and (has_repeated_class or re.search(class_words, name)))


def assign_new_codes(cell_by_class: Mapping[str, Any], class_names: Collection[str]) -> dict[str, Any]:
    """Return the next integers for the new `class_names`, or {} unless `cell_by_class` has distinct integers."""
    codes = [cell_to_text(cell) for cell in cell_by_class.values()]
    if len(set(codes)) < len(codes) or not all(code.isdecimal() for code in codes):
        return {}
    example, width = next(iter(cell_by_class.values())), min(map(len, codes))
    return {
        name: str(code).zfill(width) if isinstance(example, str) else type(example)(code)
        for code, name in enumerate(sorted(class_names), start=max(map(int, codes)) + 1)
    }
