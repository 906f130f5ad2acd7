"""KernelEM's classifier, with the encoders and text features that compute its inputs from images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from noisyprompt._internal.devices import disable_tf32
from noisyprompt._internal.errors import UserError
from noisyprompt.data.samples import Samples, Subset
from noisyprompt.encoders.backbone import Backbone
from noisyprompt.kernel_em.classifier import Features, KernelClassifier, get_output_features
from noisyprompt.kernel_em.ensemble import compute_text_scores

# Bounds the memory that features take.
IMAGES_PER_CHUNK = 8192


def split_into_chunks(indices: Sequence[int]) -> Iterator[Sequence[int]]:
    """Yield consecutive slices of `indices`, each of at most `IMAGES_PER_CHUNK` images."""
    return (indices[start : start + IMAGES_PER_CHUNK] for start in range(0, len(indices), IMAGES_PER_CHUNK))


def compute_encoder_text_scores(features: Features, text_features: Sequence[Tensor]) -> list[Tensor]:
    """Return scores [prompt, image, class] for each encoder's `features` and `text_features` [prompt, class, dim]."""
    outputs = get_output_features(features)
    return [compute_text_scores(output, text) for output, text in zip(outputs, text_features, strict=True)]


@dataclass(frozen=True)
class ImageClassifier:
    """Classifies images with a fitted `kernel_classifier` on the features of `backbone`."""

    backbone: Backbone
    # For each encoder, normalized features [prompt, class, dim]. One without a text tower has zero prompts.
    text_features: list[Tensor]
    kernel_classifier: KernelClassifier

    @property
    def block_names(self) -> dict[str, list[str]]:
        """The names of the feature blocks in use, by encoder name."""
        predictors = self.kernel_classifier.blocks
        return {name: list(blocks) for name, blocks in zip(self.backbone.sources, predictors, strict=True)}

    @property
    def can_detect_unknown(self) -> bool:
        """Whether the fit had enough images to detect out-of-distribution ones."""
        return len(self.kernel_classifier.outlier_scorer.prototypes) > 0

    def classify_features(self, features: Features) -> tuple[Tensor, Tensor, Tensor]:
        """Return the probabilities [image, class], `is_unknown` and the outlier scores [image] for `features`."""
        text_scores = compute_encoder_text_scores(features, self.text_features)
        logits = self.kernel_classifier.compute_logits(features, text_scores)
        outlier_scores, is_unknown = self.kernel_classifier.score_outliers(features, logits)
        return logits.softmax(1), is_unknown, outlier_scores

    def classify(self, samples: Samples, *, use_cache: bool = True) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return what `classify_features` does for `samples`, on the CPU.

        The last two are None unless `can_detect_unknown`. `use_cache` enables the feature cache.
        """
        chunks = []
        for indices in split_into_chunks(range(len(samples))):
            features = self.backbone.get_image_features(Subset(samples, indices), use_cache=use_cache)
            with disable_tf32():
                chunks.append([output.cpu() for output in self.classify_features(features)])
        probabilities, is_unknown, outlier_scores = (torch.cat(column) for column in zip(*chunks, strict=True))
        return (probabilities, is_unknown, outlier_scores) if self.can_detect_unknown else (probabilities, None, None)

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the tensors by their names in a checkpoint. The names are a file format."""
        text_tensors = {f"{encoder_index}.text": text for encoder_index, text in enumerate(self.text_features)}
        return self.kernel_classifier.to_tensors() | text_tensors | {"squash": torch.tensor(self.backbone.squash)}

    @classmethod
    def from_tensors(cls, backbone: Backbone, tensors: Mapping[str, Tensor], checkpoint_path: Path) -> ImageClassifier:
        """Return the classifier that `tensors` store, on `backbone`'s device. Errors name `checkpoint_path`."""
        tensors = {name: tensor.to(backbone.device) for name, tensor in tensors.items()}
        try:
            kernel_classifier = KernelClassifier.from_tensors(tensors)
            text_features = [tensors[f"{encoder_index}.text"] for encoder_index in range(len(backbone.sources))]
        except KeyError as error:
            raise UserError(
                f"{checkpoint_path} lacks {error.args[0]}. Use the trainer and backbone that wrote the checkpoint."
            ) from error
        return cls(backbone.with_squash(bool(tensors["squash"])), text_features, kernel_classifier)
