"""The kernel ridge regressions and class centroids, and the weights of their ensemble."""

from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import kernel_ridge

from noisyprompt import KernelEMOptions
from noisyprompt.kernel_em.centroids import PRIOR_SAMPLES, ClassCentroids
from noisyprompt.kernel_em.ensemble import EnsembleScores
from noisyprompt.kernel_em.groups import group_members_by_size
from noisyprompt.kernel_em.ridge import KernelRidge, StandardizedFeatures


@given(st.lists(st.integers(0, 15), min_size=30, max_size=30), st.booleans())
def test_ridge_leave_group_out_equals_scikit_learn_refit(group_ids, is_exact):
    generator, group_ids = torch.Generator().manual_seed(0), np.array([*group_ids, 16, 17])
    features, targets = torch.randn(32, 12, generator=generator), torch.randn(32, 3, generator=generator)
    options, block = KernelEMOptions(max_exact=32 * is_exact), StandardizedFeatures.from_features(features)
    ridge = KernelRidge(block, group_members_by_size(group_ids, features.device), options)
    # For unit vectors, exp(sharpness * (cosine - 1)) is the Gaussian kernel with gamma = sharpness / 2.
    reference = kernel_ridge.KernelRidge(alpha=options.ridge, kernel="rbf", gamma=options.sharpness / 2)
    x, y, tolerance = block.rows.numpy(), targets.numpy(), 1e-3 if is_exact else 0.03
    predictions = ridge.predict_leave_group_out(targets)
    for group_id in np.unique(group_ids):
        is_member = group_ids == group_id
        expected = reference.fit(x[~is_member], y[~is_member]).predict(x[is_member])
        np.testing.assert_allclose(predictions[is_member], expected, atol=tolerance)
    np.testing.assert_allclose(ridge.build_predictor(targets)(features), reference.fit(x, y).predict(x), atol=tolerance)


@given(st.lists(st.integers(0, 5), min_size=12, max_size=12))
def test_centroids_leave_group_out_equals_means_of_other_groups(group_ids):
    generator, group_ids = torch.Generator().manual_seed(0), np.array(group_ids)
    rows, posterior = torch.randn(12, 5, generator=generator), torch.rand(12, 3, generator=generator)
    predictions = ClassCentroids(rows, group_members_by_size(group_ids, rows.device)).predict_leave_group_out(posterior)
    for index, group_id in enumerate(group_ids):
        is_other = group_ids != group_id
        means = rows[is_other].T @ posterior[is_other] / (posterior[is_other].sum(0) + PRIOR_SAMPLES)
        torch.testing.assert_close(predictions[index], rows[index] @ means)


def test_ensemble_scales_centroid_prior_with_ridge_weights():
    """With a thousand classes all predictions are small, and a fixed prior would keep the centroids' weight too low."""
    ensemble = SimpleNamespace(text_count=1, learners=SimpleNamespace(centroids=[None]))
    initial_weights, current_weights = torch.tensor([1.0, 2.0, 2.0, 0.1]), torch.tensor([3.0, 150.0, 50.0, 0.1])
    assert EnsembleScores.compute_expected_weights(ensemble, initial_weights, current_weights).tolist() == [1, 2, 2, 5]
