"""Label noise for the trainers of a fake Dassl project."""

from pathlib import Path

import pytest

from noisyprompt import UserError
from noisyprompt.plugins import load_plugins
from tests.support.plugin_examples import SYMMETRIC_SOURCE
from tests.support.runs import to_cli_arguments

# The flags of `noisyprompt data noise` that match the `build_trainer` fixture.
NOISE_FLAGS = ("--shots", 6, "--noise", 0.5, "--seed", 2, "--output", "noisy.csv")
NOISE_FILE_SETTINGS = {"DATASET.NOISE_RATE": 0, "DATASET.NOISE_FILE": "noisy.csv"}


def get_training_labels(trainer):
    """Return the (path, label) pairs that one of our trainers, or one of the project's, trains on."""
    if hasattr(trainer, "task"):
        return list(zip(trainer.task.dataset.train.paths, trainer.task.given_labels, strict=True))
    return [(item.impath, item.label) for item in trainer.dm.dataset.train_x]


@pytest.mark.parametrize("dataset_name", ["ClassDirectories", "OwnData", "Nested"])
def test_project_trainer_gets_same_labels_as_ours(dataset_name, project, build_trainer, color_dataset, run_cli):
    class Nested(project.components.DatasetBase):
        def __init__(self, cfg):
            inner = project.datasets.get("ClassDirectories")(cfg)
            super().__init__(inner.train_x, val=inner.val, test=inner.test)

    project.datasets.register(Nested)
    project.add_trainer("CoOp")
    settings = {"DATASET.NAME": dataset_name}
    project_trainer = build_trainer("CoOp", settings)
    dataset, expected_labels = project_trainer.dm.dataset, get_training_labels(project_trainer)
    assert get_training_labels(build_trainer("PoND", settings)) == expected_labels
    assert sum(Path(item.impath).parent.name != item.classname for item in dataset.train_x) == 12
    assert all(Path(item.impath).parent.name == item.classname for item in dataset.val + dataset.test)

    run_cli("data", "noise", color_dataset, *NOISE_FLAGS)
    for name in ("CoOp", "PoND"):
        assert get_training_labels(build_trainer(name, settings | NOISE_FILE_SETTINGS | {"SEED": 9})) == expected_labels


@pytest.mark.parametrize("noise_type", ["instance", "zero_shot", "open_set"])
def test_project_trainer_gets_image_dependent_noise(
    noise_type, project, build_trainer, color_dataset, weight_files, run_cli
):
    project.add_trainer("CoOp")
    settings = {"DATASET.NOISE_TYPE": noise_type, "DATASET.NOISE_MODEL": weight_files["resnet"]}
    project_trainer, pond = build_trainer("CoOp", settings), build_trainer("PoND", settings)
    dataset, class_count = project_trainer.dm.dataset, 3 if noise_type == "open_set" else 4
    assert get_training_labels(project_trainer) == get_training_labels(pond)
    assert pond.task.actual_noise_rate == 0.5
    assert dataset.num_classes == len(pond.task.classes) == len({item.label for item in dataset.test}) == class_count

    run_cli("data", "noise", color_dataset, *to_cli_arguments(settings), *NOISE_FLAGS)
    trainer_on_file = build_trainer("CoOp", NOISE_FILE_SETTINGS)
    assert get_training_labels(trainer_on_file) == get_training_labels(project_trainer)
    assert trainer_on_file.dm.dataset.num_classes == class_count


def test_project_trainer_gets_plugin_noise(project, build_trainer):
    Path("symmetric.py").write_text(SYMMETRIC_SOURCE)
    load_plugins(["symmetric"])
    project.add_trainer("CoOp")
    settings = {"DATASET.NOISE_TYPE": "neighbour"}
    assert get_training_labels(build_trainer("CoOp", settings)) == get_training_labels(build_trainer("SCE", settings))


def test_trainer_that_bypasses_dataset_registry_rejects_noise(project, build_trainer):
    project.trainers.register(type("OwnLoader", (), {"__init__": lambda self, cfg: None}))
    build_trainer("OwnLoader", {"DATASET.NOISE_RATE": 0})
    with pytest.raises(UserError, match="would train on clean labels"):
        build_trainer("OwnLoader")


def test_noise_rejects_missing_seed_and_project_noise(project, build_trainer):
    project.add_trainer("CoOp")
    with pytest.raises(UserError, match="depend on the seed"):
        build_trainer("CoOp", {"SEED": -1})
    project.defaults.DATASET.NOISE_LABEL = True
    with pytest.raises(UserError, match="noise of its own"):
        build_trainer("CoOp")
