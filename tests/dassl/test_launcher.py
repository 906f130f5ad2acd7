"""`python -m noisyprompt.dassl` on the fake CoOp, which fails on current Python and torch as the real one does."""

import os
import pickle
from pathlib import Path

import pytest
import torch

from noisyprompt._internal.checkpoint_reader import read_checkpoint
from noisyprompt.runs.dassl_log import read_dassl_log
from tests.dassl.conftest import FAKE_COOP
from tests.support.files import read_result
from tests.support.plugin_examples import SYMMETRIC_SOURCE

WARMUP_SETTINGS = {
    "OPTIM.MAX_EPOCH": 5,
    "OPTIM.WARMUP_EPOCH": 1,
    "OPTIM.WARMUP_TYPE": "constant",
    "TRAIN.CHECKPOINT_FREQ": 1,
    "DATASET.NAME": "PickledShots",
}
INTERRUPTING_PLUGIN = """
import components
def interrupt(self):
    if self.epoch == 2:
        raise InterruptedError
components.Linear.before_epoch = interrupt
"""


class DirectoryCreator:
    """Unpickling this without restrictions creates the directory `created`."""

    def __reduce__(self):
        return os.mkdir, ("created",)


def test_project_trainer_trains_and_evaluates_with_hub_weights(launch, dassl_directory, weight_files, monkeypatch):
    requests = []
    monkeypatch.setattr(
        "noisyprompt.encoders.sources.try_to_load_from_cache",
        lambda repository, name: requests.append(repository) or weight_files["resnet"],
    )
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    files_before = {*FAKE_COOP.rglob("*"), *dassl_directory.rglob("*")}
    assert launch("--trainer", "ClipLinear", "--output-dir", "run", settings=WARMUP_SETTINGS) == 0
    assert requests == ["timm/resnet50_clip.openai"]
    lines = Path("run/log.txt").read_text().splitlines()
    assert {"CLIP's logit_scale is 3.0", "Finish training", "Finished training"} <= set(lines)
    assert "Label noise: 12 of 24 training labels are wrong" in lines

    evaluation_flags = "--eval-only", "--model-dir", "run", "--load-epoch", 5
    assert launch("--trainer", "Linear", "--output-dir", "test", *evaluation_flags, settings=WARMUP_SETTINGS) == 0
    assert read_dassl_log(Path("test")).metrics["accuracy"] == read_dassl_log(Path("run")).metrics["accuracy"]
    assert {*FAKE_COOP.rglob("*"), *dassl_directory.rglob("*")} == files_before


def test_resumed_run_continues_its_schedule_and_its_log(launch):
    flags = "--trainer", "Linear", "--output-dir", "run"
    Path("interrupting.py").write_text(INTERRUPTING_PLUGIN)
    with pytest.raises(InterruptedError):
        launch(*flags, settings=WARMUP_SETTINGS, launcher_flags=["--plugin", "interrupting.py"])
    first_checkpoint_time = Path("run/linear/model.pth.tar-1").stat().st_mtime_ns
    assert launch(*flags, settings=WARMUP_SETTINGS) == 0
    assert Path("run/linear/model.pth.tar-1").stat().st_mtime_ns == first_checkpoint_time
    # The checkpoint of an epoch holds the next one's rate. The cosine starts after the warm-up.
    checkpoints = [read_checkpoint(Path(f"run/linear/model.pth.tar-{epoch}")) for epoch in range(1, 6)]
    expected = 0.02 * (1 + torch.cos(torch.pi * torch.arange(5) / 5)) / 2
    assert [saved["optimizer"]["param_groups"][0]["lr"] for saved in checkpoints] == pytest.approx(expected.tolist())
    assert [path.name for path in Path("run").glob("log.txt*")] == ["log.txt"]
    assert "accuracy" in read_dassl_log(Path("run")).metrics


def test_pickles_and_checkpoints_run_no_code(launch, capsys):
    Path("shots.pkl").write_bytes(pickle.dumps({"train": DirectoryCreator()}))
    assert launch("--trainer", "Linear", "--output-dir", "run", settings={"DATASET.NAME": "PickledShots"}) == 1
    assert "shots.pkl is corrupt, or holds more than built-in values" in capsys.readouterr().err

    Path("model/linear").mkdir(parents=True)
    weights = {"2.weight": torch.zeros(4, 3), "2.bias": torch.zeros(4)}
    torch.save({"state_dict": weights, "scheduler": DirectoryCreator()}, "model/linear/model.pth.tar-1")
    assert (
        launch("--trainer", "Linear", "--output-dir", "test", "--eval-only", "--model-dir", "model", "--load-epoch", 1)
        == 0
    )
    assert read_dassl_log(Path("test")).metrics["accuracy"] == 25
    assert not Path("created").exists()


def test_plugin_trainer_runs_in_project(launch):
    Path("symmetric.py").write_text(SYMMETRIC_SOURCE)
    settings = {"TRAINER.SCE.REVERSE_WEIGHT": 2}
    assert (
        launch("--trainer", "SCE", "--output-dir", "run", settings=settings, launcher_flags=["--plugin=symmetric"]) == 0
    )
    assert read_result("run")["config"]["TRAINER"]["SCE"] == {"REVERSE_WEIGHT": 2.0}
    assert Path("run/log.txt").read_text().count("=> result") == 1
