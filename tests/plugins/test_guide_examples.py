"""The plugins of `docs/extending.md`, and those of the manuals of 0.2.0 and 0.3.0."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

from noisyprompt import cli
from noisyprompt.plugins import load_plugins
from noisyprompt.sweep import local
from tests.support.files import CHECKOUT, read_csv_rows, read_result
from tests.support.plugin_examples import STORED_PLUGINS_DIRECTORY, SYMMETRIC_SOURCE
from tests.support.runs import (
    create_tiny_run,
    have_equal_parameters,
    to_cli_arguments,
    train_tiny_run,
    train_until_epoch,
)


@pytest.mark.slow
def test_loss_plugin_sweeps_on_two_workers_and_predicts(
    tiny_settings, color_dataset, run_cli, reset_plugins, monkeypatch
):
    assert len(SYMMETRIC_SOURCE.splitlines()) < 60
    monkeypatch.setattr(local, "get_visible_gpus", lambda: ["", ""])  # Two workers that see no device.
    sweep_command = "sweep", "grid.yaml", *to_cli_arguments(tiny_settings)
    assert "3 finished, 0 failed" in run_cli(*sweep_command)
    runs = [path.parent for path in Path("output").glob("*/SCE/**/result.json")]
    results = {result["config"]["TRAINER"]["SCE"]["REVERSE_WEIGHT"]: result for result in map(read_result, runs)}
    assert results[1]["epochs"][0]["loss"] < results[4]["epochs"][0]["loss"]
    assert sum(row["given_label"] != row["true_label"] for row in read_csv_rows(runs[0] / "labels.csv")) == 20

    reset_plugins()
    table = run_cli("table", "output")
    assert all(text in table for text in ("REVERSE_WEIGHT 1.0", "REVERSE_WEIGHT 4.0", "neighbour 0.5"))
    assert "Give its module as --plugin" in run_cli("predict", runs[0], color_dataset / "test", fails=True)
    assert "symmetric" not in sys.modules
    rows = run_cli("predict", runs[0], color_dataset / "test", "--plugin", "symmetric").splitlines()[1:]
    correct_count = sum(Path(row.split(",")[0]).parent.name == row.split(",")[1] for row in rows)
    assert 100 * correct_count / len(rows) == pytest.approx(read_result(runs[0])["accuracy"])

    assert "3 finished, 0 to do" in run_cli(*sweep_command)
    reset_plugins()
    Path("symmetric.py").write_text(SYMMETRIC_SOURCE.replace("1 - (-losses)", "2 - (-losses)"))
    assert "other method code" in run_cli(*sweep_command, "TRAINER.NAME", "SCE", fails=True)
    run_cli(*sweep_command, "TRAINER.NAME", "SCE", "SEED", 2)
    assert len(set(re.findall(r"REVERSE_WEIGHT 4.0, \w+ code \w+", run_cli("table", "output")))) == 2


def test_loss_and_noise_of_earlier_manual_still_train(color_dataset, weight_files):
    shutil.copy(STORED_PLUGINS_DIRECTORY / "symmetric.py", ".")
    load_plugins(["symmetric"])
    settings = {"DATASET.NOISE_TYPE": "neighbour", "TRAINER.SCE.REVERSE_WEIGHT": 0, "OPTIM.MAX_EPOCH": 1}
    sce, coop = (train_tiny_run(name, color_dataset, weight_files["vit"], name, settings) for name in ("SCE", "CoOp"))
    assert sce.result["wrong_label_share"] == 0.3
    torch.testing.assert_close(sce.model.context, coop.model.context)


def test_denoiser_plugin_resumes_with_its_state(color_dataset, weight_files):
    load_plugins(["better_half.py"])
    arguments = "BetterHalf", color_dataset, weight_files["vit"]
    train_until_epoch(create_tiny_run(*arguments, "resumed"), 2)
    resumed, uninterrupted = train_tiny_run(*arguments, "resumed"), train_tiny_run(*arguments, "uninterrupted")
    assert resumed.start_epoch == 2
    assert torch.equal(resumed.verdict.score, uninterrupted.verdict.score)
    assert have_equal_parameters(resumed, uninterrupted)


def test_program_that_assigns_to_methods_still_trains(tiny_settings, color_dataset, monkeypatch):
    shutil.copy(CHECKOUT / "tests/stored/format1/small_loss.py", ".")
    sys.path.insert(0, str(Path.cwd()))
    arguments = ["train", str(color_dataset), "--trainer", "SmallLoss", "--output-dir", "run"]
    monkeypatch.setattr(cli, "main", lambda main=cli.main: main([*arguments, *to_cli_arguments(tiny_settings)]))
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path("small_loss.py", run_name="__main__")
    assert [epoch["dropped"] for epoch in read_result("run")["epochs"]] == [0, 20, 20]
