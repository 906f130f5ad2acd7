"""KernelEM: the true class is latent, and each given label is a noisy observation of it.

A sample's logits are a weighted sum of text scores and leave-group-out predictions. EM fits the weights, the noise and
the class prior to the likelihood of the given labels. `docs/kernel-em.md` has the equations.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from noisyprompt.data.annotations import Annotations
from noisyprompt.kernel_em import calibration
from noisyprompt.kernel_em.class_diagnostics import ClassDiagnostics, Vocabulary, diagnose_classes
from noisyprompt.kernel_em.class_prior import EstimatedClassPrior, UniformClassPrior
from noisyprompt.kernel_em.classifier import KernelClassifier, get_output_features
from noisyprompt.kernel_em.ensemble import BaseLearners, EnsembleScores, center_posterior
from noisyprompt.kernel_em.groups import find_identical_rows, resolve_duplicate_groups
from noisyprompt.kernel_em.observed_labels import NO_LABEL, ObservedLabels
from noisyprompt.kernel_em.options import KernelEMOptions
from noisyprompt.kernel_em.outliers import OutlierScorer
from noisyprompt.kernel_em.result import KernelEMFit, LabelPosterior, make_constraints
from noisyprompt.kernel_em.state import FitState, SelfTraining

DAMPED_SELF_TRAINING = SelfTraining(
    posterior_weight=0.75, min_learner_weight=12.0, weight_shrinkage=0.5, has_symmetric_noise=True
)
# Equal class sizes keep EM from drifting, and a benchmark's wrong labels may outnumber the correct ones.
FULL_SELF_TRAINING = SelfTraining(
    posterior_weight=1.0, min_learner_weight=0.0, weight_shrinkage=0.0, has_symmetric_noise=False
)
MIN_DISTINCT_IMAGES = 3
# With `equal_classes`. A missed error costs more than a needless review.
BENCHMARK_MAX_ISSUE_SCORE = 0.6


@torch.no_grad()
def fit_kernel_em(
    features: Sequence[Tensor | Mapping[str, Tensor]],
    annotations: Annotations,
    text_scores: Sequence[Tensor | None] = (),
    options: KernelEMOptions | None = None,
    *,
    equal_classes: bool = False,
    duplicate_group_ids: np.ndarray | None = None,
    vocabulary: Vocabulary | None = None,
) -> KernelEMFit:
    """Fit the label model to `annotations`, and return each sample's posterior and a classifier for new samples.

    `features` has an entry for each encoder: a tensor [sample, dim], or such blocks by name with the output first.
    `text_scores` has an entry for each of the first encoders: None, or scores [prompt, sample, class] that sum to
    zero over the classes, on the scale of CLIP's logits.
    `equal_classes` asserts a benchmark's protocol: equally large true classes, and no bursts or outliers.
    `duplicate_group_ids` [sample] is equal for near-duplicates. By default, samples with identical features are.
    `vocabulary` enables the search for mixed classes, and names what it finds.
    """
    options = options or KernelEMOptions()
    blocks = [{"output": entry} if isinstance(entry, Tensor) else entry for entry in features]
    outputs = get_output_features(blocks)
    no_text = outputs[0].new_empty(0, len(outputs[0]), annotations.class_count)
    given_text = [*text_scores, *[None] * (len(blocks) - len(text_scores))]
    text = [no_text if scores is None else scores for scores in given_text]
    identical = find_identical_rows(outputs[0])
    group_ids = (
        identical
        if duplicate_group_ids is None
        else resolve_duplicate_groups(duplicate_group_ids, identical, annotations)
    )
    observed = ObservedLabels(annotations, group_ids, outputs[0].device)
    learners = BaseLearners(blocks, observed, options, group_bursts=not equal_classes)
    if equal_classes:
        return _fit_equal_classes(EnsembleScores(learners, text), observed, outputs, options.rounds)
    diagnostics, cluster_ids = diagnose_classes(learners.rows, observed, torch.cat(text), vocabulary)
    ensemble = EnsembleScores(learners, text, diagnostics.misnamed_classes)
    return _fit_any_classes(ensemble, observed, outputs, options.rounds, diagnostics, cluster_ids)


def _fit_equal_classes(
    ensemble: EnsembleScores, observed: ObservedLabels, outputs: list[Tensor], rounds: int
) -> KernelEMFit:
    cluster_ids = torch.full_like(observed.given, NO_LABEL)
    constraints = make_constraints(None, observed, cluster_ids)
    state = FitState(ensemble, observed, UniformClassPrior(), FULL_SELF_TRAINING, constraints)
    for _ in range(rounds):
        state.run_em_iteration()
    outlier_fit = state.fit_outlier_scorer(outputs)
    classifier, min_error_rate = _build_classifier(state, outlier_fit[0]), _estimate_min_error_rate(state)
    return _finalize(state, classifier, outlier_fit[1], min_error_rate, BENCHMARK_MAX_ISSUE_SCORE, None, cluster_ids)


def _fit_any_classes(
    ensemble: EnsembleScores,
    observed: ObservedLabels,
    outputs: list[Tensor],
    rounds: int,
    diagnostics: ClassDiagnostics,
    cluster_ids: Tensor,
) -> KernelEMFit:
    constraints = make_constraints(diagnostics, observed, cluster_ids)
    class_prior = EstimatedClassPrior(
        observed.get_one_hot_labels()[observed.is_group_representative & ~constraints.is_mixed]
    )
    state = FitState(ensemble, observed, class_prior, DAMPED_SELF_TRAINING, constraints)
    for iteration in range(rounds):
        state.run_em_iteration()
        # By then the predictions are good enough to tell which samples must not be trained on.
        if iteration == rounds // 3:
            state.detect_novel_class()
            state.mask_outliers(*state.fit_outlier_scorer(outputs))
    outlier_scorer, similarity = state.fit_outlier_scorer(outputs)
    state.mask_outliers(outlier_scorer, similarity)
    classifier, min_error_rate = _build_classifier(state, outlier_scorer), _estimate_min_error_rate(state)
    state.fit_transition_matrix()
    max_issue_score = calibration.compute_max_issue_score(
        min_error_rate,
        _compute_label_fraction(state, state.error_probabilities * state.is_evaluated),
        _compute_label_fraction(state, (state.predicted != observed.given) & state.is_evaluated),
    )
    return _finalize(state, classifier, similarity, min_error_rate, max_issue_score, diagnostics, cluster_ids)


def _compute_label_fraction(state: FitState, counts: Tensor | float) -> float:
    """Return the sum of `counts` over the number of labels."""
    return float(torch.as_tensor(counts).sum()) / max(1, int((state.observed.given != NO_LABEL).sum()))


def _estimate_min_error_rate(state: FitState) -> float:
    given, overlap_mask = state.observed.given, state.constraints.overlap_mask
    is_contradicted = state.predicted != given if overlap_mask is None else ~overlap_mask[given, state.predicted]
    # A class's only group is contradicted for lack of any other sample.
    is_contradicted &= ~state.ensemble.learners.is_sole_group
    is_unconfirmed = state.is_evaluated & (state.observed.confirmed == NO_LABEL)
    columns = state.error_probabilities, state.logits + state.bias, is_contradicted
    return _compute_label_fraction(
        state, calibration.compute_min_error_count(*(column[is_unconfirmed] for column in columns))
    )


def _estimate_max_error_rate(state: FitState) -> float:
    observed, ensemble = state.observed, state.ensemble
    # No other sample predicts a class's only group, and a misnamed class may really be swapped with another.
    is_unverifiable = ensemble.learners.is_sole_group | (ensemble.is_name_used[observed.given] == 0)
    is_suspect = (state.predicted != observed.given) | is_unverifiable | state.is_outlier | state.constraints.is_mixed
    is_unconfirmed = (observed.given != NO_LABEL) & (observed.confirmed == NO_LABEL)
    logits = state.logits + state.bias
    return _compute_label_fraction(
        state, calibration.compute_max_error_count(logits[is_unconfirmed], is_suspect[is_unconfirmed])
    )


def _finalize(
    state: FitState,
    classifier: KernelClassifier,
    similarity: Tensor,
    min_error_rate: float,
    max_issue_score: float,
    diagnostics: ClassDiagnostics | None,
    cluster_ids: Tensor,
) -> KernelEMFit:
    observed, predicted, is_evaluated = state.observed, state.predicted, state.is_evaluated
    label_posterior = LabelPosterior.create(
        state.posterior,
        predicted,
        observed,
        state.constraints,
        max_issue_score,
        is_outlier=state.is_outlier,
        outlier_scores=classifier.outlier_scorer.compute_scores(similarity, state.logits + state.bias),
        cluster_ids=cluster_ids,
    )
    error_rate = label_posterior.error_rate
    label_groups = torch.stack([observed.given, observed.group_ids])[:, observed.given != NO_LABEL].unique(dim=1)
    distinct_image_counts = torch.bincount(label_groups[0], minlength=observed.class_count)
    is_small_class = (distinct_image_counts > 0) & (distinct_image_counts < MIN_DISTINCT_IMAGES)
    return KernelEMFit(
        label_posterior=label_posterior,
        classifier=classifier,
        noise=state.noise,
        error_rate_range=(min(min_error_rate, error_rate), max(_estimate_max_error_rate(state), error_rate)),
        accuracy_range=calibration.compute_accuracy_range(
            int((predicted == observed.given)[is_evaluated].sum()),
            float(state.posterior.gather(1, predicted[:, None])[is_evaluated].sum()),
            int(is_evaluated.sum()),
        ),
        max_issue_score=max_issue_score,
        label_similarity=state.label_similarity,
        diagnostics=diagnostics,
        small_classes=is_small_class.nonzero().flatten().tolist(),
    )


def _build_classifier(state: FitState, outlier_scorer: OutlierScorer) -> KernelClassifier:
    """Return the weighted sum of `state` for new samples, with the learners trained on all samples."""
    ensemble, posterior = state.ensemble, state.targets
    targets = center_posterior(posterior)
    learner_weights = iter(state.weights[ensemble.text_count :])
    blocks = [
        {name: ridge.build_predictor(next(learner_weights) * targets) for name, ridge in encoder_blocks.items()}
        for encoder_blocks in ensemble.learners.ridges
    ]
    for encoder_blocks, centroids, weight in zip(blocks, ensemble.learners.centroids, learner_weights, strict=True):
        output = next(iter(encoder_blocks))
        encoder_blocks[output] = centroids.add_to_predictor(encoder_blocks[output], posterior, weight)
    encoder_weights = state.weights[: ensemble.text_count].split([len(means) for means in ensemble.text_means])
    text_weights = [weights[:, None] * ensemble.is_name_used for weights in encoder_weights]
    bias = state.bias
    for weights, means in zip(text_weights, ensemble.text_means, strict=True):
        bias = bias - (weights * means).sum(0)
    novel_class = state.novel_class.build_predictors(ensemble.learners) if state.novel_class else []
    return KernelClassifier(blocks, text_weights, bias, outlier_scorer, novel_class)
