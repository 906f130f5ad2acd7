"""Out-of-distribution scores: how typical a sample is of its nearest class."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.kernel_em.observed_labels import sum_rows

# The fraction of the images of known classes that a prediction may mark as unknown.
UNKNOWN_FALSE_RATE = 0.04
# A training sample is an outlier this many standard deviations under the median similarity. An odd view of a known
# object is atypical too, so it must also have under this fraction of the median margin, or of the median similarity.
OUTLIER_DEVIATIONS, OUTLIER_MARGIN, OUTLIER_SIMILARITY = 5.0, 0.6, 0.5
# A checkpoint without a threshold was fitted for the outlier rule with these values, and predicts by it.
UNCALIBRATED_DEVIATIONS, UNCALIBRATED_MARGIN = 3.5, 0.65
# Images from a fixed camera hardly vary, and every speck would make an outlier.
MIN_DEVIATION = 0.06
DEVIATION_PER_MAD = 1.4826
# A class counts as being as tight as the others until it has this many samples.
TIGHTNESS_PRIOR_SAMPLES = 2
MIN_TIGHTNESS = 0.1
MIN_REFERENCE_SAMPLES = 10


class OutlierScorer(NamedTuple):
    """A sample's similarity is its mean cosine with a class's reference samples, over theirs with each other."""

    # [class, dim] for the encoders' concatenated outputs. Empty if there are too few reference samples.
    prototypes: Tensor
    # Of the reference samples: the median and robust standard deviation of the similarity, and the median margin.
    median: Tensor
    deviation: Tensor
    median_margin: Tensor
    # A new sample is unknown under this score.
    threshold: Tensor | None = None

    def compute_similarity(self, outputs: Sequence[Tensor]) -> Tensor:
        """Return the similarity [sample] to the nearest class, from each encoder's `outputs` [sample, dim]."""
        if not len(self.prototypes):
            return outputs[0].new_ones(outputs[0].shape[0])
        return (torch.cat([F.normalize(output, dim=1) for output in outputs], 1) @ self.prototypes.T).amax(1)

    def compute_scores(self, similarity: Tensor, logits: Tensor) -> Tensor:
        """Return the mean [sample] of `similarity` and the margin of `logits`, each over its median. 1 is typical."""
        if not len(self.prototypes):
            return similarity
        return (similarity / self.median + _compute_logit_margins(logits) / self.median_margin) / 2

    def detect_unknown(self, similarity: Tensor, logits: Tensor) -> Tensor:
        """Return a bool mask [sample] of the new samples that are of no known class."""
        if self.threshold is None:
            return self.detect_outliers(similarity, logits, UNCALIBRATED_DEVIATIONS, UNCALIBRATED_MARGIN)
        return self.compute_scores(similarity, logits) < self.threshold

    def detect_outliers(
        self, similarity: Tensor, logits: Tensor, deviations: float = OUTLIER_DEVIATIONS, margin: float = OUTLIER_MARGIN
    ) -> Tensor:
        """Return a bool mask [sample]: `similarity` is low, and either very low or `logits` have a small margin."""
        is_atypical = similarity < self.median - deviations * self.deviation
        has_low_margin = _compute_logit_margins(logits) < margin * self.median_margin
        return is_atypical & (has_low_margin | (similarity < OUTLIER_SIMILARITY * self.median))

    @classmethod
    def create_disabled(cls, device: torch.device) -> OutlierScorer:
        """Return a scorer on `device` that finds every sample typical."""
        return cls(torch.empty(0, device=device), *torch.ones(3, device=device))


def _compute_logit_margins(logits: Tensor) -> Tensor:
    return logits.amax(1) - logits.mean(1)


def fit_outlier_scorer(
    outputs: Sequence[Tensor], logits: Tensor, references: Tensor, groups: Tensor, is_inlier: Tensor
) -> tuple[OutlierScorer, Tensor]:
    """Return the scorer, and the leave-group-out similarity [sample] of the samples that it is fitted to.

    `outputs` are each encoder's [sample, dim], and `logits` are out of sample. `references` [sample, class] is one-hot,
    or zero for a sample that represents no class. The scores of the samples with `is_inlier` set the threshold.
    """
    sizes = references.sum(0)
    others = sizes - sum_rows(references, groups, len(groups))[groups]
    measurable = references * (others > 0)
    if measurable.sum() < MIN_REFERENCE_SAMPLES:
        return OutlierScorer.create_disabled(logits.device), logits.new_ones(len(logits))
    prototypes, ratios = [], torch.zeros_like(references)
    for output in outputs:
        rows = F.normalize(output, dim=1)
        sums = references.T @ rows
        # Only near-duplicates with different labels put several classes into a group. They are taken as one.
        within_group = (rows * sum_rows(rows * references.sum(1, keepdim=True), groups, len(groups))[groups]).sum(1)
        group_fractions = (sizes - others) / (sizes - others).sum(1, keepdim=True).clamp(min=1)
        cosines = (rows @ sums.T - within_group[:, None] * group_fractions) / others.clamp(min=1)
        mean_cosine = (cosines * measurable).sum() / measurable.sum()
        tightness = ((cosines * measurable).sum(0) + TIGHTNESS_PRIOR_SAMPLES * mean_cosine) / (
            measurable.sum(0) + TIGHTNESS_PRIOR_SAMPLES
        )
        tightness = tightness.clamp(min=MIN_TIGHTNESS) * len(outputs)
        ratios += cosines / tightness
        prototypes.append(sums / (sizes.clamp(min=1) * tightness)[:, None])
    similarity, is_reference = ratios.amax(1), measurable.any(1)
    median = similarity[is_reference].median().clamp(min=1e-6)
    deviation = (DEVIATION_PER_MAD * (similarity[is_reference] - median).abs().median()).clamp(min=MIN_DEVIATION)
    median_margin = _compute_logit_margins(logits)[is_reference].median().clamp(min=1e-6)
    scorer = OutlierScorer(torch.cat(prototypes, 1), median, deviation, median_margin)
    # The conformal quantile: a new sample of the same distribution falls under it at no more than the stated rate.
    scores = scorer.compute_scores(similarity, logits)[is_inlier].sort().values
    rank = max(1, math.floor(UNKNOWN_FALSE_RATE * (len(scores) + 1)))
    return scorer._replace(threshold=scores[rank - 1].clone()), similarity
