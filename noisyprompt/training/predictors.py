"""Predictors: the image classifiers that trained methods produce."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from noisyprompt._internal.devices import disable_tf32
from noisyprompt._internal.errors import UserError
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.config.schema import Config
from noisyprompt.data.classes import Classes
from noisyprompt.data.samples import Samples
from noisyprompt.encoders.backbone import Backbone
from noisyprompt.encoders.class_text import encode_template
from noisyprompt.encoders.precision import check_finite_outputs
from noisyprompt.encoders.protocol import OUTPUT, TextCapableEncoder
from noisyprompt.label_model.image_classifier import ImageClassifier
from noisyprompt.prompts.model import PromptModel
from noisyprompt.training.images import ImageLoader


class Prediction(NamedTuple):
    """A predictor's output, on the CPU."""

    # [image, class]
    probabilities: Tensor
    # Bool mask [image] of the out-of-distribution images. None from a method that does not detect them.
    is_unknown: Tensor | None = None
    # [image], from 0 to 1, which is typical of some class. None likewise.
    outlier_scores: Tensor | None = None


class Predictor(Protocol):
    """A trained image classifier."""

    def predict(self, samples: Samples, *, use_cache: bool = True) -> Prediction:
        """Classify `samples`. Without `use_cache`, their features are neither read from the cache nor added to it."""

    def predict_zero_shot(self, samples: Samples) -> Tensor | None:
        """Return the zero-shot class indices [image] of `samples`, or None if the backbone has no text tower."""


class ZeroShotPredictor:
    """Classifies by the names of `classes` in their template. The logits of the encoders of `backbone` are averaged."""

    def __init__(self, backbone: Backbone, classes: Classes) -> None:
        if not backbone.text_sources:
            raise UserError(
                f"{backbone.name} has no text tower, so it cannot classify by names. Choose a CLIP or SigLIP model, "
                "or the trainer KernelEM."
            )
        self.backbone, self.classes = backbone, classes

    @cached_property
    def _text_features(self) -> list[Tensor]:
        return [encode_template(source, self.classes).cpu() for source in self.backbone.text_sources.values()]

    def classify_features(self, image_features: Sequence[Tensor]) -> Tensor:
        """Return probabilities [image, class] for the `image_features` [image, dim] of each of `text_sources`."""
        logits = []
        sources = self.backbone.text_sources.values()
        for source, features, text_features in zip(sources, image_features, self._text_features, strict=True):
            assert isinstance(source.encoder, TextCapableEncoder)
            logits.append(source.encoder.logit_scale * features @ text_features.T)
        return torch.stack(logits).mean(0).softmax(1)

    def predict(self, samples: Samples, *, use_cache: bool = True) -> Prediction:
        """See `Predictor.predict`."""
        sources = self.backbone.text_sources.values()
        image_features = [source.get_image_features(samples, use_cache=use_cache)[OUTPUT] for source in sources]
        return Prediction(self.classify_features(image_features))

    def predict_zero_shot(self, samples: Samples) -> Tensor | None:
        """See `Predictor.predict_zero_shot`."""
        return self.predict(samples).probabilities.argmax(1)


class KernelEMPredictor:
    """Classifies with KernelEM's `classifier`. `classes` gives the names for the zero-shot baseline."""

    def __init__(self, classifier: ImageClassifier, classes: Classes) -> None:
        self.classifier, self.classes = classifier, classes

    def predict(self, samples: Samples, *, use_cache: bool = True) -> Prediction:
        """See `Predictor.predict`."""
        return Prediction(*self.classifier.classify(samples, use_cache=use_cache))

    def predict_zero_shot(self, samples: Samples) -> Tensor | None:
        """See `Predictor.predict_zero_shot`."""
        backbone = self.classifier.backbone
        return ZeroShotPredictor(backbone, self.classes).predict_zero_shot(samples) if backbone.text_sources else None


class PromptPredictor:
    """Classifies with `model`, whose text prompts are encoded once, at construction."""

    def __init__(self, config: Config, model: PromptModel) -> None:
        self.config, self.model = config, model
        self._last_loader: ImageLoader | None = None
        with disable_tf32():
            self.score_images = model.create_scorer()

    def _get_loader(self, samples: Samples) -> ImageLoader:
        """Reuse the last loader: an evaluation passes the same `samples` again for the zero-shot baseline."""
        if self._last_loader is None or self._last_loader.samples is not samples:
            self._last_loader = ImageLoader(self.config, self.model.source, samples, self.model.image_input)
        return self._last_loader

    def predict(self, samples: Samples, *, use_cache: bool = True) -> Prediction:
        """See `Predictor.predict`."""
        loader, probabilities = self._get_loader(samples), []
        if use_cache:
            batches = loader.iterate_evaluation_batches(has_linear_head=self.model.has_linear_head)
        else:
            batches = loader.iterate_uncached_images()
        with disable_tf32(), create_progress_bar("Classifying", len(samples), "image") as progress:
            for batch in batches:
                probabilities.append(self.score_images(batch).compute_probabilities())
                progress.update(len(batch))
        prediction = Prediction(torch.cat(probabilities).cpu())
        check_finite_outputs([prediction.probabilities])  # Vision prompts bypass the feature cache's check.
        return prediction

    def predict_zero_shot(self, samples: Samples) -> Tensor | None:
        """See `Predictor.predict_zero_shot`. It reuses the model's cached features, which NA-MVP keeps with patches."""
        return (self._get_loader(samples).features @ self.model.template_features.T).argmax(1).cpu()
