"""The changes to one table, in a form that every file format can apply."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from noisyprompt.readers.table import LabelTable


@dataclass
class TableEdits:
    """The differences between the table to write and the table that was read. Rows are indexed as they were read."""

    removed_rows: set[int] = field(default_factory=set)
    # New values by column index and row index.
    cells: dict[int, dict[int, Any]] = field(default_factory=dict)
    # By column name, a value for each row.
    added_columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    # The rows to append. They are empty except for their entries in `cells` and `added_columns`.
    added_rows: range = range(0)
    # By column index, the new list of class names that the column's integers index.
    class_names: dict[int, Sequence[str]] = field(default_factory=dict)
    # By column index, the values that get a new name at the same position in a categorical type.
    renamed_categories: dict[int, Mapping[str, str]] = field(default_factory=dict)
    # By row, `confirmed` and `original_label` where they changed, for the formats that have no columns.
    reviews: dict[int, dict[str, Any]] = field(default_factory=dict)

    def get_column(self, table: LabelTable, column: int) -> list[Any]:
        """Return the edited cells of `column` of `table`, including those of the removed rows."""
        cells = [*table.columns[column], *[None] * len(self.added_rows)]
        for row, cell in self.cells.get(column, {}).items():
            cells[row] = cell
        return cells

    def get_row(self, row: int) -> dict[int, Any]:
        """Return the new cells of `row` by column index, without the added columns."""
        return {column: cells[row] for column, cells in self.cells.items() if row in cells}

    def filter_rows(self, values: Iterable[Any]) -> Iterable[Any]:
        """Return `values`, which has one item per row, without the items of the removed rows."""
        return (value for row, value in enumerate(values) if row not in self.removed_rows)

    def get_categories(self, column: int, categories: Sequence[Any]) -> list[Any]:
        """Return the `categories` of the categorical `column` in their order, renamed and followed by any new ones."""
        new_names = self.renamed_categories.get(column, {})
        return extend_class_list(categories, new_names, self.cells.get(column, {}).values())


def extend_class_list(names: Sequence[Any], new_names: Mapping[str, str], required_names: Iterable[Any]) -> list[Any]:
    """Return `names` renamed by `new_names`, and then the missing `required_names`. No index changes its meaning."""
    existing_names = set(names)
    renamed = [name if new_names.get(name, name) in existing_names else new_names[name] for name in names]
    return renamed + sorted(set(required_names) - {*renamed, None}, key=str)
