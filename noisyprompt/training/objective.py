"""Call a method's loss function on a batch, and collect the step's metrics."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt.denoise.losses import Labels
from noisyprompt.denoise.verdict import Scores
from noisyprompt.plugins import ConfigNode
from noisyprompt.prompts.model import Output, PromptModel
from noisyprompt.training.batches import Batch

# The values that a step logs, by name.
type StepMetrics = dict[str, Tensor]

# The trainer writes these metrics into the log and the epoch's record.
RESERVED_METRIC_NAMES = frozenset({"loss", "acc", "time", "data", "epoch", "lr", "val_accuracy"})


@dataclass(frozen=True)
class Step:
    """The context of a training step, passed to a loss function that has a parameter named `step`."""

    # The current epoch, which counts from 0, and the number of epochs.
    epoch: int
    max_epoch: int
    model: PromptModel
    # The model's input for each of the `DATALOADER.K_TRANSFORMS` views of the batch's images.
    views: list[Tensor]
    # The L2-normalized features [prompt, class, dim] of the model's prompts.
    text_features: Tensor
    # The model's output for the first view.
    output: Output
    metrics: StepMetrics = field(default_factory=dict)

    def log(self, name: str, value: Tensor | float) -> None:
        """Record the mean of `value` as the metric `name` in the log, in TensorBoard and in `result.json`."""
        if name in RESERVED_METRIC_NAMES:
            raise UserError(f"The trainer logs '{name}' itself. Give step.log another name.")
        self.metrics[name] = torch.as_tensor(value, device=self.output.logits.device).detach().float().mean()


class Objective:
    """The sum of `loss_function`, which receives the `TRAINER` node `options`, and the model's penalty."""

    def __init__(self, loss_function: Callable[..., Tensor], options: ConfigNode, max_epoch: int) -> None:
        self.loss_function, self.options, self.max_epoch = loss_function, options, max_epoch
        self.uses_step = "step" in inspect.signature(loss_function).parameters

    def __call__(
        self, model: PromptModel, batch: Batch, text_features: Tensor, epoch: int
    ) -> tuple[Tensor, StepMetrics]:
        """Return the loss of `model` on `batch` in `epoch`, under `text_features` [prompt, class, dim], and metrics.

        A loss function without `step` receives only one view's scores, so the loss is averaged over all views.
        """
        first_view, *other_views = views = batch.views
        output = _run_model(model, first_view, text_features)
        metrics: StepMetrics = {}
        if self.uses_step:
            step = Step(epoch, self.max_epoch, model, views, text_features, output, metrics)
            loss = self._compute_loss(output, batch.labels, step=step)
        else:
            loss = self._compute_loss(output, batch.labels)
            if other_views:
                losses = [
                    self._compute_loss(_run_model(model, view, text_features), batch.labels) for view in other_views
                ]
                loss = torch.stack([loss, *losses]).mean()
        is_correct = output.logits.argmax(1) == batch.labels.target_label
        return loss, {"loss": loss.detach(), "acc": 100 * is_correct.float().mean(), **metrics}

    def _compute_loss(self, output: Output, labels: Labels, **extra_arguments: Step) -> Tensor:
        scores = Scores(output.logits, output.rejection_logits, output.global_logits)
        loss = self.loss_function(self.options, scores, labels, **extra_arguments)
        if not isinstance(loss, Tensor) or loss.ndim:
            actual = f"the shape {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise UserError(
                f"A loss must return a scalar tensor, such as the mean over the batch, but returned {actual}."
            )
        return loss + output.penalty


def _run_model(model: PromptModel, images: Tensor, text_features: Tensor) -> Output:
    output = model(images, text_features)
    if not isinstance(output, Output):
        raise UserError(
            f"{type(model).__name__}.forward returned a {type(output).__name__}. Return Output(logits), from "
            "noisyprompt.prompts.model."
        )
    return output
