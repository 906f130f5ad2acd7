"""Our trainers in the registry of a fake Dassl project."""

import importlib
from pathlib import Path

import pytest

from noisyprompt import UserError
from noisyprompt.plugins import load_plugins
from tests.support.files import read_result
from tests.support.plugin_examples import SYMMETRIC_SOURCE
from tests.support.runs import have_equal_parameters, train_tiny_run


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_registration_leaves_project_its_names(is_imported_first, project, build_trainer):
    if is_imported_first:
        importlib.import_module("noisyprompt.dassl")
    trainer_class = project.add_trainer("NLPrompt")
    project.datasets.register(dataset_class := type("Food101N", (), {}))
    assert isinstance(build_trainer("NLPrompt"), trainer_class)
    assert build_trainer("NoisyNLPrompt").method.name == "NLPrompt"
    assert issubclass(project.datasets.get("Food101N"), dataset_class)
    with pytest.raises(KeyError):
        project.add_trainer("NLPrompt")


def test_user_subclass_is_different_run_from_parent(project, build_trainer, run_cli):
    class MyPoND(importlib.import_module("noisyprompt.dassl").DasslTrainer):
        method_name = "PoND"

    project.trainers.register(MyPoND)
    for name in ("PoND", "MyPoND"):
        build_trainer(name).train()
    assert [read_result(name)["trainer_class"] for name in ("PoND", "MyPoND")] == [None, "MyPoND"]
    assert "extends PoND" in run_cli("table", ".")
    with pytest.raises(UserError, match="other method code"):
        build_trainer("MyPoND", {"OUTPUT_DIR": "PoND"}).train()


def test_kernel_em_matches_standalone_run(build_trainer, color_dataset, weight_files):
    settings = {
        "DATASET.NOISE_RATE": 0.17,
        "DATASET.NUM_SHOTS": 6,
        "SEED": 2,
        "TRAINER.COOP.PREC": "fp32",
        "INPUT.INTERPOLATION": "bicubic",
        "INPUT.RESIZE_MODE": "crop",  # By default, only the standalone run would treat the images as user data.
    }
    (dassl_run := build_trainer("KernelEM", settings)).train()
    standalone_run = train_tiny_run("KernelEM", color_dataset, weight_files["vit"], "standalone", settings)
    assert have_equal_parameters(dassl_run, standalone_run)
    assert dassl_run.result["accuracy"] == standalone_run.result["accuracy"]


def test_plugin_trainer_receives_its_options(build_trainer):
    Path("symmetric.py").write_text(SYMMETRIC_SOURCE)
    load_plugins(["symmetric"])
    (run := build_trainer("SCE", {"DATASET.NOISE_TYPE": "neighbour", "TRAINER.SCE.REVERSE_WEIGHT": 2})).train()
    assert run.result["config"]["TRAINER"]["SCE"] == {"REVERSE_WEIGHT": 2.0}


def test_namvp_uses_coop_context_length(build_trainer):
    assert build_trainer("NAMVP", {"TRAINER.COOP.N_CTX": 3}).model.state_dict()["ctx_clean"].shape[1] == 3
