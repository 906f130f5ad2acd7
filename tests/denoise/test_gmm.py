import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from noisyprompt.denoise.gmm import fit_mixtures, split_two_means


@given(st.integers(0, 10**6))
def test_fit_mixtures_matches_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    group_ids = generator.permutation(np.repeat(np.arange(4), generator.integers(3, 30, 4)))
    values = generator.beta(0.6, 1.2, len(group_ids))
    actual, is_upper = fit_mixtures(values, group_ids, 4), split_two_means(values, group_ids, 4)
    for group_id in range(4):
        in_group = group_ids == group_id
        group_values = values[in_group, None]
        clusters = group_values[~is_upper[in_group]], group_values[is_upper[in_group]]
        inertia = sum(len(cluster) * cluster.var() for cluster in clusters)
        assert inertia <= KMeans(2, n_init=2, random_state=0).fit(group_values).inertia_ + 1e-9
        expected = GaussianMixture(
            2,
            weights_init=[len(cluster) / len(group_values) for cluster in clusters],
            means_init=[cluster.mean(0) for cluster in clusters],
            precisions_init=[[[1 / (cluster.var() + 1e-6)]] for cluster in clusters],
        ).fit(group_values)
        assert actual.mean_gap[group_id] == pytest.approx(np.ptp(expected.means_), abs=1e-6)
        expected_posterior = expected.predict_proba(group_values)[:, expected.means_.argmin()]
        np.testing.assert_allclose(actual.low_posterior[in_group], expected_posterior, atol=1e-6)


def test_fit_mixtures_treats_degenerate_groups_as_clean():
    fit = fit_mixtures(np.array([0.9, 0.4, 0.4, 0.4, 0.0, 1.0]), np.array([0, 2, 2, 2, 3, 3]), 5)
    assert fit.low_posterior.round(6).tolist() == [1, 1, 1, 1, 1, 0]
    assert fit.mean_gap.round(6).tolist() == [0, 0, 0, 1, 0]
