"""Copy a dataset's directory with its own layout: class directories, or a Hugging Face, Roboflow or FiftyOne export."""

import os
import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.columns import (
    FALLBACK_ORIGINAL_LABEL_COLUMN,
    ORIGINAL_LABEL_COLUMN,
    ColumnRoles,
    detect_path_column,
)
from noisyprompt.readers.file_listing import list_files
from noisyprompt.readers.label_file import ParsedLabelTable, parse_label_table, read_label_table
from noisyprompt.readers.records import LabelRecord, ReaderContext
from noisyprompt.readers.review_rules import get_labels_by_image
from noisyprompt.review.writers.class_layout import MovePlan, plan_moves
from noisyprompt.review.writers.dataset_card import CARD_FILE, INFO_FILE, edit_dataset_card, edit_saved_info
from noisyprompt.review.writers.edits import TableEdits
from noisyprompt.review.writers.label_file import edit_label_file, make_relative_path, rewrite_paths
from noisyprompt.review.writers.review_edits import Corrector
from noisyprompt.review.writers.tree import needs_metadata, write_metadata


def find_metadata_files(files: Collection[str]) -> list[str]:
    """Return the `files` that are Hugging Face's metadata files."""
    return [file for file in files if os.path.basename(file) in ("metadata.csv", "metadata.jsonl", "metadata.parquet")]


def copy_directory(
    corrector: Corrector, root: Path, tables: Sequence[ParsedLabelTable], tree: Path, output: Path
) -> None:
    """Copy the directory `root` into `tree`, which becomes `output`, with the review applied to it and its `tables`."""
    reviewed = corrector.reviewed
    files = dict.fromkeys(list_files(root))
    can_move = all(table.has_source_columns for table, _, _ in tables)
    moves, directory_names, is_grouped = plan_moves(corrector, root, files, tree) if can_move else MovePlan({}, {})
    remaining_paths = {path for _, path in get_labels_by_image(reviewed)}
    removed_paths = {path for _, path in reviewed.source_labels} - remaining_paths
    destinations = {file: os.path.relpath(moves.get(file, file), root) for file in files if file not in removed_paths}

    if tables:
        all_edits = _compute_edits(corrector, tables, files)
    else:
        records = [record for record in corrector.get_corrected_records() if record.path in files]
        is_metadata_needed = needs_metadata(records, directory_names) or bool(moves and is_grouped)
        tables, all_edits = _edit_unlabeled_tables(corrector, files, add_labels=is_metadata_needed)
        if is_metadata_needed and not tables:
            records = [record._replace(path=Path(destinations[record.path]).as_posix()) for record in records]
            write_metadata(records, [], tree, output)

    new_paths = {file: output / destination for file, destination in destinations.items()}
    for parsed_table, edits in zip(tables, all_edits, strict=True):
        table, roles, records = parsed_table
        path = tree / destinations.pop(table.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if can_move:
            rewrite_paths(parsed_table, edits, output / path.parent.relative_to(tree), new_paths)
        for row in edits.added_rows:
            name = make_relative_path(moves.get(records[row].path, records[row].path), table.base_directory)
            edits.cells.setdefault(roles.path, {})[row] = name if can_move else os.path.splitext(name)[0]
        edit_label_file(parsed_table, edits, path, corrector.messages)
    with create_progress_bar("Copying files", len(destinations), "file") as progress_bar:
        for file, destination in destinations.items():
            (tree / destination).parent.mkdir(parents=True, exist_ok=True)
            if os.path.isfile(file):  # Not a broken link.
                shutil.copyfile(file, tree / destination)
            progress_bar.update()
    for parsed_table, edits in zip(tables, all_edits, strict=True):
        if info_path := destinations.get(os.path.join(os.path.dirname(parsed_table.table.name), INFO_FILE)):
            edit_saved_info(tree / info_path, parsed_table, edits)
    if CARD_FILE in destinations.values():
        edit_dataset_card(tree / CARD_FILE, root, tables, all_edits)


def _compute_edits(
    corrector: Corrector, tables: Sequence[ParsedLabelTable], files: Collection[str]
) -> list[TableEdits]:
    """Return the edits of `tables`, with rows and records added for the labelled `files` that no table lists."""
    reviewed = corrector.reviewed
    listed_paths = {record.path for table in tables for record in table.records}
    for (split, path), outcome in reviewed.outcomes.items():
        if path in files and path not in listed_paths and outcome.is_effective and not outcome.is_removal:
            candidates = [table for table in tables if table.table.base_directory in Path(path).parents]
            if not candidates:
                raise UserError(f"No metadata file is in a directory above {path}, to store its label. Write CSV.")
            nearest = max(candidates, key=lambda table: len(table.table.base_directory.parts))
            nearest.records.append(LabelRecord(path, "", split, original_label=reviewed.source_labels[split, path]))
    padded_tables = [
        ParsedLabelTable(
            replace(table, columns=[[*cells, *[None] * (len(records) - len(table))] for cells in table.columns]),
            roles,
            records,
        )
        for table, roles, records in tables
    ]
    all_edits = corrector.compute_edits(padded_tables)
    for (table, roles, records), edits in zip(tables, all_edits, strict=True):
        edits.added_rows = range(len(table), len(records))
        if roles.split is not None:
            edits.cells[roles.split] = _get_split_cells(table.columns[roles.split], records, edits.added_rows)
        if len(tables) > 1 and os.path.basename(table.name) == "metadata.csv":
            # `datasets` infers each CSV file's types, which empty cells change, and requires them to agree. An
            # unconfirmed row whose original label is its label reads as unreviewed.
            for name in edits.added_columns.keys() & {ORIGINAL_LABEL_COLUMN, FALLBACK_ORIGINAL_LABEL_COLUMN}:
                corrected = map(corrector.correct_record, records)
                edits.added_columns[name] = [record and (record.original_label or record.label) for record in corrected]
    return all_edits


def _get_split_cells(cells: Sequence[object], records: Sequence[LabelRecord], rows: range) -> dict[int, object]:
    cell_by_split = {record.split: cell for cell, record in zip(cells, records, strict=False)}
    return {row: cell_by_split.get(records[row].split, records[row].split) for row in rows}


def _edit_unlabeled_tables(
    corrector: Corrector, files: Collection[str], *, add_labels: bool
) -> tuple[list[ParsedLabelTable], list[TableEdits]]:
    """Return the metadata files among `files`, and their edits, when class directories give the labels.

    With `add_labels`, each file gets a label column, without which the review's columns would not be read.
    """
    keys = {path: (split, path) for split, path in corrector.reviewed.source_labels}
    tables, labeled_tables = [], []
    for file in find_metadata_files(files):
        table = read_label_table(Path(file), DatasetSource(file))
        path_column = detect_path_column(table, DatasetSource(file))
        roles = ColumnRoles(path_column, len(table.header), (), None, None, None, None)
        labeled_table = replace(table, header=[*table.header, "label"], columns=[*table.columns, [""] * len(table)])
        records = parse_label_table(labeled_table, roles, "", ReaderContext()).records
        records = [
            LabelRecord(key[1], corrector.reviewed.source_labels[key], key[0])
            if (key := keys.get(record.path))
            else record
            for record in records
        ]
        tables.append(ParsedLabelTable(table, roles, records))
        labeled_tables.append(ParsedLabelTable(labeled_table, roles, records))
    all_edits = _compute_edits(corrector, labeled_tables, files) if tables else []
    for (table, _, records), edits in zip(tables, all_edits, strict=True):
        edits.cells.pop(len(table.header), None)
        if add_labels:
            labels = [record.label if record else "" for record in map(corrector.correct_record, records)]
            edits.added_columns = {"label": labels} | edits.added_columns
    return tables, all_edits
