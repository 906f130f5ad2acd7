"""`compute_learning_rate`, against Dassl's logged values and torch's schedulers."""

import pytest
import torch

from noisyprompt.config.run_config import build_config
from noisyprompt.training.schedule import compute_learning_rate


def compute_rates(**optim_settings):
    settings = {f"OPTIM.{name}": value for name, value in optim_settings.items()}
    options = build_config({"DATASET.NAME": "demo", "TRAINER.NAME": "PoND"} | settings).optim
    return [compute_learning_rate(options, epoch) for epoch in range(50)]


def test_cosine_schedule_with_warmup_matches_dassl():
    actual = [f"{compute_rates()[epoch]:.4e}" for epoch in (0, 1, 2, 26, 49)]
    assert actual == ["1.0000e-05", "2.0000e-03", "1.9980e-03", "1.0000e-03", "7.8853e-06"]
    assert compute_rates(WARMUP_TYPE="linear", WARMUP_EPOCH=4)[:5] == [1e-5, 0.0005, 0.001, 0.0015, 0.002]


@pytest.mark.parametrize(
    ("name", "scheduler_name", "step_size"), [("single_step", "StepLR", 7), ("multi_step", "MultiStepLR", [3, 20])]
)
def test_step_schedule_matches_torch(name, scheduler_name, step_size):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.002)
    scheduler = getattr(torch.optim.lr_scheduler, scheduler_name)(optimizer, step_size)
    for rate in compute_rates(LR_SCHEDULER=name, STEPSIZE=step_size, WARMUP_EPOCH=-1):
        assert rate == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
