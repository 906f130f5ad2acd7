"""What a fit says of the samples, the classes and the annotators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from noisyprompt.data.annotations import Annotations
from noisyprompt.kernel_em.class_diagnostics import ClassDiagnostics
from noisyprompt.kernel_em.classifier import Features, KernelClassifier, get_output_features
from noisyprompt.kernel_em.noise import LabelConstraints, TransitionModel
from noisyprompt.kernel_em.observed_labels import NO_LABEL, ObservedLabels

# If the range ends this far above the estimate, few issues do not mean few errors.
MAX_ERROR_RATE_GAP = 0.15


class LabelPosterior(NamedTuple):
    """Tensors with one entry for each sample."""

    # [sample, true class]
    posterior: Tensor
    # The confirmed label, or else the majority's. `NO_LABEL` for an unlabeled sample.
    given_labels: Tensor
    # The most probable class without the sample's own labels.
    out_of_sample_labels: Tensor
    is_confirmed: Tensor
    is_label_issue: Tensor
    is_outlier: Tensor
    # From 0 to 1, which is typical of some class.
    outlier_scores: Tensor
    # The cluster within the given label. `NO_LABEL` without a label, or with `equal_classes`.
    cluster_ids: Tensor
    # The sample is in a mixed cluster that no class's name fits. It is a label issue without a suggestion.
    is_foreign: Tensor

    @classmethod
    def create(
        cls,
        posterior: Tensor,
        predicted: Tensor,
        observed: ObservedLabels,
        constraints: LabelConstraints,
        max_issue_score: float,
        *,
        is_outlier: Tensor,
        outlier_scores: Tensor,
        cluster_ids: Tensor,
    ) -> LabelPosterior:
        """Return the entries for `posterior` [sample, class] and the out-of-sample classes `predicted` [sample].

        A label is an issue if its posterior is under `max_issue_score`, and the prediction or the posterior is another.
        """
        given = observed.given
        is_contradicted = (predicted != given) | (posterior.argmax(1) != given)
        is_issue = (posterior.gather(1, given.clamp(min=0)[:, None])[:, 0] < max_issue_score) & is_contradicted
        return cls(
            posterior=posterior,
            given_labels=given,
            out_of_sample_labels=predicted,
            is_confirmed=observed.confirmed != NO_LABEL,
            is_label_issue=is_issue & (given != NO_LABEL) & ~is_outlier,
            is_outlier=is_outlier,
            outlier_scores=outlier_scores.clamp(0, 1),
            cluster_ids=cluster_ids,
            is_foreign=constraints.is_foreign,
        )

    @property
    def predicted_labels(self) -> Tensor:
        """The class with the highest posterior."""
        return self.posterior.argmax(1)

    @property
    def label_scores(self) -> Tensor:
        """The probability that the given label is correct: 0 for an outlier, and 1 without a label."""
        scores = self.posterior.gather(1, self.given_labels.clamp(min=0)[:, None])[:, 0]
        return scores.masked_fill(self.is_outlier, 0).masked_fill(self.given_labels == NO_LABEL, 1)

    @property
    def is_evaluated(self) -> Tensor:
        """Whether the sample has a label and is no outlier."""
        return (self.given_labels != NO_LABEL) & ~self.is_outlier

    @property
    def error_rate(self) -> float:
        """The expected fraction of wrong labels among the evaluated ones."""
        return float((1 - self.label_scores)[self.is_evaluated].mean().nan_to_num(0))

    def select(self, indices: slice | Tensor) -> LabelPosterior:
        """Return the entries of the samples at `indices`."""
        return LabelPosterior(*(column[indices] for column in self))


@dataclass(frozen=True)
class KernelEMFit:
    """`label_posterior` is of the samples that were fitted."""

    label_posterior: LabelPosterior
    classifier: KernelClassifier
    noise: TransitionModel
    # The lowest and highest fraction of wrong labels that the data leaves possible.
    error_rate_range: tuple[float, float]
    # A 95% range of the classifier's accuracy on new samples of the same distribution.
    accuracy_range: tuple[float, float]
    max_issue_score: float
    # [class]: how typical of some class the samples of each label are, up to 1.
    label_similarity: Tensor
    # None with `equal_classes`.
    diagnostics: ClassDiagnostics | None
    # The classes with too few distinct images to evaluate their labels.
    small_classes: list[int]

    @property
    def can_miss_errors(self) -> bool:
        """Whether many more labels may be wrong than the estimate says."""
        return self.error_rate_range[1] - self.label_posterior.error_rate > MAX_ERROR_RATE_GAP

    def compute_posterior(
        self, features: Features, text_scores: Sequence[Tensor], annotations: Annotations
    ) -> LabelPosterior:
        """Evaluate the `annotations` of samples outside the fit. The parameters are as in `fit_kernel_em`."""
        logits = self.classifier.compute_logits(features, text_scores)
        observed, predicted = ObservedLabels(annotations, np.arange(len(logits)), logits.device), logits.argmax(1)
        cluster_ids = torch.full_like(predicted, NO_LABEL)
        if self.diagnostics:
            cluster_ids = self.diagnostics.clusters.assign(
                self.classifier.standardize_outputs(features).cpu(), observed.given.cpu()
            ).to(logits.device)
        constraints = make_constraints(self.diagnostics, observed, cluster_ids)
        posterior = (logits + self.noise.compute_log_likelihood(observed, constraints)).softmax(1)
        scorer = self.classifier.outlier_scorer
        similarity = scorer.compute_similarity(get_output_features(features))
        relative = similarity / self.label_similarity[observed.given].where(observed.given != NO_LABEL, 1)
        is_outlier = scorer.detect_outliers(relative, logits) | self.classifier.detect_novel_class(features, logits)
        return LabelPosterior.create(
            constraints.pool_overlapping_classes(posterior, observed.given),
            predicted,
            observed,
            constraints,
            self.max_issue_score,
            is_outlier=is_outlier & (observed.confirmed == NO_LABEL) & ~constraints.is_mixed,
            outlier_scores=scorer.compute_scores(similarity, logits),
            cluster_ids=cluster_ids,
        )


def make_constraints(
    diagnostics: ClassDiagnostics | None, observed: ObservedLabels, cluster_ids: Tensor
) -> LabelConstraints:
    """Return what `diagnostics` say of the `observed` labels of the samples in `cluster_ids` [sample]."""
    if diagnostics is None:
        return LabelConstraints(*torch.zeros(2, len(cluster_ids), dtype=torch.bool, device=cluster_ids.device))
    masks = diagnostics.locate_mixed_samples(observed, cluster_ids)
    return LabelConstraints(*masks, diagnostics.get_overlap_mask(cluster_ids.device))


def concatenate_posteriors(parts: Sequence[LabelPosterior], rows: Sequence[int]) -> LabelPosterior:
    """Concatenate `parts`. `rows` gives the index of each of their samples in the result."""
    order = torch.tensor(rows, device=parts[0].posterior.device).argsort()
    return LabelPosterior(*(torch.cat(column)[order] for column in zip(*parts, strict=True)))
