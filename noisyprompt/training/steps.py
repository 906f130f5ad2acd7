"""Gradient steps, of one run or of several whose prompts share a pass through the text tower."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from noisyprompt._internal.random_state import GlobalRandomState
from noisyprompt.config.schema import Config
from noisyprompt.denoise.losses import Labels
from noisyprompt.prompts.model import PromptModel, encode_text
from noisyprompt.training.batches import Batch
from noisyprompt.training.graphs import CudaGraphRunner, can_capture_graphs
from noisyprompt.training.objective import StepMetrics
from noisyprompt.training.trainable_tensors import check_loss_leaves, get_optimized_parameters

# The gradient of each parameter of one optimizer. None for a parameter that is frozen, or that the loss does not use.
type Gradients = list[Tensor | None]

# The relative tolerance between a replayed loss and the eager loss. `vmap` changes the order of summation.
REPLAY_TOLERANCE = 1e-4


class Learner(Protocol):
    """A prompt model with its loss: the interface that a step requires. `Trainer` implements and documents it."""

    config: Config
    epoch: int

    @property
    def model(self) -> PromptModel: ...
    @property
    def optimizer(self) -> torch.optim.Optimizer: ...
    @property
    def random_state(self) -> GlobalRandomState: ...
    @property
    def supports_cuda_graphs(self) -> bool: ...
    @property
    def has_built_in_step(self) -> bool: ...
    def compute_loss(self, batch: Batch, text_features: Tensor) -> tuple[Tensor, StepMetrics]: ...


def _backpropagate(learners: Sequence[Learner], losses: Sequence[Tensor]) -> list[Gradients]:
    parameter_lists = [get_optimized_parameters(learner.optimizer) for learner in learners]
    trainable = [parameter for parameters in parameter_lists for parameter in parameters if parameter.requires_grad]
    gradients = dict(zip(trainable, torch.autograd.grad(losses, trainable, allow_unused=True), strict=True))
    return [[gradients.get(parameter) for parameter in parameters] for parameters in parameter_lists]


def _check_leaves(learners: Sequence[Learner], batches: Sequence[Batch], losses: Sequence[Tensor]) -> None:
    parameters = [parameter for learner in learners for parameter in get_optimized_parameters(learner.optimizer)]
    # A loss may differentiate with respect to its images, for a gradient penalty or an adversarial example.
    check_loss_leaves(losses, [*parameters, *(view for batch in batches for view in batch.views)])


def _draws_random_numbers(learner: Learner, batch: Batch) -> bool:
    """Return whether the loss of `batch` advances a global generator. A graph would replay one draw forever."""
    probe = GlobalRandomState(0)
    initial_state = probe.state_dict()
    with probe.activate():
        loss, _ = learner.compute_loss(batch, encode_text([learner.model])[0])
    _check_leaves([learner], [batch], [loss])
    return probe.state_dict() != initial_state


def compute_gradients(
    learners: Sequence[Learner], batches: Sequence[Batch], *, check_leaves: bool = False
) -> tuple[list[StepMetrics], list[Gradients]]:
    """Return the metrics and gradients of each of `learners` on its entry of `batches`, which may differ in size.

    With `check_leaves`, raise `UserError` if a loss depends on a trainable tensor outside the optimizers.
    """
    text_features = encode_text([learner.model for learner in learners])
    results = []
    for learner, batch, features in zip(learners, batches, text_features, strict=True):
        with learner.random_state.activate():
            results.append(learner.compute_loss(batch, features))
    losses = [loss for loss, _ in results]
    if check_leaves:
        _check_leaves(learners, batches, losses)
    return [metrics for _, metrics in results], _backpropagate(learners, losses)


def compute_gradients_vectorized(
    learners: Sequence[Learner], view_count: int, stacked_inputs: Sequence[Tensor]
) -> tuple[StepMetrics, list[Gradients]]:
    """Return the metrics [learner] and the gradients of `learners`, with all losses computed in one `vmap`.

    `learners` must differ only in their data and their text prompts. `stacked_inputs` holds `view_count` views of the
    images and then each field of `Labels`, all [learner, batch, ...].
    """

    def compute_loss(text_features: Tensor, *inputs: Tensor) -> tuple[Tensor, StepMetrics]:
        return learners[0].compute_loss(Batch(list(inputs[:view_count]), Labels(*inputs[view_count:])), text_features)

    text_features = encode_text([learner.model for learner in learners])
    if len(learners) > 1:
        losses, metrics = torch.vmap(compute_loss)(text_features, *stacked_inputs)
    else:  # `vmap` does not support every operation that a model may use.
        losses, metrics = compute_loss(text_features[0], *(tensor[0] for tensor in stacked_inputs))
        metrics = {name: value[None] for name, value in metrics.items()}
    return metrics, _backpropagate(learners, [losses.sum()])


class StepExecutor[LearnerT: Learner]:
    """Runs the gradient steps of `learners`. On a GPU, one replay of a CUDA graph computes all their gradients."""

    def __init__(self, learners: Sequence[LearnerT]) -> None:
        self.learners = list(learners)
        self._graph: CudaGraphRunner[tuple[StepMetrics, list[Gradients]]] | None = None
        # The model's phase and the input shapes for which `_graph` was captured.
        self._graph_key: object = None
        # The last epoch in which the losses were searched for trainable tensors outside the optimizers.
        self._checked_epoch: int | None = None
        # The last epoch in which a replay was compared with an eager step.
        self._compared_epoch: int | None = None
        # None until the first step.
        self._can_capture: bool | None = None

    def step(self, batches: Mapping[LearnerT, Batch], optimizer: torch.optim.Optimizer) -> dict[LearnerT, StepMetrics]:
        """Update each learner in `batches`, and return its metrics. `optimizer` holds all learners' parameters."""
        graph_batches = self._select_graph_batches(batches)
        results = self._replay_graph(graph_batches) if graph_batches else {}
        if results and self._is_replay_stale(graph_batches, results):
            self._graph, self._can_capture, results = None, False, {}
        if eager_batches := {learner: batch for learner, batch in batches.items() if learner not in results}:
            check_leaves, self._checked_epoch = self._checked_epoch != self.learners[0].epoch, self.learners[0].epoch
            metrics, gradients = compute_gradients(
                list(eager_batches), list(eager_batches.values()), check_leaves=check_leaves
            )
            results |= zip(eager_batches, zip(metrics, gradients, strict=True), strict=True)
        for learner in self.learners:
            for index, parameter in enumerate(get_optimized_parameters(learner.optimizer)):
                parameter.grad = results[learner][1][index] if learner in results else None
        optimizer.step()
        return {learner: metrics for learner, (metrics, _) in results.items()}

    def _select_graph_batches(self, batches: Mapping[LearnerT, Batch]) -> dict[LearnerT, Batch]:
        """Return the largest full `batches`. Partial batches vary in size, and each size needs its own graph."""
        first_learner = self.learners[0]
        if self._can_capture is None:
            is_supported = can_capture_graphs(first_learner.model.device) and first_learner.supports_cuda_graphs
            self._can_capture = is_supported and (
                first_learner.has_built_in_step or not _draws_random_numbers(*next(iter(batches.items())))
            )
        if not self._can_capture:
            return {}
        batch_size = first_learner.config.dataloader.train_x.batch_size
        sizes = {learner: batch.views[0].shape[0] for learner, batch in batches.items()}
        graph_size = max((size for size in sizes.values() if size % batch_size == 0), default=None)
        return {learner: batch for learner, batch in batches.items() if sizes[learner] == graph_size}

    def _is_replay_stale(
        self, batches: Mapping[LearnerT, Batch], results: Mapping[LearnerT, tuple[StepMetrics, Gradients]]
    ) -> bool:
        """Once an epoch, return whether a plugin's replayed loss in `results` differs from its eager one on `batches`.

        They differ if the loss reads a Python value that changed after the capture, such as a global epoch counter.
        """
        learner, batch = next(iter(batches.items()))
        if learner.epoch == self._compared_epoch or learner.has_built_in_step:
            return False
        self._compared_epoch = learner.epoch
        text_features = encode_text([other.model for other in self.learners])[self.learners.index(learner)]
        with GlobalRandomState(0).activate():
            loss, _ = learner.compute_loss(batch, text_features)
        return not torch.allclose(results[learner][0]["loss"], loss, rtol=REPLAY_TOLERANCE, atol=1e-6)

    def _replay_graph(self, batches: Mapping[LearnerT, Batch]) -> dict[LearnerT, tuple[StepMetrics, Gradients]]:
        # A graph has fixed shapes, so a learner without a batch gets `padding_batch`, and its gradients are discarded.
        padding_batch = next(iter(batches.values()))
        padded_batches = [batches.get(learner, padding_batch) for learner in self.learners]
        inputs = [(*batch.views, *batch.labels) for batch in padded_batches]
        stacked_inputs = [torch.stack(tensors) for tensors in zip(*inputs, strict=True) if tensors[0] is not None]
        graph_key = self.learners[0].model.phase, [tensor.shape for tensor in stacked_inputs]
        if self._graph is None or graph_key != self._graph_key:
            self._graph = None  # Frees the old graph's memory before the new capture.
            function = partial(compute_gradients_vectorized, self.learners, len(padding_batch.views))
            self._graph = CudaGraphRunner(function, stacked_inputs)
            self._graph_key = graph_key
        static_metrics, gradients = self._graph(stacked_inputs)
        # Cloned, since the next replay overwrites `static_metrics`.
        metrics = {name: values.clone().unbind() for name, values in static_metrics.items()}
        return {
            learner: ({name: values[index] for name, values in metrics.items()}, gradients[index])
            for index, learner in enumerate(self.learners)
            if learner in batches
        }
