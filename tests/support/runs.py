"""Runs on the tiny models."""

import pytest
import torch

from noisyprompt.config.run_config import build_config
from noisyprompt.training.run import get_run_class

TINY_SETTINGS = {
    "OPTIM.MAX_EPOCH": 3,
    "OPTIM.LR": 0.02,
    "DATALOADER.TRAIN_X.BATCH_SIZE": 8,
    "TRAINER.COOP.N_CTX": 4,
    "TRAINER.MAPLE.PROMPT_DEPTH": 3,
    "TRAINER.PROMPTSRC.PROMPT_DEPTH_TEXT": 3,
    "TRAINER.PROMPTSRC.PROMPT_DEPTH_VISION": 2,
    "TRAINER.PROMPTSRC.GPA_MEAN": 2,
    "TRAINER.TECOPROMPT.WINDOW": 2,
    "TRAINER.NAMVP.N_VIEWS": 2,
    "TRAINER.NAMVP.SUPERVISED_EPOCHS": 1,
}


def create_tiny_run(name, data, backbone, output, settings=(), run_class=None):
    """Return an untrained run of the trainer `name` at a noise rate of 0.3, unless `settings` override it."""
    required = {"TRAINER.NAME": name, "DATASET.NAME": data, "MODEL.BACKBONE.NAME": backbone, "OUTPUT_DIR": output}
    config = build_config(TINY_SETTINGS | {"DATASET.NOISE_RATE": 0.3} | required | dict(settings))
    return (run_class or get_run_class(config))(config.to_node(), echo="none")


def train_tiny_run(*arguments, **options):
    run = create_tiny_run(*arguments, **options)
    run.train()
    return run


def get_learned_tensors(run):
    if not run.checkpoint_directory_name:
        return {}
    return run.model.state_dict() if run.method.learns_prompts else run.classifier.to_tensors()


def have_equal_parameters(first_run, second_run):
    first, second = get_learned_tensors(first_run), get_learned_tensors(second_run)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def to_cli_arguments(settings):
    return [str(argument) for pair in settings.items() for argument in pair]


def train_until_epoch(run, epoch_count):
    """Train `run`, and interrupt it once it has saved the state after `epoch_count` epochs."""
    after_epoch = run.after_epoch

    def save_and_interrupt():
        after_epoch()
        if run.epoch + 1 == epoch_count:
            raise InterruptedError

    run.after_epoch = save_and_interrupt
    with pytest.raises(InterruptedError):
        run.train()
