"""The classifier that a fit leaves, for new samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from noisyprompt.kernel_em.outliers import OutlierScorer
from noisyprompt.kernel_em.ridge import BlockPredictor, standardize

# For each encoder, its blocks [sample, dim] by name. The first is its output.
Features = Sequence[Mapping[str, Tensor]]
Predictors = list[dict[str, BlockPredictor]]


def get_output_features(features: Features) -> list[Tensor]:
    """Each encoder's first block."""
    return [next(iter(blocks.values())) for blocks in features]


def _add_predictions(total: Tensor, predictors: Predictors, features: Features) -> Tensor:
    for encoder_predictors, blocks in zip(predictors, features, strict=True):
        for name, predictor in encoder_predictors.items():
            total = total + predictor(blocks[name])
    return total


@dataclass(frozen=True)
class KernelClassifier:
    """The lists have an entry for each encoder."""

    # Each block's predictor, with its weight folded in.
    blocks: Predictors
    # [prompt, class]
    text_weights: list[Tensor]
    bias: Tensor
    outlier_scorer: OutlierScorer
    # Their predictions sum to the logit that a sample is of a kind that the classes lack. Empty if the fit found none.
    novel_class: Predictors = field(default_factory=list)

    def compute_logits(self, features: Features, text_scores: Sequence[Tensor]) -> Tensor:
        """[sample, class]. `text_scores` are [prompt, sample, class] for each encoder, as in the fit."""
        logits = _add_predictions(self.bias, self.blocks, features)
        for weights, scores in zip(self.text_weights, text_scores, strict=True):
            logits = logits + (weights[:, None] * scores).sum(0)
        return logits

    def standardize_outputs(self, features: Features) -> Tensor:
        """Return the encoders' outputs as one unit row [sample, dim], standardized as in the fit."""
        predictors = [next(iter(blocks.values())) for blocks in self.blocks]
        outputs = zip(get_output_features(features), predictors, strict=True)
        rows = [standardize(output, predictor.mean, predictor.scale) for output, predictor in outputs]
        return torch.cat(rows, 1) / len(rows) ** 0.5

    def score_outliers(self, features: Features, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outlier scores [sample], from 0 to 1 for typical, and a mask of the samples of no known class."""
        similarity = self.outlier_scorer.compute_similarity(get_output_features(features))
        is_unknown = self.outlier_scorer.detect_unknown(similarity, logits) | self.detect_novel_class(features, logits)
        return self.outlier_scorer.compute_scores(similarity, logits).clamp(0, 1), is_unknown

    def detect_novel_class(self, features: Features, logits: Tensor) -> Tensor:
        """Return a bool mask [sample] of the samples of the kind that the training classes lack."""
        total = torch.zeros_like(logits[:, :1])
        return (_add_predictions(total, self.novel_class, features) if self.novel_class else total)[:, 0] > 0

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the tensors by their names in a checkpoint. The names are a file format."""
        tensors = {
            "bias": self.bias,
            "typicality.prototypes": self.outlier_scorer.prototypes,
            "typicality.median": self.outlier_scorer.median,
            "typicality.deviation": self.outlier_scorer.deviation,
            "typicality.lead": self.outlier_scorer.median_margin,
        }
        if self.outlier_scorer.threshold is not None:
            tensors["typicality.threshold"] = self.outlier_scorer.threshold
        for encoder, (predictors, weights) in enumerate(zip(self.blocks, self.text_weights, strict=True)):
            tensors[f"{encoder}.text_weights"] = weights
            for block, predictor in predictors.items():
                tensors |= {
                    f"{encoder}.{block}.mean": predictor.mean,
                    f"{encoder}.{block}.scale": predictor.scale,
                    f"{encoder}.{block}.sharpness": predictor.sharpness,
                    f"{encoder}.{block}.landmarks": predictor.landmarks,
                    f"{encoder}.{block}.coefficients": predictor.coefficients,
                    f"{encoder}.{block}.linear": predictor.linear,
                    f"{encoder}.{block}.constant": predictor.constant,
                }
        # A block's novel-class predictor shares its other tensors with the block's class predictor.
        for encoder, predictors in enumerate(self.novel_class):
            for block, predictor in predictors.items():
                tensors |= {
                    f"{encoder}.{block}.missing_coefficients": predictor.coefficients,
                    f"{encoder}.{block}.missing_linear": predictor.linear,
                    f"{encoder}.{block}.missing_constant": predictor.constant,
                }
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> KernelClassifier:
        """Return the classifier whose `to_tensors` gave `tensors`. Raises `KeyError` for a missing name."""
        text_weights = [value for name, value in tensors.items() if name.endswith(".text_weights")]
        blocks: Predictors = [{} for _ in text_weights]
        has_novel_class = any(name.endswith(".missing_constant") for name in tensors)
        novel_class: Predictors = [{} for _ in text_weights if has_novel_class]
        for prefix in (name.removesuffix(".landmarks") for name in tensors if name.endswith(".landmarks")):
            encoder, block = prefix.split(".")
            predictor = BlockPredictor(
                mean=tensors[f"{prefix}.mean"],
                scale=tensors[f"{prefix}.scale"],
                sharpness=tensors[f"{prefix}.sharpness"],
                landmarks=tensors[f"{prefix}.landmarks"],
                coefficients=tensors[f"{prefix}.coefficients"],
                linear=tensors[f"{prefix}.linear"],
                constant=tensors[f"{prefix}.constant"],
            )
            blocks[int(encoder)][block] = predictor
            if has_novel_class:
                novel_class[int(encoder)][block] = predictor._replace(
                    coefficients=tensors[f"{prefix}.missing_coefficients"],
                    linear=tensors[f"{prefix}.missing_linear"],
                    constant=tensors[f"{prefix}.missing_constant"],
                )
        outlier_scorer = OutlierScorer(
            prototypes=tensors["typicality.prototypes"],
            median=tensors["typicality.median"],
            deviation=tensors["typicality.deviation"],
            median_margin=tensors["typicality.lead"],
            threshold=tensors.get("typicality.threshold"),
        )
        return cls(blocks, text_weights, tensors["bias"], outlier_scorer, novel_class)

    def to(self, target: torch.device | torch.dtype) -> KernelClassifier:
        """On another device, or in another type."""
        return self.from_tensors({name: value.to(target) for name, value in self.to_tensors().items()})
