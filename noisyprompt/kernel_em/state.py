"""A fit in progress, and the EM steps that improve it. `fit.py` runs them in order."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.kernel_em.class_prior import ClassPrior
from noisyprompt.kernel_em.clusters import split_by_label
from noisyprompt.kernel_em.ensemble import EnsembleScores
from noisyprompt.kernel_em.noise import LabelConstraints, TransitionModel
from noisyprompt.kernel_em.novel_class import NovelClass, find_novel_class
from noisyprompt.kernel_em.observed_labels import NO_LABEL, ObservedLabels
from noisyprompt.kernel_em.outliers import OutlierScorer, fit_outlier_scorer
from noisyprompt.kernel_em.ridge import sample_rows
from noisyprompt.kernel_em.weights import improve_weights

WEIGHT_STEPS = 2
# The weights are fitted to at most this many samples, and this many scores of each learner.
MAX_SAMPLES_FOR_WEIGHTS, MAX_SCORES_FOR_WEIGHTS = 4096, 2**20
TRANSITION_STEPS = 12
MIN_AGREED_FRACTION = 0.15


class SelfTraining(NamedTuple):
    """How the learners are trained on their own predictions."""

    # The targets are the posterior with this weight, and the given labels with the rest.
    posterior_weight: float
    # The learners' weights are scaled up to a sum of this times `1 - 1 / classes`, which is typical of clean data.
    # The likelihood alone would take wrong labels for hard images.
    min_learner_weight: float
    # How far the ridges' weights move toward their mean. The likelihood favors a block that shares the labels' errors.
    weight_shrinkage: float
    # Whether the noise is symmetric during EM. A full transition matrix would absorb systematic errors.
    has_symmetric_noise: bool


class FitState:
    """Outliers and foreign clusters keep a posterior, but are no training targets and count in no estimate."""

    def __init__(
        self,
        ensemble: EnsembleScores,
        observed: ObservedLabels,
        class_prior: ClassPrior,
        self_training: SelfTraining,
        constraints: LabelConstraints,
    ) -> None:
        self.ensemble, self.observed, self.class_prior = ensemble, observed, class_prior
        self.self_training, self.constraints = self_training, constraints
        self.is_outlier = torch.zeros_like(observed.given, dtype=torch.bool)
        # [class]: how typical a label's samples are, up to 1. It is low for a label of unlike images, such as "other".
        self.label_similarity = torch.ones(observed.class_count, device=observed.given.device)
        self.novel_class: NovelClass | None = None
        # `fitted_weights` maximize the likelihood, and `weights` are those after adjustment.
        self.initial_weights = self.fitted_weights = self.weights = ensemble.compute_initial_weights()
        self.noise = TransitionModel.create_symmetric((1 + 1 / observed.class_count) / 2, observed)
        # Without the bias, as all logits here are.
        self.logits = ensemble.compute_logits(self.weights)
        self.bias = self.fitted_bias = class_prior.compute_bias(
            self.logits, self.logits.new_zeros(observed.class_count)
        )
        self.has_label = (observed.given != NO_LABEL) & ~constraints.is_mixed
        self.one_hot_labels = observed.get_one_hot_labels()
        by_text = (self.logits + self.bias).softmax(1)
        self.posterior = self.one_hot_labels.lerp(by_text, class_prior.initial_text_weight).where(
            self.has_label[:, None], by_text
        )
        sample_limit = min(MAX_SAMPLES_FOR_WEIGHTS, MAX_SCORES_FOR_WEIGHTS // observed.class_count)
        self.rows_for_weights = sample_rows(len(by_text), sample_limit, by_text.device)

    @property
    def is_inlier(self) -> Tensor:
        """A bool mask [sample] of the samples that are of some class."""
        return ~(self.is_outlier | self.constraints.is_foreign)

    @property
    def is_evaluated(self) -> Tensor:
        """A bool mask [sample] of the inliers whose label is evidence."""
        return self.has_label & ~self.is_outlier

    @property
    def predicted(self) -> Tensor:
        """The most probable class [sample] without a sample's own labels."""
        return (self.logits + self.bias).argmax(1)

    @property
    def error_probabilities(self) -> Tensor:
        """The posterior probability [sample] of any class but the given one."""
        return (1 - (self.posterior * self.one_hot_labels).sum(1)).clamp(min=0)

    @property
    def targets(self) -> Tensor:
        """The learners' training targets [sample, class]. Zero for a sample of no class."""
        targets = self.posterior
        if (weight := self.self_training.posterior_weight) < 1:
            targets = self.one_hot_labels.lerp(targets, weight).where(self.has_label[:, None], targets)
        return targets * self.is_inlier[:, None]

    def run_em_iteration(self) -> None:
        """Update the predictions, the weights, the posterior, the class prior and the noise."""
        self.ensemble.update_predictions(self.targets)
        likelihood = self.noise.compute_log_likelihood(self.observed, self.constraints)
        for _ in range(WEIGHT_STEPS):
            self._improve_weights(likelihood)
        min_weight = self.self_training.min_learner_weight * (1 - 1 / self.observed.class_count)
        self.weights = self.ensemble.adjust_weights(
            self.fitted_weights, self.self_training.weight_shrinkage, min_weight
        )
        self.logits = self.ensemble.compute_logits(self.weights)
        if min_weight:
            self.bias = self._compute_bias(self.logits, self.bias)
        else:
            self.bias = self.fitted_bias = self._compute_bias(self.logits, self.fitted_bias)
        self._update_posterior(likelihood)
        self.class_prior.update((self.posterior * self.is_inlier[:, None])[self.observed.is_group_representative])
        self._update_noise(symmetric=self.self_training.has_symmetric_noise)

    def fit_transition_matrix(self) -> None:
        """Fit the full transition matrix and the posterior. The logits stay fixed, so they cannot drift."""
        for _ in range(TRANSITION_STEPS):
            self._update_noise(symmetric=False)
            self._update_posterior(self.noise.compute_log_likelihood(self.observed, self.constraints))

    def _update_posterior(self, likelihood: Tensor) -> None:
        posterior = self.class_prior.compute_posterior(likelihood.add_(self.logits).add_(self.bias))
        self.posterior = self.constraints.pool_overlapping_classes(posterior, self.observed.given)

    def _update_noise(self, *, symmetric: bool) -> None:
        is_counted = ~(self.is_outlier | self.constraints.is_mixed)
        self.noise = TransitionModel.fit(self.observed, self.posterior * is_counted[:, None], symmetric=symmetric)

    def _compute_bias(self, logits: Tensor, previous_bias: Tensor) -> Tensor:
        return self.class_prior.compute_bias(
            logits[self.is_inlier & self.observed.is_group_representative], previous_bias
        )

    def _improve_weights(self, likelihood: Tensor) -> None:
        rows, logits = self.rows_for_weights, self.ensemble.compute_logits(self.fitted_weights)
        self.fitted_bias = self._compute_bias(logits, self.fitted_bias)
        logits = logits[rows] + self.fitted_bias
        prior, posterior = logits.softmax(1), (logits + likelihood[rows]).softmax(1)
        sample_weights = (self.observed.sample_weight * self.is_evaluated)[rows]
        scores = self.ensemble.scores[:, rows]
        expected = self.ensemble.compute_expected_weights(self.initial_weights, self.fitted_weights)
        self.fitted_weights = improve_weights(self.fitted_weights, expected, scores, prior, posterior, sample_weights)

    def fit_outlier_scorer(self, outputs: list[Tensor]) -> tuple[OutlierScorer, Tensor]:
        """Return a scorer for each encoder's `outputs`, and the samples' leave-group-out similarity [sample]."""
        is_agreed = (self.predicted == self.observed.given) & self.is_evaluated | self._get_exempt_mask()
        references = self.one_hot_labels * is_agreed[:, None]
        # Where hardly a label agrees, as under a benchmark's heaviest noise, the predictions define the class.
        members = F.one_hot(self.predicted, self.observed.class_count).float() * self.is_inlier[:, None]
        references = members.where(references.sum(0) < MIN_AGREED_FRACTION * members.sum(0), references)
        groups = self.ensemble.learners.groups
        return fit_outlier_scorer(outputs, self.logits + self.bias, references, groups, self.is_inlier)

    def mask_outliers(self, scorer: OutlierScorer, similarity: Tensor) -> None:
        """Exclude the samples whose `similarity` [sample] is atypical of the classes, and of their label too."""
        given = self.observed.given
        members = split_by_label(given, self.observed.class_count)
        medians = torch.stack([similarity[indices].median() for indices in members]) / scorer.median
        self.label_similarity = medians.nan_to_num(1).clamp(1e-6, 1)
        relative = similarity / self.label_similarity[given].where(given != NO_LABEL, 1)
        self.is_outlier = scorer.detect_outliers(relative, self.logits + self.bias)
        if self.novel_class:
            self.is_outlier |= self.novel_class.members
        self.is_outlier &= ~(self._get_exempt_mask() | self.constraints.is_mixed)

    def _get_exempt_mask(self) -> Tensor:
        """A confirmed sample is of its class, and so is a class's only image."""
        return (self.observed.confirmed != NO_LABEL) | self.ensemble.learners.is_sole_group

    def detect_novel_class(self) -> None:
        """Search for many samples of one kind that the classes lack. `mask_outliers` then excludes them."""
        learners, logits = self.ensemble.learners, self.logits + self.bias
        self.novel_class = find_novel_class(learners, self.observed, logits, self.is_evaluated)
