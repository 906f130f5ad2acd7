"""Training runs in groups, and reporting their failures."""

import pytest
import torch

from noisyprompt.training import steps
from tests.support.files import read_result
from tests.support.runs import train_tiny_run


@pytest.mark.slow
def test_train_group_matches_single_run(finished_sweep, color_dataset, weight_files, tmp_path):
    settings = {"SEED": 1, "DATASET.NOISE_RATE": 0.4, "USE_CUDA": False}
    single_run = train_tiny_run("PoND", color_dataset, weight_files["resnet"], tmp_path, settings)
    (run_directory,) = finished_sweep.glob("*/PoND/*/sym_0.4*/seed1")
    checkpoint = torch.load(run_directory / "prompt_learner/model.pth.tar-3")
    torch.testing.assert_close(checkpoint["state_dict"]["ctx"], single_run.model.context.detach())
    assert read_result(run_directory)["steps"] == single_run.result["steps"]


@pytest.mark.slow
def test_sweep_lists_failed_run_and_finishes_others(grid_file, run_cli, tmp_path):
    run_names = run_cli("sweep", grid_file, "--output-dir", tmp_path, "--dry-run").splitlines()
    assert (len(run_names), list(tmp_path.iterdir())) == (9, [])
    # A run rejects a directory that holds another program's log.
    (occupied_directory := tmp_path / run_names[1]).mkdir(parents=True)
    (occupied_directory / "log.txt").touch()
    assert f"failed: {occupied_directory}: " in run_cli("sweep", grid_file, "--output-dir", tmp_path, fails=True)
    assert len(list(tmp_path.rglob("result.json"))) == 7
    assert f"{occupied_directory.name} (not finished)" in run_cli("table", tmp_path)


def test_train_group_keeps_traceback_until_run_finishes(coop_grid_file, run_cli, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(steps, "encode_text", lambda models: 1 / 0)
        message = run_cli("sweep", coop_grid_file, "--output-dir", tmp_path, fails=True)
    paths = list(tmp_path.rglob("traceback.txt"))
    assert len(paths) == 2
    for path in paths:
        assert f"ZeroDivisionError: division by zero (see {path})" in message
        assert "encode_text(" in path.read_text()
    run_cli("sweep", coop_grid_file, "--output-dir", tmp_path)
    assert not list(tmp_path.rglob("traceback.txt"))
