"""Runs that train in one batch learn what they would learn separately."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from noisyprompt.config.methods import METHODS
from noisyprompt.plugins import add_method
from noisyprompt.prompts.coop import CoOp
from noisyprompt.sweep.groups import train_group
from noisyprompt.training import steps
from noisyprompt.training.loop import train_runs_batched
from noisyprompt.training.trainer import Trainer
from tests.support.dispatch import HOST_SYNC_OPERATIONS, OperationRecorder
from tests.support.files import read_result
from tests.support.runs import create_tiny_run, train_tiny_run

TEXT_PROMPT_TRAINERS = [name for name, method in METHODS.items() if method.learns_prompts and not method.needs_vit]
# The seed and the noise rate of each run.
VARIANTS = [(1, 0.1), (2, 0.5), (3, 0.3), (4, 0.6), (5, 0.2)]


@pytest.fixture
def get_variant_arguments(color_dataset, weight_files, tmp_path):
    def get_arguments(name, directory_name, variant, overrides=()):
        seed, noise_rate = variant
        settings = {"SEED": seed, "DATASET.NOISE_RATE": noise_rate, "TRAINER.NAMVP.ALIGN": "global"}
        settings |= {f"TRAINER.{METHODS[name].nodes[0]}.PREC": "fp32"} | dict(overrides)
        return name, color_dataset, weight_files["resnet"], tmp_path / directory_name / str(seed), settings

    return get_arguments


class FakeCudaGraphRunner:
    """Has a CUDA graph's constraints: no host synchronization, fixed shapes, and results that a replay overwrites."""

    def __init__(self, function, inputs):
        self.function, self.shapes = function, [tensor.shape for tensor in inputs]
        function(inputs)  # The warm-up.
        with OperationRecorder() as recorder:
            self.static_result = function(inputs)
        assert "bmm" in recorder.names
        assert not recorder.names & HOST_SYNC_OPERATIONS

    def __call__(self, inputs):
        assert [tensor.shape for tensor in inputs] == self.shapes
        new_tensors = tree_leaves(self.function(inputs))
        for static_tensor, new_tensor in zip(tree_leaves(self.static_result), new_tensors, strict=True):
            assert (static_tensor is None) == (new_tensor is None)
            if static_tensor is not None:
                static_tensor.copy_(new_tensor)
        return self.static_result


def set_graph_mode(monkeypatch, *, enabled):
    monkeypatch.setattr(steps, "can_capture_graphs", lambda device: enabled)
    if not torch.cuda.is_available():
        monkeypatch.setattr(steps, "CudaGraphRunner", FakeCudaGraphRunner)


@pytest.fixture(params=["graph", "eager"])
def train_batched(request, monkeypatch):
    """`train_runs_batched`, with CUDA graphs (fake ones without a GPU) or without."""

    def train(runs):
        with monkeypatch.context() as patch:
            set_graph_mode(patch, enabled=request.param == "graph")
            train_runs_batched(runs)

    return train


def assert_runs_close(actual_run, expected_run):
    torch.testing.assert_close(actual_run.model.state_dict(), expected_run.model.state_dict(), atol=2e-4, rtol=0)
    actual, expected = read_result(actual_run.output_dir), read_result(expected_run.output_dir)
    assert actual["steps"] == expected["steps"]
    for key in ("epoch", "lr", "loss", "kept"):
        expected_values = [epoch.get(key) for epoch in expected["epochs"]]
        assert [epoch.get(key) for epoch in actual["epochs"]] == pytest.approx(expected_values, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("train_batched", ["graph"], indirect=True)
@pytest.mark.filterwarnings("error:There is a performance drop")  # An operation that `vmap` would loop over.
@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in TEXT_PROMPT_TRAINERS), ("PoND", {"OPTIM.NAME": "adam", "OPTIM.LR": 1e-3})],
)
def test_batched_runs_match_single_runs(name, settings, get_variant_arguments, train_batched):
    runs = [create_tiny_run(*get_variant_arguments(name, "batched", variant, settings)) for variant in VARIANTS[:4]]
    train_batched(runs)
    single_run = train_tiny_run(*get_variant_arguments(name, "single", VARIANTS[3], settings))
    assert_runs_close(runs[3], single_run)
    with pytest.raises(AssertionError):
        assert_runs_close(runs[2], single_run)


@pytest.mark.slow
def test_batched_runs_resume_from_different_epochs(get_variant_arguments, train_batched):
    for variant, interrupted_epoch in zip(VARIANTS, (2, 1, 2), strict=False):

        class InterruptedTrainer(Trainer):
            def before_epoch(self, interrupted_epoch=interrupted_epoch):
                if self.epoch == interrupted_epoch:
                    raise KeyboardInterrupt
                super().before_epoch()

        with pytest.raises(KeyboardInterrupt):
            train_tiny_run(*get_variant_arguments("PoND", "batched", variant), run_class=InterruptedTrainer)
    runs = [create_tiny_run(*get_variant_arguments("PoND", "batched", variant)) for variant in VARIANTS]
    train_batched(runs)
    assert [run.start_epoch for run in runs] == [2, 1, 2, 0, 0]
    assert len({run.result["steps"] for run in runs}) > 1
    for run, variant in zip(runs, VARIANTS, strict=True):
        assert_runs_close(run, train_tiny_run(*get_variant_arguments("PoND", "single", variant)))


def test_batched_run_resumes_as_single_run(get_variant_arguments, train_batched, monkeypatch):
    """The joint optimizer must keep each run's momentum in that run's optimizer, which is the one saved."""
    runs = [create_tiny_run(*get_variant_arguments("CoOp", "batched", variant)) for variant in VARIANTS[:4]]
    before_epoch = Trainer.before_epoch
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "before_epoch", lambda self: 1 / 0 if self.epoch == 2 else before_epoch(self))
        train_batched(runs)
    resumed = train_tiny_run(*get_variant_arguments("CoOp", "batched", VARIANTS[1]))
    assert resumed.start_epoch == 2
    assert_runs_close(resumed, train_tiny_run(*get_variant_arguments("CoOp", "single", VARIANTS[1])))


def test_train_group_falls_back_to_single_runs_if_vmap_rejects_loss(get_variant_arguments, reset_plugins, monkeypatch):
    def compute_in_place_loss(options, scores, labels):
        target = torch.zeros(scores.logits.shape, device=scores.logits.device).scatter_(1, labels.target[:, None], 1.0)
        return F.cross_entropy(scores.logits, target)

    def create_runs(directory_name):
        return [create_tiny_run(*get_variant_arguments("InPlace", directory_name, variant)) for variant in VARIANTS[:2]]

    add_method("InPlace", loss=compute_in_place_loss)
    set_graph_mode(monkeypatch, enabled=True)
    with pytest.raises(RuntimeError, match="vmap"):
        train_runs_batched(create_runs("rejected"))
    configs = [run.config for run in create_runs("sweep")]
    assert train_group(configs) == {}
    assert [read_result(config.output_dir)["steps"] for config in configs] == [15, 15]


def compute_epoch_weighted_loss(options, scores, labels, step):
    return (1 + step.epoch) * F.cross_entropy(scores.logits, labels.target)


def compute_randomly_weighted_loss(options, scores, labels):
    return (random.random() + np.random.rand()) * F.cross_entropy(scores.logits, labels.target)


class EpochWeightedModel(CoOp):
    def before_epoch(self, epoch):
        self.weight = 1 + epoch

    def forward(self, images, text):
        return super().forward(images * (self.weight if self.training else 1), text)


@pytest.mark.parametrize(
    "parts",
    [{"loss": compute_epoch_weighted_loss}, {"loss": compute_randomly_weighted_loss}, {"model": EpochWeightedModel}],
)
def test_step_that_reads_python_values_is_never_captured(parts, get_variant_arguments, reset_plugins, monkeypatch):
    add_method("Mine", **parts)
    settings = {"OPTIM.MAX_EPOCH": 2}
    monkeypatch.setattr(steps, "can_capture_graphs", lambda device: True)
    monkeypatch.setattr(steps, "CudaGraphRunner", None)
    runs = [create_tiny_run(*get_variant_arguments("Mine", "batched", variant, settings)) for variant in VARIANTS[:2]]
    Trainer.train_many(runs)
    assert_runs_close(runs[1], train_tiny_run(*get_variant_arguments("Mine", "single", VARIANTS[1], settings)))


def test_built_in_step_with_two_views_is_captured(get_variant_arguments, monkeypatch):
    settings = {"OPTIM.MAX_EPOCH": 2, "DATALOADER.K_TRANSFORMS": 2}
    single_run = train_tiny_run(*get_variant_arguments("CoOp", "single", VARIANTS[1], settings))
    set_graph_mode(monkeypatch, enabled=True)
    monkeypatch.setattr(steps, "compute_gradients", None)
    runs = [create_tiny_run(*get_variant_arguments("CoOp", "batched", variant, settings)) for variant in VARIANTS[:2]]
    Trainer.train_many(runs)
    assert_runs_close(runs[1], single_run)
