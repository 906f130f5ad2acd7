"""Render tables as Markdown, LaTeX or CSV. User-supplied names are escaped in each."""

import io
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from noisyprompt._internal.errors import make_unknown_name_error
from noisyprompt._internal.files import print_csv
from noisyprompt.tables.cells import SPREADS, Cell, Comparison, run_paired_t_test
from noisyprompt.tables.layout import Column
from noisyprompt.tables.run_grouping import DATASET, NOISE, format_setting
from noisyprompt.tables.table import COST_METRICS, ResultsTable

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # The preceding row's `\\` would parse them as arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
# The characters that pdfLaTeX cannot typeset without packages: everything but ASCII and most Latin-1 letters.
UNSUPPORTED_BY_PDFLATEX = re.compile("[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]+")
# LaTeX fails when too many floats are pending.
TABLES_BETWEEN_PAGE_BREAKS = 36


@dataclass(frozen=True)
class TableStyle:
    """The statistics that a cell shows in addition to its mean."""

    # A key of `SPREADS`.
    spread: str = "std"
    show_published: bool = True
    # The row that the others are tested against. Empty for no test.
    reference_row: str = ""

    def validate(self, tables: Sequence[ResultsTable]) -> None:
        """Raise a `UserError` if `reference_row` is set, but is a row of none of `tables`."""
        rows = dict.fromkeys(row for table in tables for row in table.rows)
        if self.reference_row and self.reference_row not in rows:
            raise make_unknown_name_error("row", self.reference_row, rows)


class Markup(NamedTuple):
    """A markup language's escape function, and its `%` templates for bold text and for a footnote's number."""

    escape: Callable[[str], str]
    bold_template: str
    footnote_template: str


def _escape_markdown(text: str) -> str:
    # An underscore inside a word needs no escaping.
    return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    printable = "".join(character if character.isprintable() else "?" for character in " ".join(text.split()))
    # Only XeLaTeX and LuaLaTeX define \Umathchar, and they get the original characters. pdfLaTeX would fail on them.
    return UNSUPPORTED_BY_PDFLATEX.sub(r"\\ifdefined\\Umathchar \g<0>\\else?\\fi{}", printable.translate(LATEX_ESCAPES))


MARKDOWN = Markup(_escape_markdown, "**%s**", "†%d")
LATEX = Markup(_escape_latex, r"\textbf{%s}", r"$^{\dagger %d}$")
DEFAULT_STYLE = TableStyle()


def _collect_caveats(table: ResultsTable) -> list[str]:
    return list(dict.fromkeys(caveat for cell in table.cells for caveat in cell.caveats))


def _compare_with_reference(table: ResultsTable, row: str, column: Column, style: TableStyle) -> Comparison | None:
    reference = table.rows.get(style.reference_row, {}).get(column)
    return run_paired_t_test(table.rows[row][column], reference) if reference and row != style.reference_row else None


def _format_legend(table: ResultsTable, style: TableStyle, markup: Markup) -> str:
    legend = table.metric if table.metric in COST_METRICS else f"{table.metric} in %"
    legend += ": mean" if style.spread == "none" else f": mean ± {SPREADS[style.spread]} (seeds)"
    # In Markdown, the metrics' names and the brackets need no escaping.
    legend = legend if markup is MARKDOWN else markup.escape(legend)
    if style.show_published and any(cell.published for cell in table.cells):
        legend += " [published]"
    if style.reference_row in table.rows:
        legend += f"; then the difference from {markup.escape(style.reference_row)}, and p of a t-test paired by seed"
    return f"{legend}."


def _format_notes(table: ResultsTable, markup: Markup) -> list[str]:
    rows_by_note = defaultdict(list)
    for row in table.rows:
        for note in table.get_notes(row):
            rows_by_note[note].append(row)
    notes = [markup.escape(f"{', '.join(rows)}: {note}.") for note, rows in rows_by_note.items()]
    for number, caveat in enumerate(_collect_caveats(table), 1):
        notes.append(f"{markup.footnote_template % number} {markup.escape(caveat)}")
    return notes


def _format_rows(table: ResultsTable, style: TableStyle, markup: Markup) -> list[list[str]]:
    """Return the text of each row: its name, then its cells."""
    texts_by_row = {row: [markup.escape(row)] for row in table.rows}
    caveats = _collect_caveats(table)
    for column in table.columns:
        best_mean = table.get_best_mean(column)
        for row, cells in table.rows.items():
            cell = cells.get(column, Cell())
            text = _format_cell(cell, best_mean, style, markup)
            text += "".join(f" {markup.footnote_template % (caveats.index(caveat) + 1)}" for caveat in cell.caveats)
            if cell.values_by_seed and (comparison := _compare_with_reference(table, row, column, style)):
                difference, p_value = comparison
                p_text = f"p {markup.escape('<')} 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
                text += f"; {difference:+.2f}, {p_text}"
            texts_by_row[row].append(text)
    return list(texts_by_row.values())


def _format_cell(cell: Cell, best_mean: float | None, style: TableStyle, markup: Markup) -> str:
    text = "-"
    if cell.mean is not None:
        text = f"{cell.mean:.2f}"
        if text == f"{best_mean:.2f}":
            text = markup.bold_template % text
        if (spread := cell.get_spread(style.spread)) is not None:
            text += f" {markup.escape('±')} {spread:.2f}"
        if cell.values_by_seed and style.spread != "none":
            text += f" ({len(cell.values_by_seed)})"
    return f"{text} [{cell.published:.2f}]" if cell.published and style.show_published else text


def render_markdown(tables: Sequence[ResultsTable], style: TableStyle = DEFAULT_STYLE) -> str:
    """Return `tables` as Markdown in `style`, each with its title, legend, notes and missing runs."""
    blocks = []
    for table in tables:
        labels = [_escape_markdown(" ".join(table.get_column_labels(column))) for column in table.columns]
        rows = [["Trainer", *labels], ["---"] * (len(labels) + 1), *_format_rows(table, style, MARKDOWN)]
        blocks.append(f"### {_escape_markdown(table.title)}\n")
        blocks.append("".join(f"| {' | '.join(cells)} |\n" for cells in rows))
        blocks += [f"{line}\n" for line in (_format_legend(table, style, MARKDOWN), *_format_notes(table, MARKDOWN))]
        if table.missing_runs:
            blocks.append("Missing:\n\n" + "".join(f"- {_escape_markdown(run)}\n" for run in table.missing_runs))
    return "\n".join(blocks)


def render_latex(tables: Sequence[ResultsTable], style: TableStyle = DEFAULT_STYLE) -> str:
    """Return a LaTeX `table` environment in `style` for each of `tables`. They need the `booktabs` package."""
    environments = []
    for index, table in enumerate(tables):
        caption = f"{_escape_latex(table.title)}; {_format_legend(table, style, LATEX)}"
        if table.missing_runs:  # Listed in comments, since TeX fails on a caption of thousands of characters.
            caption += f" Missing runs or seeds: {len(table.missing_runs)}."
        lines = [r"\clearpage"] if index and index % TABLES_BETWEEN_PAGE_BREAKS == 0 else []
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [f"% Missing: {' '.join(run.split())}" for run in table.missing_runs]
        lines += [rf"\begin{{tabular}}{{l{'c' * len(table.columns)}}}", r"\toprule"]
        lines += [*_format_latex_header(table), r"\midrule"]
        lines += [" & ".join(cells) + r" \\" for cells in _format_rows(table, style, LATEX)]
        lines += [r"\bottomrule", r"\end{tabular}"]
        lines += [rf"\par\smallskip{{\footnotesize {note}}}" for note in _format_notes(table, LATEX)]
        environments.append("\n".join([*lines, r"\end{table}", ""]))
    return "\n".join(environments)


def _format_latex_header(table: ResultsTable) -> list[str]:
    """Return a header row for each axis. A label spans the adjacent columns that share it."""
    column_labels = [[_escape_latex(label) for label in table.get_column_labels(column)] for column in table.columns]
    lines = []
    for depth in range(1, len(table.axes)):
        spans, rules, start = [""], "", 2
        for prefix, members in itertools.groupby(labels[:depth] for labels in column_labels):
            width = len(list(members))
            spans.append(rf"\multicolumn{{{width}}}{{c}}{{{prefix[-1]}}}")
            rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}"
            start += width
        lines += [" & ".join(spans) + r" \\", rules]
    return [*lines, " & ".join(["Trainer", *(labels[-1] for labels in column_labels)]) + r" \\"]


def render_csv(tables: Sequence[ResultsTable], style: TableStyle = DEFAULT_STYLE) -> str:
    """Return `tables` as CSV, with a record for each cell and for each missing run. `style` may add columns."""
    header = ["dataset", "protocol", "trainer", "noise_type", "noise_rate", "metric", "mean", "std", "seeds"]
    header += ["values", "published", "missing", "notes"]
    header += [axis for axis in tables[0].axes if axis not in (DATASET, NOISE)]
    header += ["ci95"] if style.spread == "ci95" else []
    header += ["difference", "p_value"] if style.reference_row else []
    records: list[dict[str, object]] = []
    for table in tables:
        protocol = [format_setting(key, value) for key, value in table.protocol.items() if key not in (DATASET, NOISE)]
        shared = {"dataset": table.protocol.get(DATASET), "protocol": ", ".join(protocol)}
        for row, cells in table.rows.items():
            columns = [column for column in table.columns if column in cells]
            records += [shared | _get_csv_fields(table, row, column, style) for column in columns]
        records += [shared | {"missing": run} for run in table.missing_runs]
    buffer = io.StringIO()
    print_csv(buffer, header, ([record.get(name) for name in header] for record in records))
    return buffer.getvalue()


def _get_csv_fields(table: ResultsTable, row: str, column: Column, style: TableStyle) -> dict[str, object]:
    cell = table.rows[row][column]
    fields = table.protocol | dict(zip(table.axes, column, strict=True))
    fields |= {"dataset": fields.get(DATASET), "trainer": row, "metric": table.metric}
    fields["noise_type"], fields["noise_rate"] = fields.get(NOISE, (None, None))
    if cell.is_constant and cell.fixed_mean is not None:
        cell = Cell({0: cell.fixed_mean}, cell.published, cell.caveats)
    fields["seeds"] = len(cell.values_by_seed)
    fields["values"] = " ".join(f"{value:.2f}" for _, value in sorted(cell.values_by_seed.items()))
    fields["notes"] = "; ".join([*table.get_notes(row), *cell.caveats])
    numbers = {"mean": cell.mean, "std": cell.standard_deviation}
    if style.show_published:
        numbers["published"] = cell.published
    if style.spread == "ci95":
        numbers["ci95"] = cell.confidence_half_width
    if comparison := _compare_with_reference(table, row, column, style):
        numbers["difference"], fields["p_value"] = comparison
    return fields | {name: round(number, 4) for name, number in numbers.items() if number is not None}


RENDERERS = {"markdown": render_markdown, "latex": render_latex, "csv": render_csv}
