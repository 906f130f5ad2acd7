"""Which runs a sweep treats as finished."""

import shutil

import pytest


@pytest.mark.slow
def test_sweep_skips_finished_runs(grid_file, finished_sweep, run_cli):
    assert "8 finished, 0 to do" in run_cli("sweep", grid_file, "--output-dir", finished_sweep, "--dry-run")


def test_sweep_rejects_finished_run_after_data_changed(grid_file, color_dataset, run_cli, tmp_path):
    data = shutil.copytree(color_dataset, tmp_path / "data")
    command = "sweep", grid_file, "--output-dir", tmp_path / "out", "DATASET.NAME", data, "TRAINER.NAME", "KernelEM"
    run_cli(*command)
    (data / "train/red/0.png").rename(data / "train/yellow/moved.png")
    assert "other images, labels or class names" in run_cli(*command, fails=True)
