"""Arrange runs in tables: by default one for each protocol, with a row for each method and a column for each noise."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.tables.cells import Cell, aggregate_cells
from noisyprompt.tables.layout import (
    Column,
    Layout,
    format_row_name,
    get_axis_values,
    get_entry_columns,
    group_into_rows,
    parse_row_selection,
    resolve_axis,
)
from noisyprompt.tables.published import get_published_accuracy
from noisyprompt.tables.results import DETECTION_METRICS, RunResult
from noisyprompt.tables.run_grouping import (
    BACKBONE,
    CLASSES,
    DATASET,
    NOISE,
    SHOTS,
    RunEntry,
    build_entries,
    format_setting,
    get_caveats,
)

TEST_METRICS = ("accuracy", "macro_f1")
COST_METRICS = ("seconds", "train_seconds")
METRICS = (*TEST_METRICS, *DETECTION_METRICS, *COST_METRICS)
ZERO_SHOT = "ZeroshotCLIP"
AVERAGE, HARMONIC_MEAN = "Average", "H"


@dataclass
class ResultsTable:
    """One metric of the runs that share a protocol."""

    # The dataset, backbone, shots and other protocol settings, except those that are axes or merged.
    protocol: dict[str, Any]
    metric: str
    axes: Sequence[str]
    columns: list[Column] = field(default_factory=list)
    rows: dict[str, dict[Column, Cell]] = field(default_factory=dict)
    entries_by_row: dict[str, list[RunEntry]] = field(default_factory=dict)
    # A line for each run that is absent from the cells, with the reason.
    missing_runs: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        """The protocol, such as `eurosat, RN50, 16 shots`."""
        return ", ".join(format_setting(key, value) for key, value in self.protocol.items()) or "All runs"

    @property
    def cells(self) -> list[Cell]:
        """The cells of all rows."""
        return [cell for cells in self.rows.values() for cell in cells.values()]

    def get_column_labels(self, column: Column) -> list[str]:
        """Return the label of `column` on each axis."""
        pairs = zip(self.axes, column, strict=True)
        return [value if axis == CLASSES else format_setting(axis, value) for axis, value in pairs]

    def get_best_mean(self, column: Column) -> float | None:
        """Return the highest mean in `column`, or the lowest for a cost. None if the column has no value."""
        means = [cells[column].mean for cells in self.rows.values() if column in cells]
        select_best = min if self.metric in COST_METRICS else max
        return select_best((mean for mean in means if mean is not None), default=None)

    def get_notes(self, row: str) -> list[str]:
        """Return notes on what the name of `row` omits: the features that it used, and for a cost the device."""
        notes = []
        for entry in self.entries_by_row.get(row, []):
            if entry.run.missing_reason:
                continue
            features = entry.tie_breakers["features"]
            if entry.settings["TRAINER.NAME"] == "KernelEM" and entry.run.dassl_settings is None:
                notes.append(f"a classifier on frozen features ({features or f'{entry.settings[BACKBONE]} output'})")
            elif features:
                notes.append(f"judges labels on frozen features ({features})")
            if self.metric in COST_METRICS:
                notes.append(f"timed on {entry.tie_breakers['device'] or 'an unknown device'}")
        return list(dict.fromkeys(notes))


def build_tables(
    runs: Iterable[RunResult], metric: str = "accuracy", layout: Layout | None = None
) -> list[ResultsTable]:
    """Return the tables of `metric` for `runs`, arranged by `layout`. A cell pools only the seeds of one setting."""
    layout = layout or Layout()
    entries = build_entries(runs)
    axes = [resolve_axis(name, entries) for name in layout.columns]
    merged = [resolve_axis(name, entries) for name in layout.merged]
    if len({*axes, *merged}) < len(axes) + len(merged):
        raise UserError("An axis is given twice. Each goes into either --columns (by default noise) or --merge, once.")

    entries_by_protocol = defaultdict(list)
    for entry in entries:
        if metric in COST_METRICS:
            entry.tie_breakers["device"] = entry.run.metadata.get("device")
        protocol = tuple((key, value) for key, value in entry.protocol.items() if key not in (*axes, *merged))
        entries_by_protocol[protocol].append(entry)
    tables = []
    for protocol, group in entries_by_protocol.items():
        tables.append(ResultsTable(dict(protocol), metric, axes))
        _fill_table(tables[-1], group, merged)

    if layout.rows:
        tables = _select_rows(tables, layout.rows)
    for table in tables:
        table.columns = [column for column in table.columns if any(column in row for row in table.rows.values())]
        _add_missing_runs(table)
        _add_summary_columns(table)
    return tables


def _fill_table(table: ResultsTable, entries: list[RunEntry], merged: Sequence[str]) -> None:
    values_by_axis = {axis: get_axis_values(entries, axis) for axis in table.axes}
    table.columns = list(itertools.product(*values_by_axis.values()))
    table.entries_by_row = group_into_rows(entries, table.axes, merged)
    for row, row_entries in table.entries_by_row.items():
        cells = table.rows[row] = {}
        for entry in row_entries:
            for column in get_entry_columns(entry, values_by_axis):
                _add_to_cell(cells.setdefault(column, Cell()), entry, table.metric)
    if table.metric == "accuracy":
        zero_shot_rows = _build_zero_shot_rows(entries, values_by_axis, merged)
        table.rows = zero_shot_rows | {row: cells for row, cells in table.rows.items() if row not in zero_shot_rows}


def _add_to_cell(cell: Cell, entry: RunEntry, metric: str) -> None:
    if metric == "accuracy" and entry.is_comparable_to_published:
        cell.published = get_published_accuracy(entry.settings, entry.trainer, str(entry.protocol[NOISE]))
    seed, run = entry.settings["SEED"], entry.run
    if metric in run.metrics and seed not in cell.values_by_seed:
        cell.values_by_seed[seed] = run.metrics[metric]
        caveats = [
            run.accuracy_note if metric in TEST_METRICS else "",
            *get_caveats(entry, is_pooled=len(cell.values_by_seed) > 1),
        ]
        cell.caveats += [caveat for caveat in caveats if caveat and caveat not in cell.caveats]


def _build_zero_shot_rows(
    entries: list[RunEntry], values_by_axis: dict[str, list[Any]], merged: Sequence[str]
) -> dict[str, dict[Column, Cell]]:
    """Return the zero-shot rows of `entries`. The accuracy uses no training labels, so all noises share one cell."""
    shared_cells: dict[str, Cell] = {}
    rows: dict[str, dict[Column, Cell]] = {}
    for entry in entries:
        test_protocol = {key: value for key, value in entry.protocol.items() if key not in (NOISE, SHOTS)}
        # The key includes the shots, because published accuracies are listed by shot count.
        cell = shared_cells.setdefault(str([test_protocol, entry.protocol[SHOTS]]), Cell(is_constant=True))
        if cell.fixed_mean is None and "zero_shot_accuracy" in entry.run.metrics:
            cell.fixed_mean = entry.run.metrics["zero_shot_accuracy"]
            cell.caveats = [entry.run.accuracy_note] if entry.run.accuracy_note else []
        if entry.is_comparable_to_published:
            cell.published = get_published_accuracy(entry.settings, ZERO_SHOT, "clean")
        qualifiers = [format_setting(key, value) for key, value in test_protocol.items() if key in merged]
        row_cells = rows.setdefault(format_row_name(ZERO_SHOT, qualifiers), {})
        for column in get_entry_columns(entry, values_by_axis):
            if column not in row_cells or row_cells[column].fixed_mean is None:
                row_cells[column] = cell
    return {row: cells for row, cells in rows.items() if any(cell.fixed_mean is not None for cell in cells.values())}


def _select_rows(tables: list[ResultsTable], selections: Sequence[str]) -> list[ResultsTable]:
    """Filter, order and rename the rows of `tables` in place, and return the tables that still have a row."""
    labels = parse_row_selection(selections, list(dict.fromkeys(row for table in tables for row in table.rows)))
    for table in tables:
        cells, entries = table.rows, table.entries_by_row
        table.rows = {label: cells[row] for row, label in labels.items() if row in cells}
        table.entries_by_row = {label: entries[row] for row, label in labels.items() if row in entries}
    return [table for table in tables if table.rows]


def _add_missing_runs(table: ResultsTable) -> None:
    for row, entries in table.entries_by_row.items():
        planned_seeds: dict[Column, set[int]] = defaultdict(set)
        finished_seeds: dict[Column, set[int]] = defaultdict(set)
        for entry in entries:
            column, seed = tuple(entry.get_axis_value(axis) for axis in table.axes), entry.settings["SEED"]
            planned_seeds[column].add(seed)
            if reason := entry.run.missing_reason or ("repeats a seed" if seed in finished_seeds[column] else ""):
                table.missing_runs.append(f"{entry.run.directory} ({reason})")
            elif table.metric in entry.run.metrics:
                finished_seeds[column].add(seed)
        all_seeds = set().union(*planned_seeds.values())
        for column, seeds in planned_seeds.items():
            if missing_seeds := sorted(all_seeds - seeds):
                label, seed_list = " ".join(table.get_column_labels(column)), format_truncated_list(missing_seeds, 10)
                table.missing_runs.append(f"{row} at {label} (no run with the seeds {seed_list})")


def _add_summary_columns(table: ResultsTable) -> None:
    """Add the average columns to `table`, then the harmonic mean: papers report the harmonic mean of the averages."""
    if DATASET in table.axes:
        datasets = list(dict.fromkeys(column[table.axes.index(DATASET)] for column in table.columns))
        if len(datasets) > 1:
            _add_aggregate_columns(table, DATASET, datasets, AVERAGE, statistics.fmean)
    if CLASSES in table.axes and table.metric in TEST_METRICS:
        _add_aggregate_columns(table, CLASSES, ["base", "new"], HARMONIC_MEAN, statistics.harmonic_mean)


def _add_aggregate_columns(
    table: ResultsTable, axis: str, source_values: list[str], name: str, average: Callable[[list[float]], float]
) -> None:
    """Add the value `name` to `axis`, as the `average` over `source_values`, wherever all their columns exist."""
    axis_index = table.axes.index(axis)

    def replace_axis_value(column: Column, value: str) -> Column:
        return (*column[:axis_index], value, *column[axis_index + 1 :])

    for new_column in dict.fromkeys(replace_axis_value(column, name) for column in table.columns):
        source_columns = [replace_axis_value(new_column, value) for value in source_values]
        if all(column in table.columns for column in source_columns):
            for cells in table.rows.values():
                cells[new_column] = aggregate_cells([cells.get(column, Cell()) for column in source_columns], average)
            prefix = new_column[:axis_index]
            last_index = max(index for index, column in enumerate(table.columns) if column[:axis_index] == prefix)
            table.columns.insert(last_index + 1, new_column)
