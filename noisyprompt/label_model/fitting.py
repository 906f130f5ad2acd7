"""Fit KernelEM to the images of a task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from noisyprompt._internal.devices import disable_tf32
from noisyprompt.data.annotations import Annotation, Annotations
from noisyprompt.data.dataset import Split
from noisyprompt.data.samples import Samples, Subset
from noisyprompt.data.task import Task
from noisyprompt.encoders.backbone import Backbone
from noisyprompt.encoders.class_text import encode_mean_prompts
from noisyprompt.kernel_em.class_diagnostics import Vocabulary
from noisyprompt.kernel_em.classifier import Features, get_output_features
from noisyprompt.kernel_em.fit import fit_kernel_em
from noisyprompt.kernel_em.observed_labels import NO_LABEL
from noisyprompt.kernel_em.options import KernelEMOptions
from noisyprompt.kernel_em.result import KernelEMFit, LabelPosterior, concatenate_posteriors
from noisyprompt.label_model.diagnostics import format_class_warnings, format_fit_warnings
from noisyprompt.label_model.duplicates import find_duplicate_groups
from noisyprompt.label_model.image_classifier import ImageClassifier, compute_encoder_text_scores, split_into_chunks
from noisyprompt.label_model.vocabulary import build_vocabulary


@dataclass(frozen=True)
class LabeledImages:
    """Images with the annotations of each. An unlabeled image has none."""

    samples: Samples
    annotations: Sequence[Sequence[Annotation]]
    # [image], equal for near-duplicates. If None, images with identical features count as duplicates.
    duplicate_group_ids: np.ndarray | None = None


@dataclass(frozen=True)
class LabelModel:
    """A fitted label model. `label_posterior` covers all images, and `fit` at most `max_voters` of them."""

    label_posterior: LabelPosterior
    fit: KernelEMFit
    classifier: ImageClassifier
    warnings: tuple[str, ...]

    @property
    def error_rate_range(self) -> tuple[float, float]:
        """The fit's bounds on the fraction of wrong labels, widened to contain the estimate over all images."""
        (low, high), estimate = self.fit.error_rate_range, self.label_posterior.error_rate
        return min(low, estimate), max(high, estimate)

    @property
    def estimated_accuracy(self) -> dict[str, Any]:
        """`result.json`'s entry of this name: a 95% range in percent, from leave-group-out predictions."""
        low, high = self.fit.accuracy_range
        return {"low": 100 * low, "high": 100 * high, "images": int(self.fit.label_posterior.is_evaluated.sum())}


def fit_training_labels(task: Task, backbone: Backbone, options: KernelEMOptions) -> LabelModel:
    """Return the label model of `task`'s training split: its labeled images first, then its unlabeled ones."""
    dataset = task.dataset
    unlabeled_paths = tuple(path for path, split_name in dataset.unlabeled.items() if split_name == "train")
    samples = dataset.get_samples(dataset.train.paths + unlabeled_paths)
    annotations = dataset.get_annotations(Split(dataset.train.paths, task.given_labels)) + [()] * len(unlabeled_paths)
    labels = task.given_labels + (NO_LABEL,) * len(unlabeled_paths)
    duplicate_group_ids = None if task.has_equal_class_sizes else find_duplicate_groups(samples, labels, backbone)
    images = LabeledImages(samples, annotations, duplicate_group_ids)
    model = fit_label_model(images, task, backbone, options, equal_classes=task.has_equal_class_sizes)
    return replace(model, warnings=format_class_warnings(model.fit, task.classes) + model.warnings)


def fit_label_model(
    images: LabeledImages, task: Task, backbone: Backbone, options: KernelEMOptions, *, equal_classes: bool = False
) -> LabelModel:
    """Return the label model of `images`, over `task`'s classes. `equal_classes` is as in `fit_kernel_em`.

    Beyond `options.max_voters` images, the others get their posterior from the fit to that many.
    """
    annotations = Annotations.from_samples(images.annotations, len(task.classes))
    fit_indices, remaining_indices = _select_fit_indices(annotations, len(images.samples), options.max_voters)

    def encode_images(indices: Sequence[int]) -> Features:
        return backbone.get_image_features(Subset(images.samples, indices), intermediate_layers=options.middle_layers)

    features = encode_images(fit_indices)
    text_features = _encode_class_text(task, backbone, features, options)
    with disable_tf32():
        fit = fit_kernel_em(
            features,
            annotations.select(fit_indices),
            compute_encoder_text_scores(features, text_features),
            options,
            equal_classes=equal_classes,
            duplicate_group_ids=None if images.duplicate_group_ids is None else images.duplicate_group_ids[fit_indices],
            vocabulary=None if equal_classes else _build_task_vocabulary(task, backbone, features, text_features),
        )
        posteriors = [fit.label_posterior]
        for indices in split_into_chunks(remaining_indices):
            features = encode_images(indices)
            text_scores = compute_encoder_text_scores(features, text_features)
            posteriors.append(fit.compute_posterior(features, text_scores, annotations.select(indices)))
    return LabelModel(
        label_posterior=concatenate_posteriors(posteriors, fit_indices + remaining_indices),
        fit=fit,
        classifier=ImageClassifier(backbone, text_features, fit.classifier),
        warnings=format_fit_warnings(fit, task.classes),
    )


def _select_fit_indices(annotations: Annotations, image_count: int, max_count: int) -> tuple[list[int], list[int]]:
    """Return the indices of at most `max_count` images to fit, and the remaining indices.

    Confirmed images come first, with a tenth of `max_count` that is divided equally among the labels so that no class
    is missed. Then labeled images precede unlabeled ones, in random order.
    """
    if image_count <= max_count:
        return list(range(image_count)), []
    labels = np.full(image_count, NO_LABEL)
    labels[annotations.sample] = annotations.label
    shuffled = np.random.default_rng(0).permutation(image_count)
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
    rank_in_label = np.empty(image_count, int)
    rank_in_label[by_label] = np.arange(image_count) - np.searchsorted(labels[by_label], labels[by_label])
    is_reserved = rank_in_label < max(1, max_count // 10 // annotations.class_count)
    is_reserved[annotations.sample[annotations.confirmed]] = True
    order = shuffled[np.lexsort((labels[shuffled] == NO_LABEL, ~is_reserved[shuffled]))]
    return np.sort(order[:max_count]).tolist(), np.sort(order[max_count:]).tolist()


def _build_task_vocabulary(
    task: Task, backbone: Backbone, features: Features, text_features: Sequence[Tensor]
) -> Vocabulary | None:
    """Return the vocabulary of the first encoder that has `text_features`, or None if none has."""
    encoders = zip(backbone.sources.values(), get_output_features(features), text_features, strict=True)
    return next(
        (build_vocabulary(source, task.classes, output) for source, output, text in encoders if len(text)), None
    )


def _encode_class_text(task: Task, backbone: Backbone, features: Features, options: KernelEMOptions) -> list[Tensor]:
    """Return each encoder's text features [prompt, class, dim], with zero prompts where text is not used."""
    text_sources = backbone.text_sources if options.text and task.has_meaningful_names else {}
    return [
        encode_mean_prompts(text_sources[name], task.classes, task.descriptions)
        if name in text_sources
        else torch.empty(0, len(task.classes), output.shape[1], device=backbone.device)
        for name, output in zip(backbone.sources, get_output_features(features), strict=True)
    ]
