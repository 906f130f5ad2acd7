"""A plugin's step is replayed only while that gives the eager result."""

from unittest.mock import patch

import torch
import torch.nn.functional as F

from noisyprompt.denoise.verdict import Denoiser
from noisyprompt.plugins import add_method
from noisyprompt.training import steps
from tests.support.runs import train_tiny_run

SETTINGS = {"OPTIM.MAX_EPOCH": 3, "DATASET.NUM_SHOTS": 3, "TRAINER.COOP.PREC": "fp32"}


def test_loss_that_reads_global_epoch_leaves_stale_graph(color_dataset, weight_files, reset_plugins):
    class RecordingDenoiser(Denoiser):
        def judge(self, epoch, scores):
            RecordingDenoiser.epoch = epoch
            return super().judge(epoch, scores)

    def compute_loss(options, scores, labels):
        return (1 if RecordingDenoiser.epoch < 2 else 5) * F.cross_entropy(scores.logits, labels.target)

    add_method("Mine", denoiser=RecordingDenoiser, loss=compute_loss)
    arguments = "Mine", color_dataset, weight_files["vit"]
    with patch.object(steps, "compute_gradients", wraps=steps.compute_gradients) as compute_eagerly:
        run = train_tiny_run(*arguments, "gpu", SETTINGS)
    assert (run.result["steps"], compute_eagerly.call_count) == (3, 1)
    cpu_run = train_tiny_run(*arguments, "cpu", SETTINGS | {"USE_CUDA": False})
    torch.testing.assert_close(run.model.context.cpu(), cpu_run.model.context, atol=1e-4, rtol=0)
