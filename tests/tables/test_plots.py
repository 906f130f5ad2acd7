"""Plots, read back from their figures."""

import pytest

from noisyprompt.tables.layout import Layout
from noisyprompt.tables.plots import plot_metric
from noisyprompt.tables.pond_plots import plot_expert_fractions, plot_loss_gaps, plot_loss_histograms
from tests.support.files import read_csv_rows, read_result
from tests.support.run_records import write_run_record
from tests.support.runs import train_tiny_run


def get_curves(panel):
    return {bars.get_label(): bars.lines[0].get_xydata().tolist() for bars in panel.containers}


def test_plot_metric_defaults_to_noise_rate(tmp_path):
    for noise, seed, accuracy in [(0, 1, 90), (0.25, 1, 80), (0.5, 1, 60), (0.5, 2, 70)]:
        write_run_record(tmp_path, accuracy, noise=noise, seed=seed)
    (panel,) = plot_metric(tmp_path).axes
    assert get_curves(panel) == {
        "ZeroshotCLIP": [[0, 36], [0.25, 36], [0.5, 36]],
        "PoND": [[0, 90], [0.25, 80], [0.5, 65]],
    }


def test_plot_metric_draws_panel_for_each_varied_key(tmp_path):
    write_run_record(tmp_path, 60)
    write_run_record(tmp_path, 40, trainer="CoOp")
    write_run_record(tmp_path, 61, settings={"TRAINER.POND.GCE_Q": 0.7})
    write_run_record(tmp_path, 62, settings={"TRAINER.POND.CLEAN_THRESHOLD": 0.1})
    panels = {panel.get_xlabel(): get_curves(panel) for panel in plot_metric(tmp_path).axes}
    assert panels.keys() == {"TRAINER.POND.GCE_Q", "TRAINER.POND.CLEAN_THRESHOLD"}
    assert panels["TRAINER.POND.CLEAN_THRESHOLD"]["PoND"] == [[0.1, 62], [0.5, 60]]
    (panel,) = plot_metric(tmp_path, layout=Layout(["GCE_Q"])).axes
    assert get_curves(panel) == {
        "ZeroshotCLIP": [[0.5, 36], [0.7, 36]],
        "CoOp": [[0.5, 40], [0.7, 40]],
        "PoND": [[0.5, 60], [0.7, 61]],
    }


@pytest.mark.parametrize(
    ("axis", "overrides", "bars"),
    [
        ("dataset", {"dataset": "dtd"}, {"dtd": 40, "eurosat": 60, "Average": 50}),
        ("shots", {"shots": -1}, {"16": 60, "all": 40}),
        ("CSC", {"settings": {"TRAINER.COOP.CSC": True}}, {"False": 60, "True": 40}),
    ],
)
def test_plot_metric_draws_bars_for_categorical_axis(axis, overrides, bars, tmp_path):
    write_run_record(tmp_path, 60)
    write_run_record(tmp_path, 40, **overrides)
    (panel,) = plot_metric(tmp_path, layout=Layout([axis], rows=["PoND"])).axes
    labels = [label.get_text() for label in panel.get_xticklabels()]
    assert dict(zip(labels, [bar.get_height() for bar in panel.patches], strict=True)) == bars


def test_save_figure_embeds_no_type_3_fonts(run_cli, tmp_path):
    write_run_record(tmp_path, 60)
    run_cli("plot", "accuracy", tmp_path, "--x", "shots", "--row", "PoND=$\\ours$", "--output", tmp_path / "figure.pdf")
    content = (tmp_path / "figure.pdf").read_bytes()
    assert b"/FontFile2" in content
    assert b"/Type3" not in content


def test_plot_rejects_absent_metric_and_inapplicable_options(run_cli, tmp_path):
    write_run_record(tmp_path, 60)
    assert "has the metric seconds" in run_cli("plot", "accuracy", tmp_path, "--metric", "seconds", fails=True)
    assert "apply only to `plot accuracy`" in run_cli("plot", "experts", tmp_path, "--x", "shots", fails=True)


@pytest.mark.slow
def test_pond_plots_match_run_files(color_dataset, weight_files, tmp_path):
    train_tiny_run("PoND", color_dataset, weight_files["resnet"], tmp_path, {"DATASET.NOISE_RATE": 0.4})
    histograms = plot_loss_histograms(tmp_path).axes[0].containers
    assert [sum(bar.get_height() for bar in bars) for bars in histograms] == [24, 16]
    assert [area.get_label() for area in plot_expert_fractions(tmp_path).axes[0].collections] == ["human", "learned"]
    (bar,) = plot_metric(tmp_path).axes[0].patches[1:]
    assert bar.get_height() == read_result(tmp_path)["accuracy"]

    (panel,) = plot_loss_gaps(tmp_path).axes
    name = panel.get_xticklabels()[0].get_text()
    rows = [row for row in read_csv_rows(tmp_path / "losses.csv") if row["given_label"] == name]
    clean_losses = [float(row["human"]) for row in rows if row["true_label"] == name]
    noisy_losses = [float(row["human"]) for row in rows if row["true_label"] != name]
    assert panel.lines[0].get_ydata()[0] == pytest.approx(
        sum(noisy_losses) / len(noisy_losses) - sum(clean_losses) / len(clean_losses)
    )
