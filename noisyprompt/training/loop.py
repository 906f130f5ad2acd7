"""The training loop. It trains one run, or several in lockstep with a shared pass through the text tower."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import zip_longest
from typing import Protocol

import torch
from torch import Tensor

from noisyprompt._internal.devices import disable_tf32
from noisyprompt._internal.errors import UserError
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.prompts.model import encode_text
from noisyprompt.runs.history import TrainingHistory
from noisyprompt.training.batches import Batch
from noisyprompt.training.objective import StepMetrics
from noisyprompt.training.schedule import build_joint_optimizer
from noisyprompt.training.steps import Learner, StepExecutor


class TrainerHooks(Learner, Protocol):
    """The interface that the loop requires of a run. `Trainer` implements and documents these members."""

    start_epoch: int
    history: TrainingHistory
    get_shared_text_features: Callable[[], Tensor] | None

    @property
    def max_epoch(self) -> int: ...
    def before_train(self) -> bool: ...
    def finish_resuming(self) -> None: ...
    def before_epoch(self) -> None: ...
    def iterate_batches(self) -> Iterator[Batch]: ...
    def forward_backward(self, batch: Batch) -> StepMetrics: ...
    def after_step(self, metrics: StepMetrics, data_seconds: float) -> None: ...
    def after_epoch(self) -> None: ...
    def after_train(self) -> None: ...
    def close(self) -> None: ...


def train_runs_batched(trainers: Sequence[TrainerHooks]) -> None:
    """Train, evaluate and record each unfinished run in `trainers`. They must differ only in seed and noise."""
    with disable_tf32(), ExitStack() as stack:
        for trainer in trainers:
            stack.callback(trainer.close)
        if len(trainers) == 1:  # Also covers the run's steps. Batched runs swap the global RNGs around each hook.
            stack.enter_context(trainers[0].random_state.activate())
        unfinished = [trainer for trainer in trainers if _prepare_trainer(trainer)]
        with create_progress_bar("Training", sum(trainer.max_epoch for trainer in unfinished), "epoch") as progress:
            progress.update(sum(trainer.start_epoch for trainer in unfinished))
            for trained_count in _train_epochs(unfinished):
                progress.update(trained_count)
        for trainer in unfinished:
            with trainer.random_state.activate():
                trainer.after_train()


def _prepare_trainer(trainer: TrainerHooks) -> bool:
    """Set `trainer` up for its first remaining epoch. Return False if its run has finished already."""
    with trainer.random_state.activate():
        if is_unfinished := trainer.before_train():
            trainer.finish_resuming()
    if is_unfinished is None:
        raise UserError(
            f"{type(trainer).__name__}.before_train returned None. Return the result of super().before_train()."
        )
    return is_unfinished


def _train_epochs(trainers: list[TrainerHooks]) -> Iterator[int]:
    """Train the remaining epochs. After each epoch, yield the number of `trainers` that were active."""
    if not trainers:
        return
    executor: StepExecutor[TrainerHooks] = StepExecutor([])
    for epoch in range(min(trainer.start_epoch for trainer in trainers), trainers[0].max_epoch):
        # A resumed run stays inactive until `epoch` reaches its `start_epoch`.
        active_trainers = [trainer for trainer in trainers if trainer.start_epoch <= epoch]
        if active_trainers != executor.learners:
            executor = StepExecutor(active_trainers)
        start_time = time.perf_counter()
        _start_epoch(active_trainers, epoch)
        _run_steps(executor)
        for trainer in active_trainers:
            with trainer.random_state.activate():
                trainer.after_epoch()
        for trainer in active_trainers:
            trainer.history.seconds["train"] += (time.perf_counter() - start_time) / len(active_trainers)
        yield len(active_trainers)


def _start_epoch(trainers: list[TrainerHooks], epoch: int) -> None:
    """Call `before_epoch` of `trainers`. Their prompts are encoded in one pass, if a denoiser asks for scores."""

    @cache
    @torch.no_grad()
    def encode_all_prompts() -> Tensor:
        return encode_text([trainer.model for trainer in trainers])

    def get_text_features(index: int) -> Tensor:
        return encode_all_prompts()[index]

    for index, trainer in enumerate(trainers):
        trainer.epoch = epoch
        trainer.get_shared_text_features = partial(get_text_features, index) if len(trainers) > 1 else None
        with trainer.random_state.activate():
            trainer.before_epoch()
        trainer.get_shared_text_features = None


def _run_steps(executor: StepExecutor[TrainerHooks]) -> None:
    """Run one epoch's steps. A single trainer steps through its own `forward_backward`, which may be overridden."""
    trainers, joint_optimizer = executor.learners, None
    if len(trainers) > 1:
        joint_optimizer = build_joint_optimizer(trainers[0].config.optim, [trainer.optimizer for trainer in trainers])
    start_time = time.perf_counter()
    for next_batches in zip_longest(*(trainer.iterate_batches() for trainer in trainers)):
        batches = {trainer: batch for trainer, batch in zip(trainers, next_batches, strict=True) if batch is not None}
        data_seconds = time.perf_counter() - start_time
        if joint_optimizer:
            metrics_by_trainer = executor.step(batches, joint_optimizer)
        else:
            metrics_by_trainer = {trainer: trainer.forward_backward(batch) for trainer, batch in batches.items()}
        for trainer, metrics in metrics_by_trainer.items():
            trainer.after_step(metrics, data_seconds)
        start_time = time.perf_counter()
