"""The run of a method that learns prompts, with the hooks of Dassl's `TrainerX`."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt.config.methods import load_part
from noisyprompt.config.options import get_method_node
from noisyprompt.config.schema import Config
from noisyprompt.data.classes import Classes
from noisyprompt.denoise.losses import Labels
from noisyprompt.denoise.verdict import Denoiser, Scores
from noisyprompt.models.weights import read_tensors
from noisyprompt.plugins import ConfigNode
from noisyprompt.prompts.model import Output, PromptModel
from noisyprompt.runs.checkpoints import find_checkpoint, save_checkpoint
from noisyprompt.runs.run_directory import RESUME_FILE, RunDirectory
from noisyprompt.training.batches import Batch, build_epoch_labels, create_epoch_generator, gather_batches
from noisyprompt.training.factory import build_denoiser, build_model
from noisyprompt.training.images import TrainingImageLoader
from noisyprompt.training.loop import train_runs_batched
from noisyprompt.training.meter import EpochMeter
from noisyprompt.training.metrics import compute_accuracy, compute_selection_metrics, format_selection_metrics
from noisyprompt.training.objective import Objective, StepMetrics
from noisyprompt.training.predictors import Predictor, PromptPredictor
from noisyprompt.training.reloading import check_class_independence, check_reloaded_predictions
from noisyprompt.training.resume import ResumeState, get_member_states
from noisyprompt.training.run import Run, get_run_class
from noisyprompt.training.samplers import sample_batches
from noisyprompt.training.schedule import build_optimizer, set_learning_rates
from noisyprompt.training.steps import StepExecutor
from noisyprompt.training.tensorboard_writer import TensorBoardWriter
from noisyprompt.training.trainable_tensors import (
    Member,
    check_members_are_optimized,
    find_members,
    get_optimized_parameters,
    select_outermost_members,
)

# The random stream of the views that a denoiser scores, independent of the stream of the training views.
SCORING_STREAM_ID = 1


class Trainer(Run):
    """Trains a prompt model with a denoiser and a loss. `train_runs_batched` calls the hooks."""

    # The current epoch, and the one that this process starts from. Both count from 0.
    epoch = start_epoch = 0
    tensorboard_writer: TensorBoardWriter | None = None
    # Set during `before_epoch` of batched runs. Returns this run's text features from one pass shared by all runs.
    get_shared_text_features: Callable[[], Tensor] | None = None
    _step_executor: StepExecutor[Trainer] | None = None
    _resume_state: ResumeState | None = None

    @property
    def max_epoch(self) -> int:
        """The number of epochs."""
        return self.config.optim.max_epoch

    @property
    def checkpoint_directory_name(self) -> str:  # type: ignore[override]
        """The prompt model's `checkpoint_directory_name`, which matches the upstream implementation."""
        return load_part(self.method.model).checkpoint_directory_name

    @cached_property
    def model(self) -> PromptModel:
        """The result of `build_model`, on the device."""
        with self.random_state.activate():
            return self.build_model().to(self.backbone.device)

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """The result of `build_optimizer`."""
        return self.build_optimizer()

    @cached_property
    def train_images(self) -> TrainingImageLoader:
        """The loader of the training images, in the form that the model takes."""
        samples = self.task.dataset.get_samples(self.task.dataset.train.paths)
        return TrainingImageLoader(self.config, self.model.source, samples, self.model.image_input)

    @cached_property
    def _objective(self) -> Objective:
        return Objective(load_part(self.method.loss), get_method_node(self.config).TRAINER, self.max_epoch)

    @property
    def supports_cuda_graphs(self) -> bool:
        """Whether a step depends only on tensors. A graph would replay a stale Python value, such as the epoch."""
        has_default_loss = type(self).compute_loss is Trainer.compute_loss
        return self.model.supports_cuda_graphs and has_default_loss and not self._objective.uses_step

    @property
    def has_built_in_step(self) -> bool:
        """Whether the model and the loss are the package's own, whose steps are known to replay correctly."""
        return _is_built_in(type(self.model)) and _is_built_in(self._objective.loss_function)

    def load_models(self) -> None:
        _ = self.model

    def build_model(self) -> PromptModel:
        """Return a new prompt model."""
        return build_model(self.config, self.task.classes)

    def build_optimizer(self) -> torch.optim.Optimizer:
        """Return a new optimizer of the model's parameter groups."""
        return build_optimizer(self.config.optim, self.model.get_parameter_groups())

    def build_denoiser(self) -> Denoiser:
        """Return a new denoiser."""
        return build_denoiser(self.config, self.task, self.train_images, self.log)

    def predictor(self) -> Predictor:
        return PromptPredictor(self.config, self.model)

    def restore(self, checkpoint: Path) -> None:
        self.model.load_parameters(read_tensors(checkpoint), checkpoint)
        self.model.eval()

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        super().load_model(directory, epoch)
        assert self.checkpoint_path
        with self.random_state.activate():
            check_class_independence(self.checkpoint_path, self.config, self.task.classes)

    @classmethod
    def load_predictor(cls, cfg: ConfigNode, classes: Classes, path: Path) -> Predictor:
        config = Config.from_node(cfg)
        model = build_model(config, classes)
        checkpoint_path = find_checkpoint(path, model.checkpoint_directory_name)
        model.load_parameters(read_tensors(checkpoint_path), checkpoint_path)
        return PromptPredictor(config, model.eval())

    def get_result_fields(self) -> dict[str, Any]:
        clip = self.model.clip
        return {"dtypes": {"steps": str(clip.dtype), "image_features": str(clip.image_dtype)}}

    def train(self) -> None:
        train_runs_batched([self])

    @classmethod
    def train_many(cls, runs: Sequence[Trainer]) -> None:
        if cls is Trainer and runs and runs[0].model.supports_batched_runs:
            train_runs_batched(runs)
        else:  # A batched step would bypass a subclass's `train` and `forward_backward`.
            super().train_many(runs)

    def score_training_set(self, *, training_views: bool = False) -> Scores:
        """Return the model's scores for each training image's center crop, or with `training_views` a random view."""
        score_images = self._create_training_scorer()
        loader = self.train_images
        if training_views:
            indices = torch.arange(len(loader.samples), device=loader.device)
            batch_indices = list(indices.split(self.config.dataloader.test.batch_size))
            generator = create_epoch_generator(self.config.seed, self.epoch, SCORING_STREAM_ID)
            # A negative epoch seeds fresh crops that no training step sees.
            batches = loader.iterate_training_batches(batch_indices, -1 - self.epoch, generator)
        else:
            batches = loader.iterate_evaluation_batches(has_linear_head=self.model.has_linear_head)
        outputs = [score_images(batch) for batch in batches]
        return Scores(
            torch.cat([output.logits for output in outputs]),
            _concatenate_optional([output.rejection_logits for output in outputs]),
            _concatenate_optional([output.global_logits for output in outputs]),
        )

    def _create_training_scorer(self) -> Callable[[Tensor], Output]:
        text_features = self.get_shared_text_features() if self.get_shared_text_features else None
        return self.model.create_scorer(exact=False, text=text_features)

    def before_train(self) -> bool:
        """Open the run, resume any saved state and build the denoiser. Return False if it has finished already."""
        if self.config.model.init_weights:
            self.restore(find_checkpoint(self.config.model.init_weights, self.checkpoint_directory_name))
        resume_directory = RunDirectory(self.config.resume or self.output_dir, self.config, self.run_directory.inputs)
        if self.config.resume and not resume_directory.has_same_run():
            raise UserError(
                f"RESUME is {resume_directory.path}, which holds no noisyprompt run to resume. To start from its "
                "prompts, set MODEL.INIT_WEIGHTS."
            )
        if not self.start_training():
            return False
        resume_paths = self.output_dir / RESUME_FILE, resume_directory.path / RESUME_FILE
        resume_path = next(filter(Path.is_file, resume_paths), None)
        with self.measure_encoding_time():
            self._initialize_model()
            if resume_path:
                self._resume_from(resume_path)
            self.denoiser = self.build_denoiser()
            if self._resume_state and self._resume_state.denoiser:
                self.denoiser.state = self._resume_state.denoiser
            # Encodes now, so that encoding does not count as training time.
            _ = self.train_images.resident_features, self.train_images.other_view_loader.resident_features
        self.log.info("Training accuracy (acc) is against the labels trained on, not the true ones", detail=True)
        self.tensorboard_writer = TensorBoardWriter(self.output_dir, self.start_epoch)
        return True

    def _initialize_model(self) -> None:
        """Call the model's `initialize` only if overridden, since `image_features` may need to be encoded."""
        if type(self.model).initialize is not PromptModel.initialize and not self.config.model.init_weights:
            given_labels = torch.tensor(self.task.given_labels, device=self.model.device)
            self.model.initialize(self.train_images.features.clone(), given_labels)
            self.model.to(self.model.device)

    def _resume_from(self, path: Path) -> None:
        """Restore the model and the history from `path`. `finish_resuming` restores the rest."""
        self._resume_state = state = ResumeState.read(path, self.model.device)
        if state is None:
            self.log.info(f"{path} is corrupt, so training restarts from the first epoch")
            return
        state.restore_model(self.model, path)
        self.history, self.start_epoch = state.history, len(state.history.epochs)
        self.log.info(f"Resuming after epoch {self.start_epoch}")

    def finish_resuming(self) -> None:
        """Restore the optimizer, other members and the global generators, which `before_train` may create or use."""
        if state := self._resume_state:
            state.restore_optimizer(self.optimizer)
            state.restore_members(self._find_extra_members())
            if state.random_state:
                self.random_state.load_state_dict(state.random_state)
            self._resume_state = None

    def _find_members(self) -> dict[str, Member]:
        if type(self) is Trainer and self.model.supports_batched_runs:
            return {}  # Nothing to find, and the search would slow down an epoch of many batched runs.
        return find_members({"model": self.model, "optimizer": self.optimizer} | vars(self))

    def _find_extra_members(self) -> dict[str, Member]:
        """Return a subclass's modules, optimizers and trainable tensors, except `model` and `optimizer`."""
        members = select_outermost_members(self._find_members())
        return {path: member for path, member in members.items() if path not in ("model", "optimizer")}

    def set_learning_rates(self) -> None:
        """Set the learning rate of each parameter group for `epoch`."""
        set_learning_rates(self.optimizer, self.config.optim, self.epoch)

    def before_epoch(self) -> None:
        """Set the training mode and the learning rates, and `verdict`, which selects samples and targets."""
        self.model.train()
        self.model.before_epoch(self.epoch)
        self.set_learning_rates()
        with torch.no_grad():
            self.verdict = self.denoiser.judge(self.epoch, self.score_training_set)

    def iterate_batches(self) -> Iterator[Batch]:
        """Yield the epoch's batches, and start its `meter`."""
        generator = create_epoch_generator(self.config.seed, self.epoch)
        with self.random_state.activate():
            batch_indices = sample_batches(self.config.dataloader.train_x, self.denoiser, self.verdict, generator)
        if not any(parameter.requires_grad for parameter in get_optimized_parameters(self.optimizer)):
            batch_indices = []
        labels = build_epoch_labels(self.verdict, len(self.task.classes), generator)
        learning_rate = self.optimizer.param_groups[0]["lr"]
        self.meter = EpochMeter(
            self.log, self.epoch, self.max_epoch, len(batch_indices), learning_rate, self.config.train.print_freq
        )
        image_batches = self.train_images.iterate_training_views(batch_indices, self.epoch, generator)
        label_batches = [gather_batches(field.__getitem__, batch_indices) for field in labels if field is not None]
        for images, *label_fields in zip(image_batches, *label_batches, strict=True):
            yield Batch(images, Labels(*label_fields))

    def compute_loss(self, batch: Batch, text_features: Tensor) -> tuple[Tensor, StepMetrics]:
        """Return the loss of `batch` under the prompts' `text_features` [prompt, class, dim], and metrics to log."""
        return self._objective(self.model, batch, text_features, self.epoch)

    def forward_backward(self, batch: Batch) -> StepMetrics:
        """Take one gradient step on `batch`, and return the metrics to log."""
        self._step_executor = self._step_executor or StepExecutor([self])
        return self._step_executor.step({self: batch}, self.optimizer)[self]

    def after_step(self, metrics: StepMetrics, data_seconds: float) -> None:
        """Call the model's hook, count the step, and log its `metrics` and its batch's loading time `data_seconds`."""
        with torch.no_grad():
            self.model.after_step()
        self.history.steps += 1
        self.meter.add_step(metrics, data_seconds)

    def after_epoch(self) -> None:
        """Record the epoch's metrics, validate, and save any due checkpoint and the resume state."""
        self.model.after_epoch(self.epoch)
        check_members_are_optimized(self._find_members())
        completed_epochs, checkpoint_frequency = self.epoch + 1, self.config.train.checkpoint_freq
        metrics = {
            "epoch": completed_epochs,
            "lr": self.meter.learning_rate,
            **self.meter.flush(),
            **compute_selection_metrics(self.verdict, self.task),
        }
        self.log.info(f"epoch [{completed_epochs}/{self.max_epoch}] {format_selection_metrics(metrics)}", detail=True)
        if self.config.test.final_model == "best_val":
            metrics["val_accuracy"] = self._validate_and_save_best(completed_epochs)
        if checkpoint_frequency and completed_epochs % checkpoint_frequency == 0 and completed_epochs < self.max_epoch:
            self.save_model(completed_epochs)
        self.history.epochs.append(metrics)
        assert self.tensorboard_writer
        self.tensorboard_writer.add_scalars("train", metrics, completed_epochs)
        self.update_elapsed_time()
        ResumeState(
            parameters=self.model.state_dict(),
            buffers=dict(self.model.named_buffers()),
            optimizer=self.optimizer.state_dict(),
            history=self.history,
            denoiser=self.denoiser.state,
            random_state=self.random_state.state_dict(),
            trainer_members=get_member_states(self._find_extra_members()),
        ).write(self.output_dir / RESUME_FILE)

    def _validate_and_save_best(self, completed_epochs: int) -> float:
        """Return the validation accuracy in percent, and save the best checkpoint if it is the highest so far."""
        dataset = self.task.dataset
        predicted_labels = self.predictor().predict(dataset.get_samples(dataset.val.paths)).probabilities.argmax(1)
        accuracy = compute_accuracy(dataset.val.labels, predicted_labels.numpy())
        self.log.info(f"epoch [{completed_epochs}/{self.max_epoch}] validation accuracy {accuracy:.1f}%", detail=True)
        if all(accuracy > metrics["val_accuracy"] for metrics in self.history.epochs):
            self.save_model(completed_epochs, accuracy)
        return accuracy

    def save_model(self, epoch: int, best_val_accuracy: float | None = None) -> None:
        """Write the checkpoint after `epoch` epochs in upstream's format, or with `best_val_accuracy` the best one."""
        directory = self.output_dir / self.checkpoint_directory_name
        path = save_checkpoint(directory, self.model.state_dict(), epoch, best_val_accuracy)
        self.log.info(f"Checkpoint saved to {path}", detail=True)

    def after_train(self) -> None:
        """Save the prompts, get the denoiser's final verdict, evaluate, and write the result."""
        self.save_model(self.max_epoch)
        if self.config.test.final_model == "best_val":
            self.log.info("Deploy the model with the best val performance")
            self.restore(find_checkpoint(self.output_dir, self.checkpoint_directory_name))
        else:
            self.log.info("Deploy the last-epoch model", detail=True)
        self.epoch = self.max_epoch
        self.model.eval()
        self.check_reload()
        with torch.no_grad(), self.measure_encoding_time():
            verdict = self.denoiser.report(self.max_epoch, self.score_training_set)
        self.finalize_training(verdict)
        (self.output_dir / RESUME_FILE).unlink(missing_ok=True)

    def check_reload(self) -> None:
        """Raise `UserError` if a plugin's model predicts differently after it is loaded from the run directory."""
        is_built_in = _is_built_in(type(self)) and _is_built_in(type(self.model))
        # Otherwise only the caller can construct this trainer and its model again.
        is_registered = type(self) is get_run_class(self.config) or type(self.model) is load_part(self.method.model)
        if is_registered and not is_built_in:
            check_reloaded_predictions(self.predictor(), self.config, self.task)

    def write_result(self, metrics: dict[str, Any]) -> None:
        if self.tensorboard_writer:
            self.tensorboard_writer.add_scalars(self.config.test.split, metrics, self.max_epoch)
        super().write_result(metrics)

    def close(self) -> None:
        self._step_executor = None  # Frees the executor's CUDA graph.
        if self.tensorboard_writer:
            self.tensorboard_writer.close()
        super().close()


def _is_built_in(part: object) -> bool:
    return getattr(part, "__module__", "").startswith("noisyprompt.")


def _concatenate_optional(tensors: Sequence[Any]) -> Tensor | None:
    """Concatenate `tensors`, which are all tensors or all None."""
    return None if tensors[0] is None else torch.cat(list(tensors))
