"""Evaluating a run on other classes or data, with `--eval-only` and in a grid."""

import json
import random
import re
from pathlib import Path
from unittest.mock import ANY

import pytest

from noisyprompt.commands import coop_train
from tests.support.files import read_result
from tests.support.images import write_class_directories
from tests.support.runs import TINY_SETTINGS, train_tiny_run

BASE_CLASS_SETTINGS = {
    "DATASET.SUBSAMPLE_CLASSES": "base",
    "TRAINER.COOP.CLASS_TOKEN_POSITION": "front",
    "OPTIM.MAX_EPOCH": 1,
}


@pytest.fixture
def gray_dataset(tmp_path, monkeypatch):
    """A dataset that shares no class with `color_dataset`. Also changes to `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    colors = {"black": (9, 9, 9), "gray": (120, 120, 120), "white": (240, 240, 240)}
    for split in ("train", "test"):
        write_class_directories(tmp_path / "grays" / split, 2, random.Random(split), colors)
    return tmp_path / "grays"


@pytest.fixture
def write_grid(color_dataset, weight_files, gray_dataset):
    """A function that writes a grid with two evaluations, updated by `entries`, and returns its path."""

    def write(**entries):
        grid = {
            "datasets": str(color_dataset),
            "backbones": weight_files["vit"],
            "trainers": "CoOp",
            "shots": 5,
            "seeds": [1, 2],
            "evaluate": [{"DATASET.SUBSAMPLE_CLASSES": "new"}, {"datasets": str(gray_dataset)}],
        }
        Path("grid.yaml").write_text(json.dumps(TINY_SETTINGS | BASE_CLASS_SETTINGS | grid | entries))
        return "grid.yaml"

    return write


@pytest.mark.slow
def test_eval_only_inherits_settings_of_run(color_dataset, weight_files, gray_dataset, run_cli):
    settings = BASE_CLASS_SETTINGS | {"SEED": 7, "DATASET.NUM_SHOTS": 10}
    run = train_tiny_run("PoND", color_dataset, weight_files["vit"], "run", settings)
    for model_dir in ("run", "run/prompt_learner", "run/prompt_learner/model.pth.tar-1"):
        output = run_cli("train", color_dataset, "--eval-only", "--model-dir", model_dir)
        assert f"PoND accuracy {run.result['accuracy']:.2f}%" in output
    assert [path.name for path in Path("output").iterdir()] == ["evaluations"]

    run_cli("train", gray_dataset, "--eval-only", "--model-dir", "run", "--output-dir", "transfer")
    assert (read_result("transfer")["test_images"], read_result("transfer")["config"]["SEED"]) == (6, 7)

    arguments = ["--eval-only", "--model-dir", "run", "--output-dir", "new", "DATASET.SUBSAMPLE_CLASSES", "new"]
    assert coop_train.main(arguments) == 0
    unused_nodes = dict.fromkeys(("PROMPTSRC", "MAPLE", "NAMVP", "TECOPROMPT"), ANY)
    assert read_result("new")["config"]["TRAINER"] == run.result["config"]["TRAINER"] | unused_nodes


@pytest.mark.slow
def test_grid_trains_and_then_evaluates(write_grid, color_dataset, gray_dataset, run_cli):
    assert "12 finished, 0 failed" in run_cli("sweep", write_grid(noise=[0.2, 0.4]))
    assert "12 finished, 0 to do" in run_cli("sweep", "grid.yaml")
    table = run_cli("table", "output", "--columns", "classes")
    assert re.search(r"\| base +\| new +\| H +\|", table)
    assert "trained on" in table
    assert "not finished" not in table
    assert "evaluated with" not in table

    result = read_result(next(Path("output/evaluations").glob("grays*/**/seed2")))
    assert result["trained_with"]["SEED"] == 2
    checkpoint = result["evaluated_checkpoint"]
    assert result["config"]["EVALUATED_RUN"] == str(Path(checkpoint).parent.parent)
    run_cli("train", gray_dataset, "--eval-only", "--model-dir", checkpoint, "--output-dir", "manual run")
    assert read_result("manual run")["accuracy"] == result["accuracy"]

    Path("output").rename("moved")
    assert "0 to do" in run_cli("sweep", "grid.yaml", "--output-dir", "moved")
    first, second = sorted(Path("moved").glob(f"{color_dataset.name}*/**/model.pth.tar-1"))[:2]
    first.write_bytes(second.read_bytes())
    assert run_cli("sweep", "grid.yaml", "--output-dir", "moved", fails=True).count("other prompts") == 2


@pytest.mark.parametrize(
    ("evaluate", "message"),
    [
        ([{"seeds": 3}], "only choose what to test on"),
        ("new", "list of mappings"),
        ({"datasets": "dttd"}, "Unknown dataset"),
    ],
)
def test_grid_rejects_invalid_evaluate_section(evaluate, message, write_grid, run_cli):
    assert message in run_cli("sweep", write_grid(evaluate=evaluate), fails=True)


def test_grid_skips_evaluations_of_failed_training(write_grid, run_cli):
    variants = [{}, {"trainers": "KernelEM", "evaluate": []}]
    *run_names, summary = run_cli("sweep", write_grid(variants=variants, seeds=1), "--dry-run").splitlines()
    assert summary.startswith("4 runs")
    Path("output", run_names[0]).mkdir(parents=True)
    Path("output", run_names[0], "log.txt").touch()  # Another program's log makes the training fail.
    assert run_cli("sweep", "grid.yaml", fails=True).count("Its training failed") == 2
