"""The methods that take no gradient step: zero-shot classification and KernelEM."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from noisyprompt.config.options import get_kernel_em_options, is_squash_enabled
from noisyprompt.config.schema import Config
from noisyprompt.data.classes import Classes
from noisyprompt.denoise.kernel_denoiser import build_kernel_em_verdict
from noisyprompt.denoise.verdict import Verdict, build_agreement_verdict
from noisyprompt.encoders.backbone import Backbone
from noisyprompt.label_model.fitting import LabelModel, fit_training_labels
from noisyprompt.label_model.image_classifier import ImageClassifier
from noisyprompt.models.weights import read_tensors
from noisyprompt.plugins import ConfigNode
from noisyprompt.runs.checkpoints import find_checkpoint, save_checkpoint
from noisyprompt.runs.migrations import migrate_kernel_em_tensors
from noisyprompt.training.factory import load_backbone
from noisyprompt.training.predictors import KernelEMPredictor, Predictor, ZeroShotPredictor
from noisyprompt.training.run import Run


class ZeroShotRun(Run):
    """Classifies by the class names alone."""

    @property
    def needs_training_images(self) -> bool:
        """They serve only to flag wrong labels, which is skipped for the full training set of a clean benchmark."""
        is_full_split = self.config.dataset.num_shots < 1 or not self.dataset.train
        return not self.is_eval_only and not (self.dataset.provenance.has_true_labels and is_full_split)

    def load_models(self) -> None:
        self.predictor()

    def learn(self) -> Verdict | None:
        dataset = self.task.dataset
        if not dataset.train:
            return None
        prediction = self.predictor().predict(dataset.get_samples(dataset.train.paths))
        return build_agreement_verdict(prediction.probabilities, torch.tensor(self.task.given_labels))

    def predictor(self) -> Predictor:
        return ZeroShotPredictor(self.backbone, self.task.classes)

    @classmethod
    def load_predictor(cls, cfg: ConfigNode, classes: Classes, path: Path) -> Predictor:
        return ZeroShotPredictor(load_backbone(Config.from_node(cfg)), classes)


class KernelEMRun(Run):
    """Fits the label model, and saves its classifier."""

    checkpoint_directory_name = "kernel_em"
    classifier: ImageClassifier
    # None in a run that only restored a checkpoint.
    label_model: LabelModel | None = None

    @cached_property
    def backbone(self) -> Backbone:
        """The frozen encoders, with the resize mode of the config, or after `restore` with that of the checkpoint."""
        squash = is_squash_enabled(self.config, is_user_data=self.dataset.is_user_data)
        return super().backbone.with_squash(squash)

    def learn(self) -> Verdict | None:
        self.label_model = fit_training_labels(self.task, self.backbone, get_kernel_em_options(self.config))
        self.classifier = self.label_model.classifier
        path = save_checkpoint(self.output_dir / self.checkpoint_directory_name, self.classifier.to_tensors(), 0)
        self.log.info(f"Checkpoint saved to {path}", detail=True)
        return build_kernel_em_verdict(self.label_model, self.task)

    def predictor(self) -> Predictor:
        return KernelEMPredictor(self.classifier, self.task.classes)

    def restore(self, checkpoint: Path) -> None:
        self.classifier = _load_classifier(self.backbone, checkpoint)
        self.backbone = self.classifier.backbone

    @classmethod
    def load_predictor(cls, cfg: ConfigNode, classes: Classes, path: Path) -> Predictor:
        checkpoint_path = find_checkpoint(path, cls.checkpoint_directory_name)
        return KernelEMPredictor(_load_classifier(load_backbone(Config.from_node(cfg)), checkpoint_path), classes)

    def get_result_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"features": self.classifier.block_names}
        fields["resize_mode"] = "squash" if self.backbone.squash else "crop"
        if self.label_model and not self.task.dataset.test:
            fields["estimated_accuracy"] = self.label_model.estimated_accuracy
        return fields


def _load_classifier(backbone: Backbone, checkpoint_path: Path) -> ImageClassifier:
    tensors = migrate_kernel_em_tensors(read_tensors(checkpoint_path), checkpoint_path)
    return ImageClassifier.from_tensors(backbone, tensors, checkpoint_path)
