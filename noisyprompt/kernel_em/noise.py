"""The noise model: the probability of each label, given the true class."""

from typing import NamedTuple

import torch
from torch import Tensor

from noisyprompt.kernel_em.dirichlet import shrink_counts
from noisyprompt.kernel_em.observed_labels import NO_LABEL, ObservedLabels, sum_rows

# With less noise than this in the model, no evidence could ever outweigh a label.
MAX_LABEL_ACCURACY = 0.99
# Labels are taken to be this much better than chance; otherwise nothing ties a class to its name.
MIN_MARGIN_OVER_RANDOM = 0.02
PRIOR_STRENGTHS = [2.0**power for power in range(13)]
# An annotator counts as a typical one until they have enough labels to expect this many errors.
ANNOTATOR_PRIOR_ERRORS = 2.0
MIN_PROBABILITY = 1e-6


def _make_symmetric_matrix(accuracy: float, count: int, device: torch.device) -> Tensor:
    return torch.full((count, count), (1 - accuracy) / (count - 1), device=device).fill_diagonal_(accuracy)


class LabelConstraints(NamedTuple):
    """What the findings about classes say of the given labels."""

    # [sample]: the members of mixed clusters, whose label is wrong and says nothing of their class.
    is_mixed: Tensor
    # [sample]: those of them that are of none of the classes.
    is_foreign: Tensor
    # [class, class]: the pairs between which the label decides. None if there are none.
    overlap_mask: Tensor | None = None

    def pool_overlapping_classes(self, posterior: Tensor, given: Tensor) -> Tensor:
        """Return `posterior` [sample, class] with the mass of the classes that overlap the `given` one moved to it."""
        if self.overlap_mask is None:
            return posterior
        moved = posterior * self.overlap_mask[given] * ((given != NO_LABEL) & ~self.is_mixed)[:, None]
        return (posterior - moved).scatter_add_(1, given.clamp(min=0)[:, None], moved.sum(1, keepdim=True))


class TransitionModel(NamedTuple):
    """All annotators confuse the same classes, but each errs more or less often."""

    # [true class, given label]; each row sums to 1.
    matrix: Tensor
    # For each annotator, their errors as a multiple of the matrix's.
    error_ratios: Tensor

    @classmethod
    def create_symmetric(cls, accuracy: float, observed: ObservedLabels) -> TransitionModel:
        """Return symmetric noise with `accuracy`, for the classes and annotators of `observed`."""
        device = observed.label.device
        return cls(
            _make_symmetric_matrix(accuracy, observed.class_count, device),
            torch.ones(observed.annotator_count, device=device),
        )

    @classmethod
    def fit(cls, observed: ObservedLabels, posterior: Tensor, *, symmetric: bool = False) -> TransitionModel:
        """Fit to the confusions of `observed` under `posterior`, shrunk toward `symmetric` noise or set to it."""
        counts = observed.count_confusions(posterior)
        accuracy = float(counts.trace() / counts.sum()) if counts.any() else 1.0
        accuracy = min(max(accuracy, 1 / len(counts) + MIN_MARGIN_OVER_RANDOM), MAX_LABEL_ACCURACY)
        matrix = _make_symmetric_matrix(accuracy, len(counts), counts.device)
        if not symmetric:
            matrix = shrink_counts(counts, matrix, PRIOR_STRENGTHS)
        if observed.annotator_count < 2:
            return cls(matrix, matrix.new_ones(observed.annotator_count))
        actual = posterior.sum(1)[observed.sample] - posterior[observed.sample, observed.label]
        typical = (posterior @ (1 - matrix.diagonal()))[observed.sample]
        actual, typical = (
            sum_rows(errors, observed.annotator, observed.annotator_count) for errors in (actual, typical)
        )
        return cls(matrix, (actual + ANNOTATOR_PRIOR_ERRORS) / (typical + ANNOTATOR_PRIOR_ERRORS))

    def compute_log_likelihood(self, observed: ObservedLabels, constraints: LabelConstraints) -> Tensor:
        """Return the log probability [sample, class] of each sample's `observed` labels, given its true class."""
        random_error_rate = 1 - 1 / observed.class_count
        mean_errors = (1 - self.matrix.diagonal()).clamp(min=MIN_PROBABILITY)
        errors = (self.error_ratios[:, None] * mean_errors).clamp(max=mean_errors.clamp(min=random_error_rate))
        probabilities = self.matrix.T[observed.label].mul_((errors / mean_errors)[observed.annotator])
        probabilities.scatter_(1, observed.label[:, None], 1 - errors[observed.annotator, observed.label][:, None])
        likelihood = observed.sum_per_sample(probabilities.clamp_(min=MIN_PROBABILITY**2).log_())

        classes, given = torch.arange(observed.class_count, device=likelihood.device), observed.given[:, None]
        if constraints.overlap_mask is not None:
            of_label = likelihood.gather(1, given.clamp(min=0))
            likelihood = of_label.where(constraints.overlap_mask[observed.given], likelihood)
        is_mixed, is_confirmed = constraints.is_mixed[:, None], (observed.confirmed != NO_LABEL)[:, None]
        is_ruled_out = torch.where(classes == given, is_mixed, is_confirmed)
        return likelihood.masked_fill_(is_mixed, 0).masked_fill_(is_ruled_out, -torch.inf)
