"""`noisyprompt train`: flags, files, logs, and the errors for invalid input."""

import os
import re
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import noisyprompt
from noisyprompt.prompts.model import Output
from tests.support.files import read_csv_rows, read_directory_contents, read_result
from tests.support.runs import create_tiny_run


def test_train_writes_log_result_labels_and_checkpoints(run_train, tmp_path):
    run_train(
        "--noise",
        0.5,
        "--seed",
        0,
        "TEST.PER_CLASS_RESULT",
        True,
        "TEST.COMPUTE_CMAT",
        "true",
        "TRAIN.CHECKPOINT_FREQ",
        2,
    )
    directory = tmp_path / "run"
    log, result, rows = (
        (directory / "log.txt").read_text(),
        read_result(directory),
        read_csv_rows(directory / "labels.csv"),
    )
    assert re.search(
        r"epoch \[2/3\] batch \[1/\d\] time \S+ \S+ data \S+ \S+ loss \S+ \S+ acc \S+ \S+ lr 2.0000e-02 eta 0:", log
    )
    assert re.search(r"epoch \[3/3\] labels: kept \d+ \(\S+% rightly\), relabelled \d+.*, dropped \d+", log)
    assert "no description or synonym prompts" in log
    assert f"* accuracy: {result['accuracy']:.1f}%" in log.partition("Finish training\nFinished training")[2]
    assert "* class: 2 (red)\ttotal: 5" in log
    assert torch.load(directory / "cmat.pt").diagonal().mean() == pytest.approx(result["accuracy"] / 100)
    assert list(rows[0]) == [
        "filepath",
        "given_label",
        "true_label",
        "predicted_label",
        "label_score",
        "is_label_issue",
    ]
    assert sum(row["given_label"] != row["true_label"] for row in rows) == result["detection"]["wrong"] == 20
    assert (result["format_version"], result["config"]["SEED"], len(result["epochs"])) == (2, 0, 3)
    assert result["seconds"]["total"] > result["seconds"]["train"] > 0
    assert sorted(os.listdir(directory / "prompt_learner")) == ["checkpoint", "model.pth.tar-2", "model.pth.tar-3"]
    assert torch.load(directory / "prompt_learner/model.pth.tar-3", weights_only=True)["state_dict"]["ctx"].shape == (
        4,
        128,
    )
    events = EventAccumulator(str(directory / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3]


def test_train_skips_same_run_and_rejects_different_run(run_train, color_dataset, tmp_path):
    dataset = shutil.copytree(color_dataset, tmp_path / "data")
    run_train("--noise", 0, dataset=dataset)
    contents_before = read_directory_contents(tmp_path / "run")
    assert "holds this run, finished" in run_train("--noise", "0.0", "TRAIN.PRINT_FREQ", 1, dataset=dataset)
    assert "DATASET.NOISE_RATE 0.0 instead of 0.5" in run_train("--noise", 0.5, dataset=dataset, fails=True)
    shutil.copy(dataset / "train/red/0.png", dataset / "train/yellow/0.png")
    assert "other images, labels or class names" in run_train(dataset=dataset, fails=True)
    assert read_directory_contents(tmp_path / "run") == contents_before


@pytest.mark.parametrize("name", ["labels.csv", "log.txt", "prompt_learner/model.pth.tar-50"])
def test_train_does_not_overwrite_foreign_files(name, run_train, tmp_path):
    (path := tmp_path / "run" / name).parent.mkdir(parents=True)
    path.write_text("mine")
    assert f"holds {name} from elsewhere" in run_train(fails=True)
    assert path.read_text() == "mine"


def test_train_rejects_locked_run_directory(color_dataset, weight_files, tmp_path):
    first, second = (create_tiny_run("CoOp", color_dataset, weight_files["vit"], tmp_path) for _ in range(2))
    assert first.open()
    with pytest.raises(noisyprompt.UserError, match="Another process"):
        second.train()
    first.close()


def test_train_stores_generated_seed(run_train, tmp_path):
    run_train("--seed", -1)
    assert read_result(tmp_path / "run")["config"]["SEED"] >= 0
    assert "finished" in run_train("--seed", -1)


def test_eval_only_evaluates_base_and_new_classes(run_train, tmp_path):
    run_train("DATASET.SUBSAMPLE_CLASSES", "base")
    evaluation_flags, contents_before = (
        ("--eval-only", "--model-dir", tmp_path / "run", "DATASET.SUBSAMPLE_CLASSES"),
        read_directory_contents(tmp_path / "run"),
    )
    assert f"* accuracy: {read_result(tmp_path / 'run')['accuracy']:.1f}%" in run_train(*evaluation_flags, "base")
    assert read_directory_contents(tmp_path / "run") == contents_before
    run_train(*evaluation_flags, "new", "--load-epoch", 3, directory="new")
    assert (read_result(tmp_path / "new")["test_images"], read_result(tmp_path / "new")["steps"]) == (10, 0)
    assert noisyprompt.load(tmp_path / "new").classes == ("red", "yellow")
    for arguments, message in [
        (["--eval-only"], "give --model-dir"),
        ([*evaluation_flags, "new", "--load-epoch", 9], "no checkpoint of epoch 9"),
        ([*evaluation_flags, "new", "TRAINER.COOP.N_CTX", 2], "has the shape [4, 128]"),
        ([*evaluation_flags, "new", "TRAINER.COOP.CLASS_TOKEN_POSITION", "front"], "POSITION end instead of front"),
    ]:
        assert message in run_train(*arguments, directory="bad", fails=True)


def test_eval_only_loads_upstream_checkpoint_without_running_code(run_train, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    context = torch.nn.Parameter(torch.randn(4, 128).half())
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(torch.optim.SGD([context], 0.1), 5)
    path, evaluation_flags = tmp_path / "model.pth.tar-5", ("--eval-only", "--model-dir", tmp_path)
    torch.save(
        {"state_dict": {"module.ctx": context}, "scheduler": {"successor": scheduler}, "x": CreatesDirectory()}, path
    )
    assert "* accuracy" in run_train(*evaluation_flags)
    assert not (tmp_path / "ran").exists()
    os.truncate(path, 900)
    assert "is corrupt" in run_train(*evaluation_flags, directory="cut", fails=True)
    torch.save({"state_dict": {"other": context}}, path)
    assert "lacks ctx" in run_train(*evaluation_flags, directory="other", fails=True)


def test_best_val_deploys_best_epoch(run_train, color_dataset, tmp_path):
    dataset = shutil.copytree(color_dataset, tmp_path / "data")
    assert "no validation images" in run_train("TEST.FINAL_MODEL", "best_val", dataset=dataset, fails=True)
    shutil.copytree(dataset / "test", dataset / "val")
    run_train(
        "--noise", 1, "--noise-type", "pairflip", "--trainer", "CoOp", "TEST.FINAL_MODEL", "best_val", dataset=dataset
    )
    result = read_result(tmp_path / "run")
    accuracies = [epoch["val_accuracy"] for epoch in result["epochs"]]
    assert result["accuracy"] == max(accuracies)
    assert torch.load(tmp_path / "run/prompt_learner/model-best.pth.tar")["epoch"] == 1 + accuracies.index(
        max(accuracies)
    )


def test_train_warns_of_low_accuracy_and_collapsed_predictions(run_train, tmp_path, monkeypatch):
    run_train("--trainer", "KernelEM", "--noise", 1, "--noise-type", "pairflip")
    assert any("far under zero-shot" in warning for warning in read_result(tmp_path / "run")["warnings"])
    monkeypatch.setattr(Output, "compute_probabilities", lambda output: torch.zeros_like(output.logits))
    run_train(directory="collapsed")
    assert any("predicts only 1 of 4" in warning for warning in read_result(tmp_path / "collapsed")["warnings"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--trainer", "PoNT"], "Did you mean 'PoND'?"),
        (["--backbone", "rn51"], "Did you mean 'rn50'?"),
        (["--noise", 50], "between 0 and 1 (50% is 0.5)"),
        (["--noise", "nan"], "must be a number"),
        (["--noise-type", "symmetric"], "Choices: sym, sym_global"),
        (["--shots", 11], "the largest class has 10"),
        (["--trainer", "MaPLe", "--backbone", "rn50"], "is a ResNet. Choose the backbone vit_b32"),
        (["--trainer", "MaPLe", "TRAINER.MAPLE.PROMPT_DEPTH", 9], "this backbone has 3 layers"),
        (["OPTIM.LRR", 1], "Did you mean 'OPTIM.LR'?"),
        (["OPTIM.LR"], "KEY VALUE pairs"),
        (["DATALOADER.RETURN_IMG0", True], "DATALOADER.RETURN_IMG0 is True, but must be False"),
        (["INPUT.TRANSFORMS", "[instance_norm,normalize]"], "INPUT.TRANSFORMS 'instance_norm'"),
        (["INPUT.SIZE", "(224, 224)"], "needs (64, 64)"),
        (["TRAINER.POND.GCE_Q", 0], "above 0"),
        (["DATASET.DESCRIPTIONS", "dtd"], "lacks descriptions or synonyms for blue sky"),
    ],
)
def test_train_rejects_invalid_setting_without_creating_directory(arguments, message, run_train, tmp_path):
    assert message in run_train(*arguments, fails=True)
    assert not (tmp_path / "run").exists()


def test_gpa_mean_after_last_epoch_warns_and_stays_finite(run_train, tmp_path):
    run_train("--trainer", "PromptSRC", "TRAINER.PROMPTSRC.GPA_MEAN", 400)
    assert "before TRAINER.PROMPTSRC.GPA_MEAN" in read_result(tmp_path / "run")["warnings"][0]
    state = torch.load(tmp_path / "run/VLPromptLearner/model.pth.tar-3")["state_dict"]
    assert all(tensor.isfinite().all() and tensor.any() for tensor in state.values())


def test_train_rejects_invalid_dataset(run_train, color_dataset, tmp_path):
    (tmp_path / "data").mkdir()
    assert "contains no labelled images" in run_train(dataset=tmp_path / "data", fails=True)
    shutil.copytree(color_dataset / "train/red", tmp_path / "data/red")
    assert "has 1 class" in run_train(dataset=tmp_path / "data", fails=True)
    assert "Did you mean 'caltech101'?" in run_train(dataset="caltech", fails=True)


def test_train_reports_failed_weights_download(run_train, monkeypatch):
    def raise_connection_error(*arguments):
        raise ConnectionError

    monkeypatch.setattr("noisyprompt.encoders.sources.try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr("noisyprompt.encoders.sources.hf_hub_download", raise_connection_error)
    assert "Cannot download open_clip_model.safetensors of timm/resnet101_clip.openai" in run_train(
        "--backbone", "rn101", fails=True
    )
