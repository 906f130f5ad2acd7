"""Plot a metric against the noise rate or any other axis."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from noisyprompt._internal.errors import UserError
from noisyprompt.tables.cells import Cell
from noisyprompt.tables.figures import create_figure, escape_mathtext
from noisyprompt.tables.layout import Column, Layout, resolve_axis
from noisyprompt.tables.results import read_runs
from noisyprompt.tables.run_grouping import DATASET, NOISE, SHOTS, RunEntry, build_entries
from noisyprompt.tables.table import COST_METRICS, ResultsTable, build_tables

# The marker changes each time Matplotlib's color cycle repeats.
MARKERS = "os^D"
COLOR_CYCLE_LENGTH = 10
CONSTANT_SERIES_COLOR = "gray"
X_LABELS = {NOISE: "noise rate", DATASET: "", SHOTS: "shots"}

# The cells of one row that have a value, by x value.
type Series = dict[Any, Cell]


class PanelData(NamedTuple):
    """The contents of one panel. `axis` is the table axis that it has on x."""

    title: str
    axis: str
    series_by_row: dict[str, Series]
    x_values: list[Any]


def plot_metric(directory: Path, metric: str = "accuracy", layout: Layout | None = None, spread: str = "std") -> Figure:
    """Return a figure of `metric` for the runs under `directory`, with error bars of `spread`.

    Each axis in `layout.columns` gets panels: curves if its values are numbers, and bars otherwise. If there is no
    such axis, the axes on which the runs differ are used.
    """
    runs, layout = read_runs(directory), layout or Layout(columns=())
    panels = []
    for axis in layout.columns or _find_varied_axes(build_entries(runs), layout):
        for table in build_tables(runs, metric, replace(layout, columns=[axis])):
            panels += _build_noise_panels(table) if table.axes == [NOISE] else [_build_axis_panel(table)]
    panels = [panel for panel in panels if panel.series_by_row]
    if not panels:
        raise UserError(f"No finished run under {directory} has the metric {metric}. Choose another --metric.")
    if not layout.columns:
        panels = [panel for panel in panels if len(panel.x_values) > 1] or panels

    y_label = metric.replace("_", " ") if metric in COST_METRICS else f"{metric} (%)"
    figure, subplots = create_figure([panel.title for panel in panels], "", y_label, panel_width=5.6)
    all_rows = list(dict.fromkeys(row for panel in panels for row in panel.series_by_row))
    for subplot, panel in zip(subplots, panels, strict=True):
        is_numeric = len(panel.x_values) > 1 and all(type(value) in (int, float) for value in panel.x_values)
        (_draw_curves if is_numeric else _draw_bars)(subplot, panel, all_rows, spread)
        subplot.set_xlabel(escape_mathtext(X_LABELS.get(panel.axis, panel.axis)))
        subplot.legend(fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _find_varied_axes(entries: list[RunEntry], layout: Layout) -> list[str]:
    """Return the noise if the runs vary it, otherwise each setting that a trainer's runs vary, or else the dataset."""
    merged = [resolve_axis(name, entries) for name in layout.merged]
    axes = dict.fromkeys([NOISE, SHOTS, *(key for entry in entries for key in entry.variant)])
    distinct_values = defaultdict(set)
    for entry in entries:
        for axis in axes:
            distinct_values[axis, entry.trainer].add(entry.get_axis_value(axis))
    varied_axes = [axis for (axis, _), values in distinct_values.items() if len(values) > 1 and axis not in merged]
    if NOISE in varied_axes:
        return [NOISE]
    return list(dict.fromkeys(varied_axes)) or [NOISE if DATASET in merged else DATASET]


def _extract_series(table: ResultsTable, x_by_column: dict[Column, Any]) -> dict[str, Series]:
    """Return the series of each row of `table` that has a value in one of the columns of `x_by_column`."""
    series_by_row = {}
    for row, cells in table.rows.items():
        if columns := [column for column in x_by_column if column in cells and cells[column].mean is not None]:
            series_by_row[row] = {x_by_column[column]: cells[column] for column in columns}
    return series_by_row


def _build_noise_panels(table: ResultsTable) -> list[PanelData]:
    """Return a panel for each noise type that has at least two nonzero rates, or for every type if none has."""
    noises = [noise for (noise,) in table.columns if noise.has_rate]
    rate_counts = Counter(noise.noise_type for noise in noises if noise.rate)
    noise_types = [noise_type for noise_type, count in rate_counts.items() if count > 1] or list(rate_counts)
    panels = []
    for noise_type in noise_types or ["clean"]:
        x_by_column: dict[Column, Any] = {
            (noise,): noise.rate for noise in noises if noise.noise_type == noise_type or not noise.rate
        }
        series_by_row = _extract_series(table, x_by_column)
        panels.append(PanelData(f"{table.title}, {noise_type}", NOISE, series_by_row, list(x_by_column.values())))
    return panels


def _build_axis_panel(table: ResultsTable) -> PanelData:
    (axis,) = table.axes
    x_by_column: dict[Column, Any] = {
        (value,): "all" if axis == SHOTS and value < 1 else value for (value,) in table.columns
    }
    series_by_row = _extract_series(table, x_by_column)
    if axis != DATASET:
        # A grid that varies one key at a time leaves a trainer's other variants as single points, which are dropped.
        trainers = {row: entries[0].trainer for row, entries in table.entries_by_row.items()}
        trainers_with_curve = {trainers[row] for row in trainers if len(series_by_row.get(row, ())) > 1}
        series_by_row = {
            row: series
            for row, series in series_by_row.items()
            if len(series) > 1 or trainers.get(row) not in trainers_with_curve
        }
    return PanelData(table.title, axis, series_by_row, list(x_by_column.values()))


def _get_color(row: str, series: Series, all_rows: list[str]) -> str:
    return CONSTANT_SERIES_COLOR if any(cell.is_constant for cell in series.values()) else f"C{all_rows.index(row)}"


def _get_means_and_errors(series: Series, spread: str) -> tuple[list[Any], list[float]]:
    return [cell.mean for cell in series.values()], [cell.get_spread(spread) or 0 for cell in series.values()]


def _draw_curves(subplot: Axes, panel: PanelData, all_rows: list[str], spread: str) -> None:
    for row, series in panel.series_by_row.items():
        color = _get_color(row, series, all_rows)
        marker = MARKERS[all_rows.index(row) // COLOR_CYCLE_LENGTH % len(MARKERS)]
        line_style: dict[str, Any] = {"linestyle": ":"} if color == CONSTANT_SERIES_COLOR else {"marker": marker}
        means, errors = _get_means_and_errors(series, spread)
        subplot.errorbar(list(series), means, errors, label=escape_mathtext(row), color=color, capsize=2, **line_style)
    if min(panel.x_values) > 0 and max(panel.x_values) >= 16 * min(panel.x_values):
        subplot.set_xscale("log")
        subplot.minorticks_off()
    subplot.set_xticks(panel.x_values, [f"{value:g}" for value in panel.x_values], fontsize=8)


def _draw_bars(subplot: Axes, panel: PanelData, all_rows: list[str], spread: str) -> None:
    width = 0.8 / len(panel.series_by_row)
    for index, (row, series) in enumerate(panel.series_by_row.items()):
        centers = [panel.x_values.index(value) - 0.4 + (index + 0.5) * width for value in series]
        means, errors = _get_means_and_errors(series, spread)
        color = _get_color(row, series, all_rows)
        subplot.bar(centers, means, width, yerr=errors, label=escape_mathtext(row), color=color)
    labels = [escape_mathtext(str(value)) for value in panel.x_values]
    subplot.set_xticks(range(len(labels)), labels, rotation=30, ha="right")
