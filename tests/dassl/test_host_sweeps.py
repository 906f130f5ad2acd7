"""Grids that name a trainer of the fake CoOp."""

import json
from pathlib import Path

import pytest

from noisyprompt import UserError
from noisyprompt.sweep.grid import read_grid
from tests.dassl.conftest import FAKE_COOP
from tests.support.files import read_csv_rows

HOST = {"script": str(FAKE_COOP / "train.py")}


def read_test_grid(directory, **content):
    (path := directory / "grid.yaml").write_text(json.dumps({"datasets": "eurosat", "noise": 0.5} | content))
    return read_grid(str(path), directory, {})


def get_arguments(config):
    words = [word for word in config.command[1:] if word != "--eval-only"]
    return dict(zip(words[::2], words[1::2], strict=True))


@pytest.mark.slow
def test_sweep_and_table_hold_project_trainer_and_ours(dassl_directory, color_dataset, weight_files, run_cli):
    grid = {
        "datasets": str(color_dataset),
        "trainers": ["PoND", "host:Linear"],
        "backbones": weight_files["vit"],
        "noise": 0.5,
        "OPTIM.MAX_EPOCH": 1,
        "host": HOST | {"TRAINER.DENOISER": "PoND", "INPUT.SIZE": [64, 64], "DATALOADER.NUM_WORKERS": 1},
    }
    Path("grid.yaml").write_text(json.dumps(grid))
    assert "2 finished, 0 failed" in run_cli("sweep", "grid.yaml")
    assert "2 runs: 2 finished, 0 to do" in run_cli("sweep", "grid.yaml")
    first, second = (
        [(row["filepath"], row["given_label"]) for row in read_csv_rows(path)] for path in Path().rglob("labels.csv")
    )
    assert first == second
    table = run_cli("table", "output")
    assert table.count("###") == 1
    assert "| PoND (MAX_EPOCH 1) |" in table and "| Linear (MAX_EPOCH 1, host with PoND) |" in table


def test_failed_project_run_is_reported_with_its_error(tmp_path, color_dataset, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("python").write_text("#!/bin/sh\necho 'KeyError: TRAINER.TYPO' >&2\nexit 1\n")
    Path("python").chmod(0o700)
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    Path("grid.yaml").write_text(json.dumps({"datasets": str(color_dataset), "trainers": "host:Linear", "host": HOST}))
    assert "exited with status 1: KeyError: TRAINER.TYPO" in run_cli("sweep", "grid.yaml", fails=True)


def test_axes_multiply_only_the_runs_that_they_affect(tmp_path):
    grid = read_test_grid(
        tmp_path,
        trainers=["CoOp", "host:CoOp"],
        host=HOST | {"TRAINER.DENOISER": ["", "PoND"], "TRAINER.LINEAR.SCALE": [1, 2]},
        **{"TRAINER.POND.CLEAN_THRESHOLD": [0.4, 0.6], "INPUT.VIEWS": [1, 2]},
    )
    host_arguments = [get_arguments(config) for config in grid.configs if config.trainer.name == "host:CoOp"]
    keys = "TRAINER.LINEAR.SCALE", "TRAINER.DENOISER", "TRAINER.POND.CLEAN_THRESHOLD"
    denoisers = ("", ""), ("PoND", "0.4"), ("PoND", "0.6")
    expected = [(scale, *denoiser) for scale in "12" for denoiser in denoisers]
    assert sorted(tuple(arguments.get(key, "") for key in keys) for arguments in host_arguments) == expected
    assert len(grid.configs) == 6 + 2
    shared = {"DATASET.NAME": "EuroSAT", "DATASET.NUM_SHOTS": "16", "DATASET.NOISE_RATE": "0.5", "OPTIM.LR": "0.002"}
    assert all(shared.items() <= arguments.items() for arguments in host_arguments)


def test_config_file_replaces_preset_and_identifies_run(tmp_path):
    grids = []
    for epoch_count in (3, 4):
        (config_file := tmp_path / "recipe.yaml").write_text(f"OPTIM: {{MAX_EPOCH: {epoch_count}}}")
        host = HOST | {"config_file": str(config_file)}
        grids.append(read_test_grid(tmp_path, trainers="host:Linear", host=host, evaluate={"datasets": "dtd"}))
    [training], [evaluation] = grids[1].configs, grids[1].evaluations
    assert grids[0].configs[0].output_dir != training.output_dir
    assert "OPTIM.LR" not in get_arguments(training)
    expected = {"--model-dir": training.output_dir, "--load-epoch": "4", "DATASET.NAME": "DescribableTextures"}
    assert expected.items() <= get_arguments(evaluation).items() and "--eval-only" in evaluation.command


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"trainers": "host:Linear"}, "needs the grid's `host` section"),
        ({"trainers": "host:Linear", "host": {"script": "missing.py"}}, "missing.py, which is not a file"),
        ({"trainers": "host:Linear", "host": "train.py"}, "must be a mapping"),
        ({"trainers": "host:Linear", "host": HOST | {"TRAINER.DENOISER": "Pond"}}, "Unknown TRAINER.DENOISER"),
        ({"trainers": "CoOp", "host": HOST}, "none of its `trainers` is the project's"),
        ({"trainers": "CoOp", "TRAINER.DENOISER": "PoND"}, "Move it into the grid's `host`"),
    ],
)
def test_invalid_host_grid_is_rejected(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_test_grid(tmp_path, **content)
