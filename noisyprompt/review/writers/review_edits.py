"""Translate a review into the edits of the tables that its dataset was read from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

from noisyprompt._internal.errors import format_truncated_list
from noisyprompt.data.dataset import Dataset
from noisyprompt.readers.cells import cell_to_text, normalize_column_name, parse_label
from noisyprompt.readers.columns import (
    CONFIRMED_COLUMN,
    FALLBACK_CONFIRMED_COLUMN,
    FALLBACK_ORIGINAL_LABEL_COLUMN,
    ORIGINAL_LABEL_COLUMN,
)
from noisyprompt.readers.label_file import ParsedLabelTable
from noisyprompt.readers.label_normalization import MISSING_VALUES
from noisyprompt.readers.qualifiers import get_affirmative_cell
from noisyprompt.readers.records import LabelRecord
from noisyprompt.readers.review_rules import (
    apply_outcomes_to_record,
    convert_dataset_to_records,
    is_original_label_column,
)
from noisyprompt.review.class_operations import ClassMatcher
from noisyprompt.review.decisions import ReviewedDataset
from noisyprompt.review.writers import label_encoding
from noisyprompt.review.writers.edits import TableEdits, extend_class_list


class Corrector:
    """Applies the review that turned `original` into `reviewed` to records and tables. `messages` are for the user."""

    def __init__(self, original: Dataset, reviewed: ReviewedDataset) -> None:
        self.reviewed = reviewed
        self.messages: list[str] = []
        self._original = original
        self._source_classes = set(original.class_names)
        self._find_class = cache(ClassMatcher(original.class_names).find_class)
        # If a renamed class's old name is no longer in use, the new name inherits the class's index or code.
        old_names = {
            new_name: old_name
            for old_name, new_name in reviewed.new_class_names.items()
            if new_name not in self._source_classes and old_name not in reviewed.class_names
        }
        self._successors = {old_name: new_name for new_name, old_name in old_names.items()}

    def get_source_class(self, label: str) -> str:
        """Return the class that `label` spells in the user's files, or "" if it is none."""
        is_missing = not label or (label in MISSING_VALUES and label not in self._source_classes)
        return "" if is_missing else self._find_class(label) or ""

    def correct_record(self, record: LabelRecord) -> LabelRecord | None:
        """Return `record` after the review, or None if its image is removed."""
        if new_names := self.reviewed.new_class_names:
            record = record._replace(
                label=new_names.get(self.get_source_class(record.label), record.label),
                original_label=new_names.get(self.get_source_class(record.original_label), record.original_label),
            )
        return apply_outcomes_to_record(record, self.reviewed.outcomes)

    def get_corrected_records(self) -> list[LabelRecord]:
        """Return a corrected record for each annotation of the dataset, with class names as labels."""
        return list(filter(None, map(self.correct_record, convert_dataset_to_records(self._original))))

    def compute_edits(self, tables: Sequence[ParsedLabelTable]) -> list[TableEdits]:
        """Return the edits of each of `tables`. Shards with equal columns get equal columns, classes and codes."""
        groups: dict[object, list[int]] = {}
        for index, (table, roles, _) in enumerate(tables):
            groups.setdefault((tuple(table.header), roles, repr(table.class_names)), []).append(index)
        edits_by_index: dict[int, TableEdits] = {}
        for indices in groups.values():
            shards = [tables[index] for index in indices]
            edits = _split_edits(self._compute_table_edits(_concatenate_tables(shards)), shards)
            edits_by_index |= dict(zip(indices, edits, strict=True))
        return [edits_by_index[index] for index in range(len(tables))]

    def _compute_table_edits(self, parsed_table: ParsedLabelTable) -> TableEdits:
        _, roles, records = parsed_table
        corrected = list(map(self.correct_record, records))
        edits = TableEdits(removed_rows={row for row, record in enumerate(corrected) if record is None})
        denied_labels = self._edit_verdicts(parsed_table, corrected, edits)
        labels = denied_labels | {
            row: record.label for row, record in enumerate(corrected) if record and record.label != records[row].label
        }
        if labels:
            classes = [self.get_source_class(record.label) for record in records]
            if roles.label is None:
                self._edit_one_hot_columns(parsed_table, labels, edits)
            else:
                self._edit_label_column(parsed_table, roles.label, labels, edits)
            if parsed_table.table.has_source_columns:
                self._edit_dependent_columns(parsed_table, classes, labels, edits)
        _edit_review_columns(parsed_table, [new or old for new, old in zip(corrected, records, strict=True)], edits)
        return edits

    def _edit_verdicts(
        self, parsed_table: ParsedLabelTable, corrected: list[LabelRecord | None], edits: TableEdits
    ) -> dict[int, str]:
        """Reset the denying rows of `corrected` that stay true, affirm the others, and return renamed denied labels.

        A denial is affirmed if it denies the image's new label, or if the image has no other row to hold that label.
        """
        table, roles, records = parsed_table
        if roles.verdict is None:
            return {}
        new_names, denying_rows = self.reviewed.new_class_names, find_denying_rows(parsed_table)
        denied_classes = {
            row: new_names.get(self.get_source_class(label), label) for row, label in denying_rows.items()
        }
        affirmed_rows = {
            row for row, name in denied_classes.items() if (record := corrected[row]) and record.label == name
        }
        held_paths = {
            record.path for row, record in enumerate(records) if row in affirmed_rows or row not in denying_rows
        }
        edits.cells[roles.verdict] = {}
        renamed_labels: dict[int, str] = {}
        for row, name in denied_classes.items():
            if not (record := corrected[row]):
                continue
            if record.label and (row in affirmed_rows or record.path not in held_paths):
                held_paths.add(record.path)
                edits.cells[roles.verdict][row] = get_affirmative_cell(table.columns[roles.verdict][row])
            else:
                corrected[row] = records[row]
                renamed_labels |= {row: name} if name != denying_rows[row] else {}
        return renamed_labels

    def _edit_label_column(
        self, parsed_table: ParsedLabelTable, column: int, labels: Mapping[int, str], edits: TableEdits
    ) -> None:
        table, _, records = parsed_table
        cells = table.columns[column]
        edits.renamed_categories[column] = self._successors
        labeled_cells = (
            cell for cell, record in zip(cells, records, strict=True) if self.get_source_class(record.label)
        )
        example = next(labeled_cells, None)
        values: Mapping[str, Any] = {}
        if column in table.class_names:
            matcher = ClassMatcher(table.class_names[column])
            new_classes = [label for label in set(labels.values()) if not matcher.find_class(label)]
            class_names = edits.class_names[column] = extend_class_list(
                table.class_names[column], self._successors, new_classes
            )
            if not isinstance(example, str):
                indices, matcher = {name: index for index, name in enumerate(class_names)}, ClassMatcher(class_names)
                values = {label: indices[matcher.find_or_add_class(label)] for label in set(labels.values())}
        edits.cells[column] = {
            row: label_encoding.encode_label(
                values.get(label, label), cells[row] if self.get_source_class(records[row].label) else example
            )
            for row, label in labels.items()
        }

    def _edit_one_hot_columns(
        self, parsed_table: ParsedLabelTable, labels: Mapping[int, str], edits: TableEdits
    ) -> None:
        table, roles, _ = parsed_table
        matcher = ClassMatcher(table.header[column] for column in roles.one_hot)
        column_names = {label: matcher.find_class(label) for label in set(labels.values())}
        for column in roles.one_hot:
            booleans = label_encoding.get_boolean_cells(table.columns[column])
            edits.cells[column] = {
                row: booleans[column_names[label] == table.header[column]] for row, label in labels.items()
            }
        for label in sorted(label for label, column_name in column_names.items() if column_name is None):
            edits.added_columns[label] = [booleans[labels.get(row) == label] for row in range(len(table))]

    def _edit_dependent_columns(
        self, parsed_table: ParsedLabelTable, classes: Sequence[str], labels: Mapping[int, str], edits: TableEdits
    ) -> None:
        """Update the columns that encode the label to match `labels`. `classes` has each row's original class."""
        table, roles, _ = parsed_table
        has_repeated_class = len(set(classes) - {""}) < sum(map(bool, classes))
        unchanged_names = []
        for column in sorted(set(range(len(table.header))) - roles.columns):
            name = table.header[column]
            if not (cell_by_class := label_encoding.find_cell_by_class(table.columns[column], classes)):
                continue
            # A column of the classes' own names is another opinion, not an encoding.
            is_opinion = all(self.get_source_class(cell_to_text(cell)) for cell in cell_by_class.values())
            if indicated_class := label_encoding.get_indicated_class(name, cell_by_class):
                booleans = label_encoding.get_boolean_cells(list(cell_by_class.values()))
                true_labels = indicated_class, self._successors.get(indicated_class)
                edits.cells[column] = {row: booleans[label in true_labels] for row, label in labels.items()}
            elif not is_opinion and label_encoding.is_encoding_name(
                name, parsed_table.label_column, has_repeated_class=has_repeated_class
            ):
                cell_by_class = {self._successors.get(key, key): cell for key, cell in cell_by_class.items()}
                new_classes = set(labels.values()) - cell_by_class.keys()
                if column not in table.class_names:
                    cell_by_class |= label_encoding.assign_new_codes(cell_by_class, new_classes)
                edits.cells[column] = {row: cell_by_class.get(label) for row, label in labels.items()}
                self.messages.append(f"The column '{name}' encodes the label, and was changed with it.")
                if missing_classes := sorted(new_classes - cell_by_class.keys()):
                    self.messages.append(
                        f"Fill in '{name}' for the class(es) {format_truncated_list(missing_classes)}."
                    )
            elif has_repeated_class:
                unchanged_names.append(f"'{name or column + 1}'")
        if unchanged_names:
            self.messages.append(
                f"The column(s) {format_truncated_list(unchanged_names)} had one value for each class, and are "
                "unchanged. If one is derived from the label, derive it again."
            )


def find_denying_rows(parsed_table: ParsedLabelTable) -> dict[int, str]:
    """Return, by row of `parsed_table`, the label that the row's verdict denies, as a `Confidence` of 0 does."""
    table, roles, records = parsed_table
    if roles.verdict is None or roles.label is None:
        return {}
    class_names = table.class_names.get(roles.label, ())
    return {
        row: parse_label(table.columns[roles.label][row], class_names)
        for row, cell in enumerate(table.columns[roles.verdict])
        if not records[row].label and get_affirmative_cell(cell) is not cell
    }


def _edit_review_columns(parsed_table: ParsedLabelTable, corrected: Sequence[LabelRecord], edits: TableEdits) -> None:
    """Update or add `confirmed` and `original_label`. The user's own columns of these names are left unchanged."""
    table, roles, records = parsed_table
    edits.reviews = {
        row: {CONFIRMED_COLUMN: new.confirmed, ORIGINAL_LABEL_COLUMN: new.original_label}
        for row, (old, new) in enumerate(zip(records, corrected, strict=True))
        if (old.confirmed, old.original_label) != (new.confirmed, new.original_label)
    }
    if not edits.reviews:
        return
    column_names = set(map(normalize_column_name, table.header))
    if roles.confirmed is not None and label_encoding.is_boolean_column(table.columns[roles.confirmed]):
        booleans = label_encoding.get_boolean_cells(table.columns[roles.confirmed])
        edits.cells[roles.confirmed] = {
            row: booleans[corrected[row].confirmed]
            for row in edits.reviews
            if corrected[row].confirmed != records[row].confirmed
        }
    else:
        is_name_taken = roles.confirmed is not None or CONFIRMED_COLUMN in column_names
        name = FALLBACK_CONFIRMED_COLUMN if is_name_taken else CONFIRMED_COLUMN
        edits.added_columns[name] = [record.confirmed for record in corrected]
    if roles.original_label is not None:
        edits.cells[roles.original_label] = {row: corrected[row].original_label for row in edits.reviews}
        return
    original_labels = [record.original_label for record in corrected]
    is_unambiguous = normalize_column_name(ORIGINAL_LABEL_COLUMN) not in column_names and is_original_label_column(
        list(edits.filter_rows(original_labels)), [record.label for record in edits.filter_rows(corrected)]
    )
    edits.added_columns[ORIGINAL_LABEL_COLUMN if is_unambiguous else FALLBACK_ORIGINAL_LABEL_COLUMN] = original_labels


def _concatenate_tables(shards: Sequence[ParsedLabelTable]) -> ParsedLabelTable:
    columns = zip(*(shard.table.columns for shard in shards), strict=True)
    table = replace(shards[0].table, columns=[list(chain(*parts)) for parts in columns])
    return ParsedLabelTable(table, shards[0].roles, [record for shard in shards for record in shard.records])


def _split_edits(edits: TableEdits, shards: Sequence[ParsedLabelTable]) -> list[TableEdits]:
    """Return `edits`, of the concatenation of `shards`, for each shard."""

    def select_rows(values: Mapping[int, Any], rows: range) -> dict[int, Any]:
        return {row - rows.start: values[row] for row in rows if row in values}

    shard_edits, rows = [], range(0)
    for shard in shards:
        rows = range(rows.stop, rows.stop + len(shard.table))
        shard_edits.append(
            replace(
                edits,
                removed_rows={row - rows.start for row in rows if row in edits.removed_rows},
                cells={column: select_rows(cells, rows) for column, cells in edits.cells.items()},
                added_columns={name: cells[rows.start : rows.stop] for name, cells in edits.added_columns.items()},
                reviews=select_rows(edits.reviews, rows),
            )
        )
    return shard_edits
