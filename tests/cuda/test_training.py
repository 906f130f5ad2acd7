"""Every trainer, the manual's examples and a batched sweep on the emulated CUDA device."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

import noisyprompt
from noisyprompt.config.methods import METHODS
from noisyprompt.plugins import add_method
from noisyprompt.sweep.groups import train_group
from noisyprompt.training import steps
from noisyprompt.training.trainer import Trainer
from tests.support.files import read_result
from tests.support.plugin_examples import EXAMPLE_SOURCES, load_example
from tests.support.runs import TINY_SETTINGS, create_tiny_run, to_cli_arguments, train_tiny_run, train_until_epoch

# As short as can show a resume.
SHORT_SETTINGS = {"OPTIM.MAX_EPOCH": 2, "OPTIM.WARMUP_EPOCH": 0, "DATASET.NUM_SHOTS": 3, "INPUT.VIEWS": 1}
SHORT_SETTINGS |= {"TRAINER.KERNELEM.ROUNDS": 2, "TRAINER.NAMVP.ALIGN_STEPS": 2}

pytestmark = pytest.mark.usefixtures("reset_plugins")


@pytest.fixture
def get_arguments(color_dataset, weight_files):
    def get(name, directory="run", settings=()):
        return name, color_dataset, weight_files["vit"], directory, SHORT_SETTINGS | dict(settings)

    return get


def get_losses(result):
    return [epoch["loss"] for epoch in result["epochs"] if "loss" in epoch]


@pytest.mark.parametrize("name", [*METHODS, *EXAMPLE_SOURCES])
def test_method_trains_resumes_and_reloads(name, get_arguments):
    if name in EXAMPLE_SOURCES:
        load_example(name)
    if METHODS[name].learns_prompts:
        train_until_epoch(create_tiny_run(*get_arguments(name)), 1)
    run = train_tiny_run(*get_arguments(name))
    assert "Emulated GPU" in run.result["device"]
    assert np.isfinite(get_losses(run.result)).all()
    if METHODS[name].learns_prompts:
        assert run.start_epoch == 1
        assert all(tensor.is_cuda for tensor in run.model.state_dict().values())
    test_split = run.task.dataset.test
    predictions = noisyprompt.load("run").predict_proba(test_split.paths).argmax(1)
    assert 100 * np.mean(predictions == test_split.labels) == pytest.approx(run.result["accuracy"])


def test_batched_sweep_replays_graph_and_matches_cpu(get_arguments, color_dataset, weight_files, run_cli):
    settings = TINY_SETTINGS | SHORT_SETTINGS | {"TRAINER.COOP.PREC": "fp32", "DATALOADER.TRAIN_X.BATCH_SIZE": 2}
    grid = {"datasets": str(color_dataset), "backbones": weight_files["vit"], "trainers": "PoND"}
    Path("grid.yaml").write_text(json.dumps(grid | {"seeds": [1, 2], "noise": [0, 0.3]}))
    with patch.object(steps, "CudaGraphRunner", wraps=steps.CudaGraphRunner) as capture_graph:
        assert "4 finished, 0 failed" in run_cli("sweep", "grid.yaml", *to_cli_arguments(settings))
    (_, stacked_inputs), _ = capture_graph.call_args
    assert (capture_graph.call_count, len(stacked_inputs[0])) == (1, 4)

    cpu_run = train_tiny_run(*get_arguments("PoND", "cpu", settings | {"USE_CUDA": False, "SEED": 2}))
    result = read_result(next(Path("output").glob("**/sym_0.3*/seed2")))
    assert get_losses(result) == pytest.approx(get_losses(cpu_run.result), rel=1e-3)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_sweep_reports_cause_of_fallback_from_batched_training(get_arguments, capsys):
    def compute_in_place_loss(options, scores, labels):
        target = torch.zeros(scores.logits.shape, device="cuda").scatter_(1, labels.target[:, None], 1.0)
        return torch.nn.functional.cross_entropy(scores.logits, target)

    add_method("InPlace", loss=compute_in_place_loss)
    configs = [create_tiny_run(*get_arguments("InPlace", f"seed{seed}", {"SEED": seed})).config for seed in (1, 2)]
    assert train_group(configs) == {}
    message = capsys.readouterr().err
    assert "Batched training of 2 InPlace runs failed" in message
    assert "RuntimeError: vmap" in message


def test_forward_backward_may_return_numbers_beside_tensors(get_arguments):
    class MixedMetricsTrainer(Trainer):
        def forward_backward(self, batch):
            metrics = super().forward_backward(batch) | {"number": 2, "cpu": torch.tensor(3.0)}
            metrics["count"] = torch.tensor([4], device="cuda")
            return metrics | ({"rare": np.float32(5)} if self.history.steps == 0 else {})

    arguments = get_arguments("CoOp", settings={"DATALOADER.TRAIN_X.BATCH_SIZE": 4})
    epoch = train_tiny_run(*arguments, run_class=MixedMetricsTrainer).result["epochs"][0]
    assert [epoch[name] for name in ("number", "cpu", "count", "rare")] == [2, 3, 4, 5]


def test_resumed_adam_does_not_synchronize(get_arguments, event_counts):
    arguments = get_arguments("CoOp", settings={"OPTIM.NAME": "adam"})
    train_until_epoch(create_tiny_run(*arguments), 1)
    optimizer = train_tiny_run(*arguments).optimizer
    assert [(state["step"].is_cpu, state["exp_avg"].is_cuda) for state in optimizer.state.values()] == [(True, True)]
    event_counts.clear()
    optimizer.step()
    assert not event_counts
