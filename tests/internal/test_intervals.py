"""`compute_wilson_interval`, against SciPy."""

import pytest
from scipy.stats import binomtest

from noisyprompt._internal.intervals import compute_wilson_interval


@pytest.mark.parametrize(("successes", "count"), [(0, 10), (3, 30), (29, 30), (500, 500)])
def test_wilson_interval_matches_scipy(successes, count):
    expected = binomtest(successes, count).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes / count, 1 / count) == pytest.approx(tuple(expected), abs=1e-4)
