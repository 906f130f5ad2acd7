"""Columns that change what a row's label means, and the report of the columns that are ignored."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.readers.cells import cell_to_text, make_multi_label_error, normalize_column_name
from noisyprompt.readers.columns import DESCRIPTIVE_COLUMN_NAMES, PRODIGY_ANSWERS, ColumnRoles
from noisyprompt.readers.records import LabelRecord
from noisyprompt.readers.table import LabelTable
from noisyprompt.readers.tool_exports import list_label_attributes

DENIALS = frozenset({"0", "reject", "ignore"})
# With one of these columns, a row labels a region of its image.
REGION_COLUMN_NAMES = frozenset({"xmin", "x1", "bbox", "bboxx", "xcenter"})
# An ignored column that has only these values may mark rows as invalid, so its values are shown.
STATUS_VALUES = frozenset(
    {"", "0", "1", "-1", "true", "false", "yes", "no", "y", "n", "positive", "negative", "present", "absent"}
    | {"accept", "accepted", "approved", "reject", "rejected", "ignore", "ignored", "skipped", "pending", "deleted"}
)
MAX_LISTED_COLUMNS = 20


def clear_denied_labels(table: LabelTable, column: int, labels: Sequence[str], notes: list[str]) -> list[str]:
    """Return `labels` without those that the verdict `column` of `table` denies, and report that in `notes`."""
    values = list(map(_normalize_verdict, table.columns[column]))
    denials = DENIALS.intersection(values)
    column_name = table.header[column]
    if denied_count := sum(bool(label) and value in denials for label, value in zip(labels, values, strict=True)):
        quoted_values = " or ".join(f"'{value}'" for value in sorted(denials))
        notes.append(f"{denied_count:,} row(s) with {quoted_values} in the column '{column_name}' give no label.")
    if set(values) - denials - {"", "1", "accept"}:
        notes.append(f"The column '{column_name}' does not weight the labels.")
    return ["" if value in denials else label for label, value in zip(labels, values, strict=True)]


def _normalize_verdict(cell: Any) -> str:
    """Return `cell` in lower case, with one spelling for `0`, `0.0`, `0,0` and `0%`."""
    value = cell_to_text(cell).casefold()
    with suppress(ValueError):
        return cell_to_text(float(value.replace(",", ".").removesuffix("%")))
    return value


def get_affirmative_cell(cell: Any) -> Any:
    """Return the verdict `cell`, or an affirmative value of the same type if `cell` denies its row's label."""
    if (value := _normalize_verdict(cell)) not in DENIALS:
        return cell
    return "accept" if value in PRODIGY_ANSWERS else type(cell)(1)


def reject_multi_label_rows(table: LabelTable, roles: ColumnRoles, records: Sequence[LabelRecord]) -> None:
    """Raise `UserError` if one annotator asserts several classes for an image, in the `records` of `table`.

    Rows are usually alternative opinions. They are assertions if each has a region, or a verdict of yes or no.
    """
    verdicts = set() if roles.verdict is None else set(map(_normalize_verdict, table.columns[roles.verdict])) - {""}
    has_binary_verdicts = bool(verdicts) and (verdicts <= {"0", "1"} or verdicts <= PRODIGY_ANSWERS)
    if not has_binary_verdicts and REGION_COLUMN_NAMES.isdisjoint(map(normalize_column_name, table.header)):
        return
    first_labels: dict[tuple[str, str], str] = {}
    for row, record in enumerate(records):
        if record.label:
            first_label = first_labels.setdefault((record.path, record.annotator), record.label)
            if first_label != record.label:
                raise UserError(
                    f"{table.describe_row(row)}, with an earlier row, "
                    f"{make_multi_label_error([first_label, record.label])} "
                    "If the rows are the opinions of several people, add a column `annotator`."
                )


def describe_ignored_columns(table: LabelTable, roles: ColumnRoles) -> list[str]:
    """Return a note on the columns and fields of `table` without one of `roles`, except purely descriptive ones."""
    descriptions = []
    has_status_column = False
    for column, name in enumerate(table.header):
        if column in roles.columns or normalize_column_name(name) in DESCRIPTIVE_COLUMN_NAMES:
            continue
        description = f"'{name}'" if name else f"column {column + 1}"
        counts = _count_status_values(table.columns[column])
        if column not in table.image_loaders and counts.keys() == {""}:
            continue
        if len(counts) > 1:
            has_status_column = True
            description += f" ({', '.join(f'{count:,} {value or "empty"}' for value, count in counts.most_common())})"
        descriptions.append(description)
    descriptions += [f"'{name}'" for name in (*table.ignored_fields, *_list_nested_fields(table, roles.label))]
    if not descriptions:
        return []
    advice = " If one marks labels as wrong or withdrawn, delete those rows." if has_status_column else ""
    return [f"Ignored: {format_truncated_list(descriptions, MAX_LISTED_COLUMNS)}.{advice}"]


def _list_nested_fields(table: LabelTable, column: int | None) -> list[str]:
    """Return the attributes, such as `label.confidence`, of any objects in the label `column` of `table`."""
    if column is None:
        return []
    keys = (key for cell in table.columns[column] if isinstance(cell, dict) for key in list_label_attributes(cell))
    return [f"{table.header[column]}.{key}" for key in dict.fromkeys(keys)]


def _count_status_values(cells: Sequence[Any]) -> Counter[str]:
    """Return the count of each value of `cells`, or no counts if any value is not in `STATUS_VALUES`."""
    counts: Counter[str] = Counter()
    for cell in cells:
        if (value := cell_to_text(cell).casefold()) not in STATUS_VALUES:
            return Counter()
        counts[value] += 1
    return counts
