"""Check that a plugin's model behaves the same after its checkpoint is saved and reloaded."""

from dataclasses import replace
from pathlib import Path

import torch

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.config.schema import Config
from noisyprompt.data.classes import Classes
from noisyprompt.data.task import Task
from noisyprompt.prompts.model import PromptModel
from noisyprompt.runs.provenance import read_training_record
from noisyprompt.runs.trained_run import read_classes
from noisyprompt.training.factory import build_model
from noisyprompt.training.predictors import Predictor
from noisyprompt.training.run import load_run_predictor

COMPARED_IMAGE_COUNT = 8
RELATIVE_TOLERANCE = 1e-2


def check_reloaded_predictions(predictor: Predictor, config: Config, task: Task) -> None:
    """Raise `UserError` unless `predictor` and the saved run of `config` agree on some training images of `task`."""
    samples = task.dataset.get_samples(task.dataset.train.paths[:COMPARED_IMAGE_COUNT])
    expected = predictor.predict(samples).probabilities
    actual = load_run_predictor(config, task.classes, Path(config.output_dir)).predict(samples).probabilities
    if not torch.allclose(actual, expected, rtol=RELATIVE_TOLERANCE, atol=1e-12, equal_nan=True):
        raise UserError(
            f"{config.trainer.name} predicts differently after a reload from {config.output_dir}, so its accuracy "
            "could not be reproduced. Keep all that the model predicts with in parameters and persistent buffers "
            "(register_buffer), draw no random numbers in evaluation mode, and give its class to add_method as `model`."
        )


def check_class_independence(checkpoint: Path, config: Config, classes: Classes) -> None:
    """Raise `UserError` if `checkpoint` was trained on other `classes`, and the model of `config` has class state.

    Such state is set from the training set, or changes its shape with the number of classes.
    """
    record = read_training_record(checkpoint)
    if record is None or read_classes(record).labels == classes.labels:
        return
    labels, names = classes.labels, classes.prompt_names
    more_classes = replace(classes, labels=labels + labels[:1], prompt_names=names + names[:1])
    model, larger_model = build_model(config, classes), build_model(config, more_classes)
    state, larger_state = model.state_dict(keep_vars=True), larger_model.state_dict(keep_vars=True)
    if type(model).initialize is not PromptModel.initialize:
        keys = list(state)
    else:
        keys = [key for key, tensor in larger_state.items() if key not in state or tensor.size() != state[key].size()]
    if keys:
        raise UserError(
            f"{checkpoint} was trained on other classes, to which its {format_truncated_list(keys)} belong. Evaluate "
            "it on the same classes. A buffer that __init__ computes from the classes needs persistent=False."
        )
