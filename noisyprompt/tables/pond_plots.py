"""Plots of how PoND's prompts separate clean from noisy labels."""

import csv
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import unescape_formula
from noisyprompt.runs.run_directory import LOSSES_FILE, RESULT_FILE
from noisyprompt.runs.serialization import read_record
from noisyprompt.tables.figures import create_figure, escape_mathtext
from noisyprompt.tables.results import read_runs
from noisyprompt.tables.run_grouping import NOISE, RunEntry
from noisyprompt.tables.table import build_tables

MAX_CLASS_TICK_LABELS = 50


def plot_loss_histograms(directory: Path) -> Figure:
    """Return PoND's Figure 3 for the run in `directory`: each prompt's losses on clean and on noisy labels."""
    prompts, rows_by_status = _read_losses(directory)
    figure, panels = create_figure([f"{prompt} prompt" for prompt in prompts], "scaled loss", "samples")
    for panel, prompt in zip(panels, prompts, strict=True):
        for status, rows in sorted(rows_by_status.items()):
            panel.hist([float(row[prompt]) for row in rows], bins=25, range=(0, 1), alpha=0.6, label=status)
        panel.legend(frameon=False)
    return figure


def plot_loss_gaps(directory: Path) -> Figure:
    """Return PoND's Figure 4 for the run in `directory`: noisy minus clean mean loss, by given class and prompt."""
    prompts, rows_by_status = _read_losses(directory)
    groups = defaultdict(list)
    for status, rows in rows_by_status.items():
        for row in rows:
            groups[row["given_label"], status].append(row)
    classes = [name for name, status in groups if status == "clean" and (name, "noisy") in groups]
    if not classes:
        raise UserError(f"No class in {directory} has both clean and known noisy labels. Give a run with added noise.")

    def compute_mean_loss(class_name: str, status: str, prompt: str) -> float:
        return statistics.fmean(float(row[prompt]) for row in groups[class_name, status])

    figure, (panel,) = create_figure([""], "class", "gap in mean scaled loss", panel_width=10)
    for prompt in prompts:
        gaps = [compute_mean_loss(name, "noisy", prompt) - compute_mean_loss(name, "clean", prompt) for name in classes]
        panel.plot(gaps, marker="o", markersize=4, linestyle="none", label=prompt)
    if len(classes) <= MAX_CLASS_TICK_LABELS:
        labels = [escape_mathtext(unescape_formula(name)) for name in classes]
        panel.set_xticks(range(len(classes)), labels, rotation=45, ha="right")
    panel.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def plot_expert_fractions(directory: Path) -> Figure:
    """Return PoND's Figure 7 for the runs under `directory`, averaged over the seeds of each setting.

    It shows, by epoch, the fraction of the classes for which each prompt is the expert.
    """
    histories_by_title = defaultdict(list)
    for table in build_tables(read_runs(directory)):
        for row, entries in table.entries_by_row.items():
            for entry in entries:
                if history := _read_expert_fractions(entry):
                    histories_by_title[f"{table.title}\n{row}, {entry.protocol[NOISE]}"].append(history)
    if not histories_by_title:
        raise UserError(f"There is no finished PoND run under {directory}. Give a directory that contains one.")
    figure, panels = create_figure(list(histories_by_title), "epoch", "fraction of the classes")
    for panel, histories in zip(panels, histories_by_title.values(), strict=True):
        fractions = np.mean([[list(epoch.values()) for epoch in history] for history in histories], 0)
        panel.stackplot(np.arange(1, len(fractions) + 1), fractions.T, labels=list(histories[0][0]))
        panel.margins(0)
        panel.legend(fontsize=8, loc="lower right")
    return figure


def _read_losses(directory: Path) -> tuple[list[str], dict[str, list[dict[str, str]]]]:
    """Return the prompts' names, and the CSV rows by status: "clean", "noisy", or "all" without a true label."""
    if not (directory / LOSSES_FILE).is_file():
        raise UserError(f"{directory} has no {LOSSES_FILE}. Give the directory of one finished PoND run.")
    with (directory / LOSSES_FILE).open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        rows = list(csv.DictReader(file))
    rows_by_status: dict[str, list[dict[str, str]]] = {}
    for row in rows:
        status = "clean" if row["given_label"] == row["true_label"] else "noisy" if row["true_label"] else "all"
        rows_by_status.setdefault(status, []).append(row)
    _filepath, _given_label, _true_label, *prompts = rows[0]
    return prompts, rows_by_status


def _read_expert_fractions(entry: RunEntry) -> list[dict[str, float]]:
    """Return each epoch's fractions by prompt, or nothing if `entry` is not a finished PoND run."""
    if entry.run.missing_reason or entry.run.dassl_settings is not None:
        return []
    epochs = read_record(entry.run.directory / RESULT_FILE).get("epochs") or []
    return [epoch["expert_shares"] for epoch in epochs if "expert_shares" in epoch]
