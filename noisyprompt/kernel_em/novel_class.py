"""Many images of a kind that the classes lack. They are typical of each other, so similarity misses them.

But their labels are scattered over classes whose own images lie elsewhere. So each sample is
taken to be either of some class, with a label that the logits tend to support, or of the missing one, with a label
at random. EM finds which, and the other samples' predictions are the prior.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from noisyprompt.kernel_em.classifier import Predictors
from noisyprompt.kernel_em.ensemble import BaseLearners
from noisyprompt.kernel_em.observed_labels import NO_LABEL, ObservedLabels
from noisyprompt.kernel_em.ridge import BlockPredictor, KernelRidge

EM_ITERATIONS = 12
NEWTON_STEPS = 8
# Keeps the regression finite where the predictions split the samples perfectly.
PENALTY = 0.01
# The logits were fitted with the outliers among the samples, so they may be too soft for the others.
INVERSE_TEMPERATURES = (1.0, 1.5, 2.25, 3.4)
LABEL_ACCURACIES = tuple(tenth / 10 + 0.05 for tenth in range(10))
MIN_MEMBERS = 8
# In nats, over the best explanation without a missing class.
MIN_GAIN = 10.0
# Even a hard image ranks its label high. The members' labels may beat chance by only this fraction of what others do.
MAX_MARGIN_RATIO = 1 / 3
# At most this fraction of the members may be predicted as a class that has half of its agreed images among them.
MAX_KNOWN_CLASS_FRACTION = 0.25


class NovelClass(NamedTuple):
    """A sample is of it if the blocks' mean prediction of `targets` [sample, 1], plus `offset`, is positive."""

    members: Tensor
    targets: Tensor
    offset: Tensor

    def build_predictors(self, learners: BaseLearners) -> Predictors:
        """The same rule for new samples, as predictions to sum."""
        count = sum(map(len, learners.ridges))

        def build_predictor(ridge: KernelRidge) -> BlockPredictor:
            predictor = ridge.build_predictor(self.targets / count)
            return predictor._replace(constant=predictor.constant + self.offset / count)

        return [
            {name: build_predictor(ridge) for name, ridge in encoder_ridges.items()}
            for encoder_ridges in learners.ridges
        ]


def find_novel_class(
    learners: BaseLearners, observed: ObservedLabels, logits: Tensor, is_evaluated: Tensor
) -> NovelClass | None:
    """`logits` [sample, class] are held out. Only the samples with `is_evaluated` count as evidence."""
    rows, given = is_evaluated & observed.is_group_representative & ~learners.is_sole_group, observed.given.clamp(min=0)
    if rows.sum() < 2 * MIN_MEMBERS:
        return None
    class_prior = torch.bincount(given[rows], minlength=observed.class_count) / rows.sum()
    is_unconfirmed, is_agreed = observed.confirmed == NO_LABEL, logits.argmax(1) == given
    lifts = _compute_lifts(logits[rows], given[rows], class_prior)

    posterior = (~is_agreed & is_unconfirmed)[rows].float()
    for _ in range(EM_ITERATIONS):
        targets = logits.new_zeros(len(logits), 1)
        targets[rows, 0] = posterior - posterior.mean()
        predictions = torch.stack(learners.predict_leave_group_out(targets)).mean(0)[:, 0]
        offset, slope = _fit_logistic_regression(predictions[rows], posterior)
        prior = (offset + slope * predictions).sigmoid() * is_unconfirmed
        if slope <= 0 or posterior.sum() < MIN_MEMBERS / 2:
            return None
        mixed = prior[rows] + (1 - prior[rows]) * lifts
        likelihood, best = mixed.log().sum(1).max(0)
        posterior = prior[rows] / mixed[best]

    members = (prior > 0.5) & ~learners.is_sole_group
    inside, outside = rows & members, rows & ~members
    # A few bursts under wrong labels are no class, however many frames they have.
    group_counts = [len(learners.groups[part].unique()) for part in (inside, outside)]
    if min(group_counts) < MIN_MEMBERS or likelihood - lifts.log().sum(1).max() < MIN_GAIN:
        return None
    margins = _compute_rank_margins(logits, given, class_prior)
    if margins[inside].mean() > MAX_MARGIN_RATIO * margins[outside].mean():
        return None
    # A class with very noisy labels looks the same, but has no images elsewhere.
    inside_counts, outside_counts = (
        torch.bincount(given[part & is_agreed], minlength=len(class_prior)) for part in (inside, outside)
    )
    if (inside_counts >= outside_counts)[logits[inside].argmax(1)].float().mean() > MAX_KNOWN_CLASS_FRACTION:
        return None
    return NovelClass(members, slope * targets, offset)


def _compute_lifts(logits: Tensor, given: Tensor, class_prior: Tensor) -> Tensor:
    """[setting, sample]: how much likelier a label is for a sample of some class than at random."""
    probabilities = torch.stack(
        [(factor * logits).softmax(1).gather(1, given[:, None])[:, 0] for factor in INVERSE_TEMPERATURES]
    )
    return torch.cat([accuracy * probabilities / class_prior[given] + 1 - accuracy for accuracy in LABEL_ACCURACIES])


def _compute_rank_margins(logits: Tensor, given: Tensor, class_prior: Tensor) -> Tensor:
    """The probability that a sample's label ranks above a random one, less a half."""
    return (logits < logits.gather(1, given[:, None])).float() @ class_prior + class_prior[given] / 2 - 0.5


def _fit_logistic_regression(values: Tensor, probabilities: Tensor) -> Tensor:
    """The offset and the slope."""
    inputs, penalty = torch.stack([torch.ones_like(values), values], 1), values.new_tensor([PENALTY / 10, PENALTY])
    weights = torch.stack([probabilities.mean().logit(1e-3), values.new_zeros(())])
    for _ in range(NEWTON_STEPS):
        fitted = (inputs @ weights).sigmoid()
        curvature = inputs.T @ (inputs * (fitted * (1 - fitted))[:, None]) + penalty.diag()
        weights = weights + torch.linalg.solve(curvature, inputs.T @ (probabilities - fitted) - penalty * weights)
    return weights
