"""The scores that the logits sum: text scores, and the learners' leave-group-out predictions."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from noisyprompt.kernel_em.centroids import ClassCentroids
from noisyprompt.kernel_em.groups import find_first_members, find_tight_groups, group_members_by_size
from noisyprompt.kernel_em.observed_labels import NO_LABEL, ObservedLabels
from noisyprompt.kernel_em.options import KernelEMOptions
from noisyprompt.kernel_em.ridge import KernelRidge, StandardizedFeatures

# CLIP's class scores spread by about this much. Sharper text would settle every class before the labels count.
MAX_INITIAL_TEXT_SPREAD = 3.0
# For all blocks together.
INITIAL_LEARNER_WEIGHT = 4.5
# The centroids start at this fraction of the ridges' weight, and gain only by explaining the labels better.
CENTROID_WEIGHT_RATIO = 0.025
TEXT_SCALE = 100


def compute_text_scores(outputs: Tensor, text_features: Tensor) -> Tensor:
    """Return [prompt, sample, class] for unit `outputs` [sample, dim] and `text_features` [prompt, class, dim].

    They sum to zero over the classes.
    """
    return outputs @ (TEXT_SCALE * (text_features - text_features.mean(1, keepdim=True))).mT


class BaseLearners:
    """A kernel ridge for each block of each encoder, and class centroids for its output.

    `groups` [sample] is equal for the samples that are left out together.
    """

    def __init__(
        self,
        features: Sequence[Mapping[str, Tensor]],
        observed: ObservedLabels,
        options: KernelEMOptions,
        *,
        group_bursts: bool,
    ) -> None:
        blocks = [
            {name: StandardizedFeatures.from_features(block) for name, block in encoder_blocks.items()}
            for encoder_blocks in features
        ]
        given, duplicate_group_ids = observed.given.cpu().numpy(), observed.group_ids.cpu().numpy()
        # [sample, dim]: the standardized outputs of all encoders, as one unit vector.
        self.rows = outputs = (
            torch.cat([next(iter(encoder_blocks.values())).rows for encoder_blocks in blocks], 1) / len(blocks) ** 0.5
        )
        groups = find_tight_groups(outputs, given, duplicate_group_ids) if group_bursts else duplicate_group_ids
        members = group_members_by_size(groups, outputs.device)
        self.groups = torch.from_numpy(groups).long().to(outputs.device)
        self.ridges = [
            {name: KernelRidge(block, members, options) for name, block in encoder_blocks.items()}
            for encoder_blocks in blocks
        ]
        self.centroids = [
            ClassCentroids(next(iter(encoder_blocks.values())).rows, members) for encoder_blocks in blocks
        ]

        # Where a sample's group is all there is of its label, no learner can predict that label.
        is_labeled = given != NO_LABEL
        label_and_group = np.unique(np.stack([given, find_first_members(groups)])[:, is_labeled], axis=1)
        groups_of_label = np.bincount(label_and_group[0], minlength=observed.class_count)
        self.is_sole_group = torch.from_numpy(is_labeled & (groups_of_label[given] == 1)).to(outputs.device)

    def predict_leave_group_out(self, targets: Tensor) -> list[Tensor]:
        """Return each block's leave-group-out prediction of the `targets` [sample, class]."""
        ridges = (ridge for encoder_blocks in self.ridges for ridge in encoder_blocks.values())
        return [ridge.predict_leave_group_out(targets).masked_fill_(self.is_sole_group[:, None], 0) for ridge in ridges]


class EnsembleScores:
    """`scores` [kind, sample, class]: those of each prompt kind, then of each ridge, then of each set of centroids."""

    def __init__(
        self, learners: BaseLearners, text_scores: Sequence[Tensor], ignored_names: Collection[int] = ()
    ) -> None:
        self.learners = learners
        self.text_means = [scores.mean(1) for scores in text_scores]
        self.text_count = sum(map(len, text_scores))
        kind_count = self.text_count + sum(map(len, learners.ridges)) + len(learners.centroids)
        self.scores = text_scores[0].new_zeros(kind_count, *text_scores[0].shape[1:])
        self.is_name_used = self.scores.new_ones(self.scores.shape[2])
        self.is_name_used[list(ignored_names)] = 0
        text = torch.cat([scores - scores.mean(1, keepdim=True) for scores in text_scores])
        self.scores[: self.text_count] = text * self.is_name_used

    def compute_initial_weights(self) -> Tensor:
        """Return the weights [kind] before the first EM iteration."""
        text, centroid_count = self.scores[: self.text_count], len(self.learners.centroids)
        block_count = len(self.scores) - self.text_count - centroid_count
        spreads = text.new_tensor([float(scores.var(1, correction=0).mean().sqrt()) for scores in text])
        text_weights = (MAX_INITIAL_TEXT_SPREAD / spreads).clamp(max=1) / len(text)
        ridge_weights = text.new_full((block_count,), INITIAL_LEARNER_WEIGHT / block_count)
        weights = torch.cat([text_weights, ridge_weights, text.new_zeros(centroid_count)])
        return self.compute_expected_weights(weights, weights)

    def compute_expected_weights(self, initial: Tensor, present: Tensor) -> Tensor:
        """Return the prior mean [kind]: `initial`, but the centroids' follow the ridges' `present` weights."""
        count = len(self.learners.centroids)
        centroid_weight = CENTROID_WEIGHT_RATIO * present[self.text_count : -count].sum() / count
        return torch.cat([initial[:-count], centroid_weight.expand(count)])

    def adjust_weights(self, weights: Tensor, shrinkage: float, min_sum: float) -> Tensor:
        """Return `weights` [kind] with the ridges' moved by `shrinkage` toward their mean.

        Then the weights of all learners are scaled up to a sum of at least `min_sum`.
        """
        ridge_count = sum(map(len, self.learners.ridges))
        text, ridges, centroids = weights.split([self.text_count, ridge_count, len(self.learners.centroids)])
        learners = torch.cat([ridges.lerp(ridges.mean(), shrinkage), centroids])
        return torch.cat([text, learners * (min_sum / learners.sum()).clamp(min=1)])

    def update_predictions(self, posterior: Tensor) -> None:
        """Train the learners on `posterior` [sample, class], and store their leave-group-out predictions."""
        for kind, predictions in enumerate(
            self.learners.predict_leave_group_out(center_posterior(posterior)), self.text_count
        ):
            self.scores[kind] = predictions
        for kind, centroids in enumerate(self.learners.centroids, -len(self.learners.centroids)):
            self.scores[kind] = centroids.predict_leave_group_out(posterior).masked_fill_(
                self.learners.is_sole_group[:, None], 0
            )

    def compute_logits(self, weights: Tensor) -> Tensor:
        """Return the sum [sample, class] of the scores times `weights` [kind]."""
        return torch.einsum("k,knc->nc", weights, self.scores)


def center_posterior(posterior: Tensor) -> Tensor:
    """Return `posterior` [sample, class] with rows that sum to zero. An outlier's row stays zero."""
    return posterior - posterior.mean(1, keepdim=True)
