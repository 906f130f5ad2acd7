"""The attributes and methods of Dassl's `TrainerX`, on top of our runs and our training loop."""

import random
import warnings
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from dassl.data import DataManager
from dassl.engine import TrainerBase, TrainerX
from torch import Tensor, nn

from noisyprompt._internal.errors import UserError
from noisyprompt.dassl.batches import DasslBatch, PixelReplayingLoader, encode_images, forward_like_upstream
from noisyprompt.prompts.model import PromptModel
from noisyprompt.runs.checkpoints import save_checkpoint
from noisyprompt.training.batches import Batch
from noisyprompt.training.objective import StepMetrics
from noisyprompt.training.run import Run
from noisyprompt.training.trainable_tensors import get_optimized_parameters
from noisyprompt.training.trainer import Trainer

# Our loop and our evaluation never call these, so an override would have no effect.
UNCALLED_HOOKS = ("build_data_loader", "run_epoch", "parse_batch_test", "model_inference")
_PLAIN_TRAINER_HINT = "For a model or a loop of your own, subclass Dassl's TrainerX, and set TRAINER.DENOISER."


def _read_from_data_manager(name: str) -> cached_property[Any]:
    return cached_property(lambda run: getattr(run.dm, name))


class RunAsTrainerX(Run, TrainerX):
    """Gives a run the data attributes of a `TrainerX`. `cfg` must hold Dassl's keys."""

    train_loader_x = _read_from_data_manager("train_loader_x")
    train_loader_u = _read_from_data_manager("train_loader_u")
    val_loader = _read_from_data_manager("val_loader")
    test_loader = _read_from_data_manager("test_loader")
    num_source_domains = _read_from_data_manager("num_source_domains")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        TrainerBase.__init__(self)  # `TrainerX.__init__` would build Dassl's loaders and its default model.
        if hooks := [name for name in UNCALLED_HOOKS if getattr(type(self), name) is not getattr(TrainerX, name)]:
            raise UserError(
                f"{type(self).__name__} overrides {' and '.join(hooks)}, which noisyprompt's trainers never call. "
                + _PLAIN_TRAINER_HINT
            )
        super().__init__(*args, **kwargs)

    @cached_property
    def dm(self) -> DataManager:
        """Dassl's loaders of this run's samples and given labels. Our loop does not need them, so they are lazy."""
        state = random.getstate()
        random.seed(self.config.seed)  # A project's loader samples the shots from the global generator.
        try:
            return DataManager(self.cfg)
        finally:
            random.setstate(state)

    @cached_property
    def device(self) -> torch.device:
        """The device of the model and the batches."""
        return self.backbone.device

    @cached_property
    def lab2cname(self) -> dict[int, str]:
        """The class names by label."""
        return dict(enumerate(self.dataset.class_names))

    @cached_property
    def num_classes(self) -> int:
        """The number of classes."""
        return len(self.lab2cname)


class PromptTrainerX(Trainer, RunAsTrainerX):
    """Lets a subclass of our prompt trainer be written as CoOp's trainers are."""

    # The index of the current step in its epoch, and the epoch's number of steps.
    batch_idx = num_batches = 0
    # Our schedule needs no scheduler object, and our precision no gradient scaler.
    sched = scaler = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._is_unfinished: bool | None = None
        before_train = self.before_train

        def call_before_train() -> bool | None:
            # Dassl's hook returns nothing, so an override need not pass on the result of `super().before_train()`.
            return self._is_unfinished if (result := before_train()) is None else result

        self.before_train = call_before_train  # type: ignore[method-assign, assignment]

    @cached_property
    def model(self) -> PromptModel:
        """The model that `build_model` returns or assigns. It also takes pixels, and upstream's calls."""
        with self.random_state.activate():
            model = self.build_model()
        model = vars(self).get("model") if model is None else model
        if not isinstance(model, PromptModel):
            vars(self).pop("model", None)
            raise UserError(
                f"{type(self).__name__}.build_model made a {type(model).__name__}, but the model must be a "
                f"PromptModel, such as that of super().build_model(). {_PLAIN_TRAINER_HINT}"
            )
        vars(model)["forward"] = MethodType(forward_like_upstream, model)
        return model.to(self.device)

    def build_model(self) -> PromptModel:
        """Assign a new prompt model to `model`, as Dassl's trainers do, and return it."""
        self.model = super().build_model()
        vars(self.model)["forward"] = MethodType(forward_like_upstream, self.model)  # For a deep copy in an override.
        return self.model

    @cached_property
    def train_images(self) -> PixelReplayingLoader:
        """The loader of the training images, which can also supply `batch["img"]`."""
        samples = self.task.dataset.get_samples(self.task.dataset.train.paths)
        return PixelReplayingLoader(self.config, self.model.source, samples, self.model.image_input)

    @property
    def optim(self) -> torch.optim.Optimizer:
        """Dassl's name for `optimizer`."""
        return self.optimizer

    @optim.setter
    def optim(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = optimizer

    def register_model(self, name: str = "model", model: Any = None, optim: Any = None, sched: Any = None) -> None:
        """Register as Dassl does. The first `optim` with parameters of our model becomes `optimizer` if unset."""
        super().register_model(name, model, optim, sched)
        own_model = vars(self).get("model", nn.Module())
        if optim and "optimizer" not in vars(self) and set(own_model.parameters()) & {*get_optimized_parameters(optim)}:
            self.optimizer = optim

    def before_train(self) -> bool:
        self._is_unfinished = super().before_train()
        return self._is_unfinished

    def finish_resuming(self) -> None:
        """Register the model and its optimizer for Dassl's methods, and advance the registered schedulers."""
        if self.optimizer not in self._optims.values():
            name = "model" if self.checkpoint_directory_name in self._models else self.checkpoint_directory_name
            self.register_model(name, self.model, self.optimizer, self.sched)
            for registry in (self._models, self._optims, self._scheds):
                registry.move_to_end(name, last=False)  # `get_current_lr` reads the first.
        with warnings.catch_warnings(action="ignore"):  # torch warns that no optimizer has stepped yet.
            for _ in range(self.start_epoch):
                self.update_lr()
        super().finish_resuming()

    def set_learning_rates(self) -> None:
        """Follow the schedule of `OPTIM`, unless `optimizer` has a registered scheduler for `update_lr`."""
        if not any(scheduler and scheduler.optimizer is self.optimizer for scheduler in self._scheds.values()):
            super().set_learning_rates()

    def iterate_batches(self) -> Iterator[Batch]:
        """Yield the epoch's batches, and set `batch_idx` and `num_batches`."""
        self.set_model_mode("train")
        for index, batch in enumerate(super().iterate_batches()):
            self.batch_idx, self.num_batches = index, self.meter.batch_count
            load_pixels = partial(self.train_images.load_pixels, index, batch.images)
            yield DasslBatch.from_batch(batch, self.task.dataset.train.paths, load_pixels)

    def parse_batch_train(self, batch: Any) -> tuple[Any, Tensor]:
        """Return the pixels and the labels of `batch` on the device. As in CoOp's trainers, there is no domain."""
        images = batch["img"]
        images = [view.to(self.device) for view in images] if isinstance(images, list) else images.to(self.device)
        return images, batch["label"].to(self.device)

    def forward_backward(self, batch: Batch) -> StepMetrics:
        """Take the method's step on `batch`, with any changes to its keys or by an override of `parse_batch_train`."""
        is_parser_overridden = type(self).parse_batch_train is not PromptTrainerX.parse_batch_train
        if isinstance(batch, DasslBatch) and (batch.is_used_as_dictionary or is_parser_overridden):
            images, target, *_ = self.parse_batch_train(batch)
            encode = partial(encode_images, self.model)
            # Unchanged labels keep the denoiser's soft targets.
            is_unchanged = torch.equal(target, batch.labels.target_label)
            batch = Batch(
                list(map(encode, images)) if isinstance(images, list) else encode(images),
                batch.labels if is_unchanged else batch.labels._replace(target=target),
            )
        metrics = super().forward_backward(batch)
        if self.batch_idx + 1 == self.num_batches:
            self.update_lr()
        return metrics

    def save_model(
        self, epoch: int, directory: str | Path | float | None = None, is_best: bool = False, val_result: Any = None
    ) -> None:
        """With a `directory`, save there as Dassl does, where `epoch` counts from 0. Otherwise see `Trainer`."""
        if not isinstance(directory, str | Path):
            super().save_model(epoch, directory)
            return
        write = partial(save_checkpoint, Path(directory, self.checkpoint_directory_name), self.model.state_dict())
        write(epoch + 1)
        if is_best:
            write(epoch + 1, val_result or 0.0)

    def write_scalar(self, tag: str, scalar_value: Any, global_step: int | None = None) -> None:
        """Write `scalar_value` to TensorBoard under `tag`, at `global_step` or else at the current epoch."""
        if self.tensorboard_writer:
            group, _, name = tag.rpartition("/")
            step = self.epoch + 1 if global_step is None else global_step
            self.tensorboard_writer.add_scalars(group or "train", {name: float(scalar_value)}, step)
